"""The solutions that individual methods converge to under the squared loss."""

import numpy as np
import pytest

import dgd_mpi

from support.datasets import SITE_ROW_COUNTS, make_heterogeneous_sites
from support.graphs import SEQUENCE_EDGES, UNBALANCED_EDGES, write_edge_file
from support.method_cases import LINEAR_SETTINGS, format_case_id
from support.method_checks import assert_converges_to, make_worst_case_sites
from support.references import solve_pooled_ridge

DIRECTED_RING_EDGES = [(agent, (agent + 1) % 12) for agent in range(12)]
HUB_EDGES = {
    "no-hub": [],
    "receiving-hub": [(agent, 0) for agent in range(2, 11)],
    "sending-hub": [(0, agent) for agent in range(2, 11)],
}


def solve_local_least_squares(inputs, targets):
    return np.array([np.linalg.lstsq(x, y)[0] for x, y in zip(inputs, targets, strict=True)])


def measure_bias(step_size, **keywords):
    """Return the maximum absolute difference between the final iterates and the pooled solution."""
    inputs, targets = make_heterogeneous_sites()
    run = dgd_mpi.fit_sites(inputs, targets, step_size=step_size, **keywords, **LINEAR_SETTINGS)
    return np.abs(run.iterates - solve_pooled_ridge(inputs, targets, 0)).max()


def test_local_baseline_converges_to_local_solutions():
    inputs, targets = make_heterogeneous_sites()
    run = dgd_mpi.fit_sites(inputs, targets, method="local", iterations=4000, **LINEAR_SETTINGS)
    np.testing.assert_allclose(run.iterates, solve_local_least_squares(inputs, targets), atol=1e-8)
    assert run.report["messages"] == 0


def test_one_shot_baseline_weights_local_solutions_by_row_count():
    inputs, targets = make_heterogeneous_sites()
    run = dgd_mpi.fit_sites(inputs, targets, method="one-shot", iterations=4000, **LINEAR_SETTINGS)
    expected = np.average(solve_local_least_squares(inputs, targets), axis=0, weights=SITE_ROW_COUNTS)
    np.testing.assert_allclose(run.iterates, np.tile(expected, (5, 1)), atol=1e-8)
    assert run.report["messages"] == 2 * 4  # one reduce and one broadcast over a tree with 4 edges


@pytest.mark.parametrize("method", ["dgd", "appendix-a"])
def test_inexact_method_bias_is_proportional_to_step_size(method):
    settings = {"method": method, "topology": "ring", "iterations": 3000}
    assert measure_bias(0.01, **settings) / measure_bias(0.005, **settings) == pytest.approx(2, rel=0.1)


def test_push_sum_bias_is_proportional_to_step_size(tmp_path):
    topology = write_edge_file(tmp_path, UNBALANCED_EDGES)
    settings = {"method": "push-sum", "topology": topology, "directed": True, "iterations": 2000}
    assert measure_bias(0.01, **settings) / measure_bias(0.005, **settings) == pytest.approx(2, rel=0.1)


def test_cg_stops_at_convergence():
    inputs, targets = make_heterogeneous_sites()
    two_column_targets = [np.column_stack([y, 0 * y]) for y in targets]
    run = dgd_mpi.fit_sites(inputs, two_column_targets, method="cg", iterations=900, **LINEAR_SETTINGS)
    assert 4 <= run.report["iterations"] <= 6
    expected = [solve_pooled_ridge(inputs, targets, 0), np.zeros(4)]
    np.testing.assert_allclose(run.model.predictor.coefficients.T, expected, atol=1e-11)


@pytest.mark.parametrize(
    "case",
    [{"gossip": "sequence"}, {"directed": True}, {"directed": True, "link_failure": 0.2, "sit_out": 0.2}],
    ids=format_case_id,
)
def test_push_pull_converges_to_pooled_ridge(tmp_path, case):
    inputs, targets = make_heterogeneous_sites()
    topology = write_edge_file(tmp_path, SEQUENCE_EDGES if "gossip" in case else UNBALANCED_EDGES)
    solution = solve_pooled_ridge(inputs, targets, 0.01)
    assert_converges_to(solution, inputs, targets, 10_000, method="push-pull", topology=topology, ridge=0.01, **case)


@pytest.mark.parametrize(("method", "expected_method"), [("push-sum", "push-sum"), ("auto", "push-pull")])
@pytest.mark.parametrize("hub", HUB_EDGES)
def test_automatic_step_size_is_stable_on_directed_graph(tmp_path, method, expected_method, hub):
    topology = write_edge_file(tmp_path, DIRECTED_RING_EDGES + HUB_EDGES[hub])
    inputs, targets, true_weights = make_worst_case_sites(12, 0)
    run = dgd_mpi.fit_sites(
        inputs, targets, topology=topology, directed=True, method=method, iterations=2000, **LINEAR_SETTINGS
    )
    assert np.linalg.norm(run.iterates - true_weights, axis=1).max() < 0.9 * np.linalg.norm(true_weights)
    assert run.report["method"] == expected_method
