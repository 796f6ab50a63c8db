"""The MPI calls of the training loop and the traffic that it reports, with five ranks on the irregular graph."""

from collections import Counter

import numpy as np
import pytest
from mpi4py import MPI

import dgd_mpi
from dgd_mpi.network.mpi.latency import TIMESTAMP_BYTES

from support.datasets import SITE_ROW_COUNTS, make_heterogeneous_sites, make_smooth_data
from support.graphs import HOPS_FROM_ROOT, IRREGULAR_EDGES, write_edge_file
from support.method_cases import LINEAR_SETTINGS, format_case_id, prepare_case
from support.mpi_fit import COMM, RANK, fit_local_site

pytestmark = pytest.mark.mpi(min_size=5)

NEIGHBOURS = {u + v - RANK for u, v in IRREGULAR_EDGES if RANK in (u, v)}
POINT_TO_POINT_CALLS = {"Send", "Isend", "Recv", "Irecv", "Iprobe"}


class CommunicatorSpy:
    """A proxy that appends (name, arguments) to `calls` for each call on `comm` or a derived communicator."""

    def __init__(self, comm, calls):
        self._comm, self._calls = comm, calls

    def __getattr__(self, name):
        def record_call(*arguments, **keywords):
            self._calls.append((name, arguments))
            result = getattr(self._comm, name)(*arguments, **keywords)
            return CommunicatorSpy(result, self._calls) if isinstance(result, MPI.Comm) else result

        return record_call


def fit_recording_calls(monkeypatch, inputs, targets, **keywords):
    """Return the run, and its MPI calls between the first and the last evaluation step.

    Assert that all point-to-point messages of the whole run go to neighbours.
    """
    calls, evaluation_offsets = [], []
    with monkeypatch.context() as patch:
        patch.setattr(MPI, "COMM_WORLD", CommunicatorSpy(COMM, calls))
        run = fit_local_site(
            inputs, targets, MPI.COMM_WORLD, observer=lambda *_: evaluation_offsets.append(len(calls)), **keywords
        )
    assert {arguments[1] for name, arguments in calls if name in ("Send", "Isend")} <= NEIGHBOURS
    return run, calls[evaluation_offsets[0] : evaluation_offsets[-1]]


def count_collectives(calls):
    return Counter(name for name, _ in calls if name not in POINT_TO_POINT_CALLS)


def list_exchange_byte_counts(calls, header_bytes):
    """Return the payload bytes that this rank sent in each neighbourhood collective of `calls`."""
    byte_counts = []
    for name, arguments in calls:
        if name == "Neighbor_allgather":
            send_buffer, _ = arguments[0]
            byte_counts.append((len(send_buffer) - header_bytes) * len(NEIGHBOURS))
        elif name == "Neighbor_alltoallv":
            _, (send_counts, _), _ = arguments[0]
            byte_counts.append(int((send_counts[send_counts > 0] - header_bytes).sum()))
    return byte_counts


@pytest.mark.parametrize("exchange_count", [1, 2, 3])
def test_perturbation_propagates_one_hop_per_exchange(graph_directory, exchange_count):
    inputs, targets = make_heterogeneous_sites()
    topology = write_edge_file(graph_directory)
    settings = {"method": "dgd", "topology": topology, "step_size": 0.02, "iterations": exchange_count}
    original = fit_local_site(inputs, targets, **settings, **LINEAR_SETTINGS)
    perturbed = fit_local_site(inputs, [targets[0] + 1, *targets[1:]], **settings, **LINEAR_SETTINGS)
    assert (original.iterates[0] != perturbed.iterates[0]).any() == (HOPS_FROM_ROOT[RANK] <= exchange_count)


def test_kernel_run_matches_simulator_with_one_exchange_per_iteration(graph_directory, monkeypatch):
    sites = [make_smooth_data(3 * row_count, seed) for seed, row_count in enumerate(SITE_ROW_COUNTS)]
    inputs, targets = zip(*sites, strict=True)
    settings = {"topology": write_edge_file(graph_directory), "n_features": 12, "no_calibration": True}
    settings |= {"privacy": "none"}  # sites this small would otherwise send only sums
    run, calls = fit_recording_calls(monkeypatch, inputs, targets, **settings)

    iterations_by_stage = {record["stage"]: record["iteration"] for record in run.history}
    recorded_iterations = sum(iterations_by_stage.values()) - run.history[0]["iteration"]
    assert count_collectives(calls) == {"Neighbor_allgather": recorded_iterations}
    assert run.report["timing"]["world_collectives_in_training"] == 0
    if RANK == 0:
        simulated_run = dgd_mpi.fit_sites(inputs, targets, **settings)
        for key in "method", "iterations":
            assert run.report[key] == simulated_run.report[key]
        np.testing.assert_allclose(run.predict(inputs[0]), simulated_run.predict(inputs[0]), rtol=0, atol=1e-7)


def test_centralised_baseline_reports_world_collectives(graph_directory, monkeypatch):
    inputs, targets, keywords = prepare_case({"method": "centralised"}, graph_directory)
    run, calls = fit_recording_calls(monkeypatch, inputs, targets, **keywords)
    assert count_collectives(calls) == {"Allreduce": 6}
    assert run.report["timing"]["world_collectives_in_training"] == 7


@pytest.mark.parametrize("case", [{"compress": "int4"}, {"link_failure": 0.5}, {"local_steps": 3}], ids=format_case_id)
def test_reported_bytes_equal_bytes_passed_to_mpi(graph_directory, monkeypatch, case):
    inputs, targets, keywords = prepare_case({"method": "dgd", **case}, graph_directory)
    run, calls = fit_recording_calls(monkeypatch, inputs, targets, **keywords)
    # Only oversubscribed ranks send the projected clock's timestamps, so the report excludes them.
    byte_counts = list_exchange_byte_counts(calls, header_bytes=TIMESTAMP_BYTES * run.report["oversubscribed"])
    if "local_steps" in case:
        # A test pattern precedes the first message of each size. Here that falls after the first evaluation step.
        byte_counts = byte_counts[1:]
    total_bytes = COMM.allreduce(sum(byte_counts))
    assert total_bytes == run.report["bytes"] - run.history[0]["bytes"]
    uncompressed_bytes = 6 * 2 * len(IRREGULAR_EDGES) * 9 * 8  # 6 iterations, with 9 float64 values per message
    assert 0 < total_bytes < 0.7 * uncompressed_bytes


def test_predicted_speedup_includes_all_rounds_of_step(graph_directory):
    inputs, targets, keywords = prepare_case({"rounds": 3, "iterations": 1}, graph_directory)
    keywords |= {"no_calibration": False, "no_baseline": True, "calibration_seconds": 0.001, "delay": 0.005}
    report = fit_local_site(inputs, targets, **keywords).report
    assert report["timing"]["exchange_seconds"] >= 3 * 0.005  # a lower bound, so it holds under any machine load
    expected = sum(SITE_ROW_COUNTS) / (max(SITE_ROW_COUNTS) + report["timing"]["tau"] + 3 * 4)  # 3 rounds of degree 4
    assert report["speedup"]["predicted"] == pytest.approx(expected)
