"""Simulated runs against direct implementations of each method's update rule."""

import numpy as np
import pytest

import dgd_mpi
from dgd_mpi.utils.rng import sample_uniform_at

from support.datasets import SITE_ROW_COUNTS, make_heterogeneous_sites
from support.graphs import IRREGULAR_EDGES, write_edge_file
from support.method_cases import LINEAR_SETTINGS
from support.references import build_metropolis_matrix, run_equation_3

REFERENCE_ITERATIONS = 10


def compute_local_gradients(inputs, targets, iterates):
    """Return each agent's gradient of the squared loss, normalised by the mean shard size."""
    gradient_sums = [x.T @ (x @ w - y) for x, y, w in zip(inputs, targets, iterates, strict=True)]
    return np.array(gradient_sums) / np.mean([len(x) for x in inputs])


@pytest.mark.parametrize("decay", [0.0, 0.6])
@pytest.mark.parametrize("gradient", ["rows", "gram"])
@pytest.mark.parametrize("column_count", [4, 130])  # wide Gram matrices use a different BLAS routine
def test_dgd_matches_equation_3(tmp_path, column_count, gradient, decay):
    inputs, targets = make_heterogeneous_sites(column_count=column_count)
    step_size = 0.2 / column_count
    settings = LINEAR_SETTINGS | {"topology": write_edge_file(tmp_path), "method": "dgd", "gradient": gradient}
    run = dgd_mpi.fit_sites(inputs, targets, step_size=step_size, step_decay=decay, iterations=25, **settings)

    expected = run_equation_3(build_metropolis_matrix(IRREGULAR_EDGES, 5), inputs, targets, step_size, 25, decay)
    np.testing.assert_allclose(run.iterates, expected, rtol=0, atol=1e-10)
    np.testing.assert_allclose(run.predict(inputs[0]), inputs[0] @ expected.mean(axis=0), rtol=0, atol=1e-10)
    assert run.report["iterations"] == 25
    assert run.report["step_size"] == step_size
    assert run.report["samples"] == SITE_ROW_COUNTS


@pytest.mark.parametrize(("method", "topology"), [("dgd", "complete"), ("centralised", "path")])
def test_exact_averaging_matches_pooled_gradient_descent(method, topology):
    inputs, targets = make_heterogeneous_sites()
    run = dgd_mpi.fit_sites(
        inputs, targets, method=method, topology=topology, step_size=0.1, ridge=0.3, iterations=12, **LINEAR_SETTINGS
    )
    x, y, w = np.concatenate(inputs), np.concatenate(targets), np.zeros(4)
    for _ in range(12):
        w -= 0.1 * (x.T @ (x @ w - y) / len(x) + 0.3 * w)
    np.testing.assert_allclose(run.iterates, np.tile(w, (5, 1)), rtol=0, atol=1e-12)


def run_appendix_a(p, compute_gradients, step_size):
    w = np.zeros((5, 4))
    for _ in range(REFERENCE_ITERATIONS):
        w = p @ w - step_size * compute_gradients(w)
    return w


def run_extra(p, compute_gradients, step_size):
    previous = np.zeros((5, 4))
    w = -step_size * compute_gradients(previous)
    for _ in range(REFERENCE_ITERATIONS - 1):
        gradient_change = compute_gradients(w) - compute_gradients(previous)
        previous, w = w, w + p @ w - (previous + p @ previous) / 2 - step_size * gradient_change
    return w


def run_exact_diffusion(p, compute_gradients, step_size):
    w = adapted = np.zeros((5, 4))
    for _ in range(REFERENCE_ITERATIONS):
        previous_adapted, adapted = adapted, w - step_size * compute_gradients(w)
        w = p @ (adapted + w - previous_adapted)
    return w


def run_gradient_tracking(p, compute_gradients, step_size):
    w = np.zeros((5, 4))
    tracker = compute_gradients(w)
    for _ in range(REFERENCE_ITERATIONS):
        previous, w = w, p @ (w - step_size * tracker)
        tracker = p @ tracker + compute_gradients(w) - compute_gradients(previous)
    return w


REFERENCE_BY_METHOD = {
    "appendix-a": run_appendix_a,
    "extra": run_extra,
    "exact-diffusion": run_exact_diffusion,
    "gradient-tracking": run_gradient_tracking,
}


@pytest.mark.parametrize("method", REFERENCE_BY_METHOD)
def test_method_matches_published_recursion(tmp_path, method):
    inputs, targets = make_heterogeneous_sites()
    settings = LINEAR_SETTINGS | {"topology": write_edge_file(tmp_path), "weights": "lazy", "method": method}
    run = dgd_mpi.fit_sites(inputs, targets, step_size=0.05, iterations=REFERENCE_ITERATIONS, **settings)

    lazy_matrix = (np.eye(5) + build_metropolis_matrix(IRREGULAR_EDGES, 5)) / 2
    expected = REFERENCE_BY_METHOD[method](lazy_matrix, lambda w: compute_local_gradients(inputs, targets, w), 0.05)
    np.testing.assert_allclose(run.iterates, expected, rtol=0, atol=1e-10)


@pytest.mark.parametrize("method", ["dgd", "exact-diffusion"])
def test_momentum_matches_nesterov_on_single_agent(method):
    (x,), (y,) = make_heterogeneous_sites([50])
    run = dgd_mpi.fit(x, y, method=method, momentum=0.8, step_size=0.05, iterations=15, **LINEAR_SETTINGS)
    w = lookahead = np.zeros(4)
    for _ in range(15):
        previous, w = w, lookahead - 0.05 * x.T @ (x @ lookahead - y) / 50
        lookahead = w + 0.8 * (w - previous)
    np.testing.assert_allclose(run.iterates[0], w, rtol=0, atol=1e-12)


@pytest.mark.parametrize("staleness", [1, 2, 5])
def test_stale_gossip_mixes_each_update_once_per_staleness_period(tmp_path, staleness):
    inputs, targets = make_heterogeneous_sites()
    step_size, iterations = 0.05, 12
    p = build_metropolis_matrix(IRREGULAR_EDGES, 5)
    min_eigenvalue = min(np.linalg.eigvalsh(p)[0], 0)
    damped_matrix = (p - min_eigenvalue * np.eye(5)) / (1 - min_eigenvalue)
    w, updates = np.zeros((5, 4)), []
    for iteration in range(iterations):
        updates.append(-step_size * compute_local_gradients(inputs, targets, w))
        w = sum(
            np.linalg.matrix_power(damped_matrix, (iteration - update_iteration) // staleness) @ update
            for update_iteration, update in enumerate(updates)
        )

    settings = LINEAR_SETTINGS | {"topology": write_edge_file(tmp_path), "method": "dgd", "staleness": staleness}
    run = dgd_mpi.fit_sites(inputs, targets, step_size=step_size, iterations=iterations, **settings)
    np.testing.assert_allclose(run.iterates, p @ w, atol=1e-12)
    assert run.report["messages"] == 2 * len(IRREGULAR_EDGES) * iterations


def test_inactive_agent_neither_updates_nor_communicates():
    inputs, targets = make_heterogeneous_sites()
    ring_matrix = build_metropolis_matrix([(agent, (agent + 1) % 5) for agent in range(5)], 5)
    w, message_count = np.zeros((5, 4)), 0
    for iteration in range(20):
        is_active = sample_uniform_at(0, "attendance", iteration, np.arange(5)) >= 0.4
        edge_weights = ring_matrix * np.outer(is_active, is_active) * (1 - np.eye(5))
        message_count += np.count_nonzero(edge_weights)
        p = edge_weights + np.diag(1 - edge_weights.sum(axis=1))
        w = p @ (w - 0.05 * compute_local_gradients(inputs, targets, w) * is_active[:, None])

    run = dgd_mpi.fit_sites(
        inputs, targets, topology="ring", sit_out=0.4, step_size=0.05, iterations=20, **LINEAR_SETTINGS
    )
    np.testing.assert_allclose(run.iterates, w, atol=1e-12)
    assert run.report["messages"] == message_count
