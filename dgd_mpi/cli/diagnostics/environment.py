"""Collection of a job's software versions, host resources and link measurements. Importing this initialises MPI."""

import importlib.metadata
import platform
import sys
import timeit
from collections import defaultdict
from typing import Any

import numpy as np
from threadpoolctl import threadpool_info

from dgd_mpi import __version__
from dgd_mpi.cli.diagnostics.link_benchmark import measure_edges
from dgd_mpi.comm.launcher import detect_launcher, find_installed_mpi_wheels
from dgd_mpi.config.runtime import RunSettings
from dgd_mpi.graphs.matrix import GossipMatrix
from dgd_mpi.network import host_info
from dgd_mpi.network.mpi.neighbour_exchange import MpiNetwork
from dgd_mpi.network.mpi.world import World, get_mpi_library_version, has_thread_multiple
from dgd_mpi.privacy.purposes import Purpose

REFERENCE_FEATURE_COUNT = 1024  # tau is modelled for the default model size
_REFERENCE_ITERATE_BYTES = 8 * REFERENCE_FEATURE_COUNT


def _build_gossip_matrix(topology: str | None, agent_count: int, seed: int) -> GossipMatrix:
    from dgd_mpi.graphs.gossip import gossip_matrix

    return gossip_matrix(topology, agent_count, seed=seed)


def _get_blas_thread_count() -> int:
    return max((pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"), default=1)


def _measure_sample_gradient_seconds() -> float:
    """Return the time of a least-squares gradient per row, which is the unit of tau."""
    features = np.ones((512, REFERENCE_FEATURE_COUNT))
    iterate = np.ones(REFERENCE_FEATURE_COUNT)
    return min(timeit.repeat(lambda: (features @ iterate) @ features, number=1, repeat=10)) / len(features)


def _summarise_hosts(network: MpiNetwork, hosts: list[host_info.HostInfo]) -> list[dict[str, Any]]:
    """Return one record per hostname, from `hosts`, which has one entry per rank. Collective."""
    thread_counts = network.aggregator.allgather(Purpose.HOSTS, [_get_blas_thread_count()])
    ranks_by_hostname = defaultdict(list)
    for rank, host in enumerate(hosts):
        ranks_by_hostname[host.hostname].append(rank)
    return [
        {
            "name": hostname,
            "ranks": ranks,
            "cores": len(frozenset().union(*(hosts[rank].core_ids for rank in ranks))),
            "blas_threads": max(thread_counts[rank] for rank in ranks),
            "free_bytes": hosts[ranks[0]].available_memory_bytes,
        }
        for hostname, ranks in ranks_by_hostname.items()
    ]


def collect_diagnostics(world: World, topology: str | None, seed: int) -> dict[str, Any]:
    """Inspect the software and the hosts, and measure each edge of the graph. Collective.

    The network is created with the same consistency checks and watchdog as in training.

    Args:
        world: The ranks of the job.
        topology: The value of --topology, or None for the default.
        seed: The seed of a random topology.

    Returns:
        The object that `doctor --json` prints, without the keys "mpiexec" and "advice".
    """
    world.validate_consistent_settings({"topology": topology, "seed": seed})
    network = world.create_network(
        lambda agent_count: _build_gossip_matrix(topology, agent_count, seed), RunSettings().stall_timeout
    )
    hosts = host_info.allgather_host_info(network)
    edges = measure_edges(network)
    launcher = detect_launcher()
    exchange_seconds = max(
        (edge["delay_seconds"] + _REFERENCE_ITERATE_BYTES / edge["bytes_per_second"] for edge in edges), default=0
    )
    versions = {"dgd_mpi": __version__, "Python": platform.python_version(), "numpy": np.__version__}
    return {
        "python": sys.executable,
        "versions": versions | {"mpi4py": importlib.metadata.version("mpi4py")},
        "library": get_mpi_library_version(),
        "wheels": find_installed_mpi_wheels(),
        "watchdog": has_thread_multiple(),
        "launcher": launcher and launcher.name,
        "ranks": world.size,
        "machines": len(host_info.group_agents_by_machine(hosts)),
        "ranks_per_core": host_info.compute_max_ranks_per_core(hosts),
        "hosts": _summarise_hosts(network, hosts),
        "topology": network.matrix.graph.name,
        "edges": edges,
        "modelled_tau": {
            "features": REFERENCE_FEATURE_COUNT,
            "tau": exchange_seconds / network.run_on_root(_measure_sample_gradient_seconds),
        },
    }
