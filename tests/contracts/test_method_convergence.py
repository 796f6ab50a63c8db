"""The convergence and automatic step size of every registered method, with every compatible gossip protocol."""

import numpy as np
import pytest

import dgd_mpi
from dgd_mpi.methods import METHODS

from support.datasets import make_heterogeneous_sites
from support.method_cases import BUILT_IN_METHODS, GOSSIP_VARIANTS, LINEAR_SETTINGS, cross_valid_cases, format_case_id
from support.method_checks import assert_converges_to, make_worst_case_sites
from support.references import compute_rmse, solve_pooled_ridge

INEXACT_METHODS = {"dgd", "appendix-a", "push-sum", "local", "one-shot"}
EXACT_METHODS = [name for name in BUILT_IN_METHODS if name not in INEXACT_METHODS]
GOSSIP_METHODS = [name for name in BUILT_IN_METHODS if METHODS[name].gossips]

FIXED_MATRIX_VARIANTS = [{}, {"gossip": "chebyshev"}, {"rounds": 2}, {"compress": "int4"}, {"momentum": 0.9}]
STABILITY_VARIANTS = [
    *GOSSIP_VARIANTS,
    {"compress": "int4", "rounds": 2},
    {"compress": "top-k", "top_fraction": 0.5},
    {"momentum": 0.9},
]
SCALING_VARIANTS = [{}, {"compress": "int4"}, {"compress": "top-k"}]
# The last two have an eigenvalue near -1.
STABILITY_GRAPHS = [
    pytest.param("ring", 9, "metropolis", 0, id="ring"),
    pytest.param("star", 12, "best-constant", 1, id="star", marks=pytest.mark.slow),
    pytest.param("path", 24, "best-constant", 2, id="path", marks=pytest.mark.slow),
]


@pytest.mark.parametrize("case", cross_valid_cases(EXACT_METHODS, FIXED_MATRIX_VARIANTS), ids=format_case_id)
def test_exact_method_converges_to_pooled_ridge_on_path(case):
    inputs, targets = make_heterogeneous_sites()
    solution = solve_pooled_ridge(inputs, targets, 0.01)
    assert_converges_to(solution, inputs, targets, 5000, topology="path", ridge=0.01, **case)


@pytest.mark.parametrize("case", cross_valid_cases(["gradient-tracking"], GOSSIP_VARIANTS), ids=format_case_id)
def test_gradient_tracking_converges_to_pooled_ridge_with_any_gossip(case):
    inputs, targets = make_heterogeneous_sites()
    graph = {} if case.get("gossip") == "exponential" else {"topology": "ring"}
    solution = solve_pooled_ridge(inputs, targets, 0.01)
    assert_converges_to(solution, inputs, targets, 10_000, ridge=0.01, **graph, **case)


@pytest.mark.parametrize("case", cross_valid_cases(GOSSIP_METHODS, STABILITY_VARIANTS), ids=format_case_id)
@pytest.mark.parametrize(("topology", "agent_count", "weights", "seed"), STABILITY_GRAPHS)
def test_automatic_step_size_is_stable(case, topology, agent_count, weights, seed, skip_explanations):
    inputs, targets, true_weights = make_worst_case_sites(agent_count, seed)
    graph = {} if case.get("gossip") == "exponential" else {"topology": topology, "weights": weights}
    run = dgd_mpi.fit_sites(inputs, targets, iterations=200, **graph, **case, **LINEAR_SETTINGS)
    assert compute_rmse(run.iterates, true_weights) < compute_rmse(0, true_weights)


@pytest.mark.parametrize("case", cross_valid_cases(BUILT_IN_METHODS, SCALING_VARIANTS), ids=format_case_id)
def test_automatic_step_size_adapts_to_input_scale(case, skip_explanations):
    inputs, targets = make_heterogeneous_sites()
    settings = LINEAR_SETTINGS | {"topology": "path", "iterations": 20} | case
    unscaled_run = dgd_mpi.fit_sites(inputs, targets, **settings)
    scaled_run = dgd_mpi.fit_sites([1024 * x for x in inputs], targets, **settings)
    np.testing.assert_allclose(1024 * scaled_run.iterates, unscaled_run.iterates, rtol=0, atol=1e-10)
