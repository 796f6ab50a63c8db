"""--delay and --straggler, on the wall clock and on the projected clock of ranks that share a core."""

import json
import os

import numpy as np
import pytest

import dgd_mpi

from support.datasets import make_heterogeneous_sites
from support.jobs import load_iterates
from support.method_cases import LINEAR_SETTINGS
from support.processes import run_python, run_train


@pytest.fixture
def restrict_to_one_core():
    """Set this process's CPU affinity, which the jobs that it starts inherit."""
    core_ids = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(core_ids)})
    yield
    os.sched_setaffinity(0, core_ids)


def index_phases(report):
    return {phase["phase"]: phase for phase in report["timing"]["phases"]}


@pytest.mark.parametrize(
    ("keywords", "exchange_count"),
    [
        pytest.param({}, 6, id="default"),
        pytest.param({"rounds": 3}, 18, id="rounds"),
        pytest.param({"local_steps": 3}, 2, id="local-steps"),
        pytest.param({"compress": "int8"}, 6, id="compressed"),
        pytest.param({"method": "local"}, 0, id="no-gossip"),
    ],
)
def test_simulator_injects_delay_once_per_hop(monkeypatch, keywords, exchange_count):
    sleeps = []
    monkeypatch.setattr("dgd_mpi.network.base.sleep_precisely", lambda seconds, _: sleeps.append(seconds))
    run = dgd_mpi.fit_sites(
        *make_heterogeneous_sites(), topology="path", delay=0.5, iterations=6, **keywords, **LINEAR_SETTINGS
    )
    tree_pass_seconds = 4 * 0.5  # a pass over the spanning tree of five agents takes four hops
    tree_pass_count = sleeps.count(tree_pass_seconds)
    assert sorted(sleeps) == [0.5] * exchange_count + [tree_pass_seconds] * tree_pass_count
    # The passes that assemble the report follow its count of round trips.
    assert 0 <= tree_pass_count / 2 - run.report["timing"]["round_trips"] <= 1


@pytest.mark.usefixtures("restrict_to_one_core")
@pytest.mark.slow
def test_straggler_on_shared_core_affects_only_timings(tmp_path):
    """An iterate of 1,100 features exceeds MPI's eager limit, so a send needs progress at a blocked receiver."""
    keywords = {"topology": "path", "n_features": 1100, "samples_per_agent": 20, "iterations": 10}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in keywords.items()]
    report = run_train(tmp_path, *flags, "--straggler=4:0.05", "--no-calibration", "--save-iterates", ranks=5)
    simulated_run = dgd_mpi.run(simulate=5, **keywords)
    np.testing.assert_allclose(load_iterates(tmp_path), simulated_run.iterates, rtol=0, atol=1e-12)
    timing, phases = report["timing"], index_phases(report)
    assert timing["projected_seconds"] >= timing["projected_loop_seconds"] >= 10 * 0.05
    assert phases["exchange"]["projected_seconds"] >= 8 * 0.05  # the wait of the straggler's neighbour
    assert phases["exchange"]["bytes"] == index_phases(simulated_run.report)["exchange"]["bytes"]
    assert timing["bytes"] == sum(phase["bytes"] for phase in phases.values())


@pytest.mark.usefixtures("restrict_to_one_core")
@pytest.mark.parametrize(
    "method", ["dgd", pytest.param("cg", marks=pytest.mark.slow), pytest.param("centralised", marks=pytest.mark.slow)]
)
def test_delay_applies_to_every_message_on_both_clocks(tmp_path, method):
    """The assertions are lower bounds, so they hold under any machine load."""
    delay, iteration_count = 0.004, 12
    flags = "--method", method, "--iterations", iteration_count, "--delay", delay, "--no-calibration"
    report = run_train(tmp_path, *flags, ranks=2)
    timing = report["timing"]
    assert timing["round_trips"] > 10
    evaluation_round_trip_count = index_phases(report)["check-ins"]["round_trips"]
    delays_per_round_trip = 1.5  # below 2, since consecutive passes in one direction overlap
    for job_key, loop_key in ("job_seconds", "loop_seconds"), ("projected_seconds", "projected_loop_seconds"):
        assert timing[job_key] >= timing["round_trips"] * delays_per_round_trip * delay
        assert timing[loop_key] >= (evaluation_round_trip_count * delays_per_round_trip + iteration_count / 2) * delay


# Each rank gets a distinct hostname, and a clock that is 1,000 s ahead of the previous rank's.
CLOCK_SKEW_SCRIPT = """
import json, socket, time
from dgd_mpi.network.mpi import MPI

rank, read_true_clock = MPI.COMM_WORLD.rank, time.perf_counter
socket.gethostname = lambda: f"host{rank}"
time.perf_counter = lambda: read_true_clock() + 1000 * rank
from dgd_mpi.graphs.gossip import gossip_matrix
from dgd_mpi.network.host_info import allgather_host_info
from dgd_mpi.network.mpi.world import World
from dgd_mpi.privacy.purposes import Purpose

with World(MPI.COMM_WORLD) as world:
    network = world.create_network(lambda agent_count: gossip_matrix("path", agent_count), 0, delay_seconds=0.05)
    allgather_host_info(network)
    links = network.latency_model.link_profiles
    local_offsets = {agent: link.clock_offset_seconds for agent, link in links.items()}
    offsets = network.aggregator.allgather(Purpose.HOSTS, [local_offsets])
    send_time = network.broadcast(read_true_clock())
    latencies = network.aggregator.allgather(Purpose.HOSTS, [read_true_clock() - send_time])
if rank == 0:
    print(json.dumps([offsets, latencies]))
"""


def test_delay_applies_between_hosts_with_clock_skew():
    offsets, latencies = json.loads(run_python("-c", CLOCK_SKEW_SCRIPT, ranks=3).stdout)
    expected = [{"1": 1000}, {"0": -1000, "2": 1000}, {"1": -1000}]
    assert offsets == [pytest.approx(rank_offsets, abs=5) for rank_offsets in expected]
    assert latencies[2] >= 0.05  # half of two hops, which allows for the error in the offsets
