"""Discovery of the hosts that the agents run on, with their cores and memory limits."""

import os
import socket
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from dgd_mpi.network.base import Network
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.utils.memory_limits import get_memory_limit_bytes, get_rlimit_remaining_bytes
from dgd_mpi.utils.threads import get_usable_cores

_BOOT_ID_PATH = Path("/proc/sys/kernel/random/boot_id")


@dataclass(frozen=True)
class HostInfo:
    """The location and resources of one process.

    Attributes:
        hostname: The name of the host or container.
        machine_id: Identifies the machine. Its containers have distinct hostnames, but share its cores and memory.
        core_ids: The cores that the process may run on.
        free_memory_bytes: The machine's available memory.
        memory_limit_bytes: The limit of the container or SLURM allocation, or None.
        process_id: The operating system's process id.
        rlimit_remaining_bytes: The additional memory that ulimit allows the process to map, or None if unlimited.
    """

    hostname: str
    machine_id: str
    core_ids: frozenset[int]
    free_memory_bytes: int
    memory_limit_bytes: int | None
    process_id: int = 0
    rlimit_remaining_bytes: int | None = None

    @property
    def available_memory_bytes(self) -> int:
        """The maximum that this process could allocate if no other process allocated anything."""
        limits = self.free_memory_bytes, self.memory_limit_bytes, self.rlimit_remaining_bytes
        return min(limit for limit in limits if limit is not None)


def get_local_host_info() -> HostInfo:
    """Return the `HostInfo` of this process."""
    hostname = socket.gethostname()
    return HostInfo(
        hostname=hostname,
        machine_id=_BOOT_ID_PATH.read_text().strip() if _BOOT_ID_PATH.exists() else hostname,
        core_ids=get_usable_cores(),
        free_memory_bytes=psutil.virtual_memory().available,
        memory_limit_bytes=get_memory_limit_bytes(),
        process_id=os.getpid(),
        rlimit_remaining_bytes=get_rlimit_remaining_bytes(),
    )


def allgather_host_info(network: Network) -> list[HostInfo]:
    """Return the `HostInfo` of every agent, and configure `network` for that placement. Collective."""
    hosts = network.aggregator.allgather(Purpose.HOSTS, [get_local_host_info()] * len(network.agents))
    network.configure_placement([host.hostname for host in hosts], compute_max_ranks_per_core(hosts))
    return hosts


def group_agents_by_machine(hosts: Sequence[HostInfo]) -> list[list[int]]:
    """Return the agent indices on each machine, given one entry of `hosts` for each agent."""
    agents_by_machine = defaultdict(list)
    for agent, host in enumerate(hosts):
        agents_by_machine[host.machine_id].append(agent)
    return list(agents_by_machine.values())


def compute_max_ranks_per_core(hosts: Sequence[HostInfo]) -> float:
    """Return the maximum ratio of ranks to cores over the machines in `hosts`. Above 1, cores are oversubscribed."""
    return max(
        len(agents) / len(frozenset().union(*(hosts[agent].core_ids for agent in agents)))
        for agents in group_agents_by_machine(hosts)
    )
