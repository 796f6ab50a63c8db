"""Assertions that a method converges and resumes, and a problem on which an unsafe step size diverges."""

import numpy as np
import pytest

import dgd_mpi

from support.method_cases import LINEAR_SETTINGS

CONVERGENCE_TOLERANCE = 1e-6


class ToleranceReached(Exception):
    """Raised by an observer to end a run that has converged."""


class SimulatedCrash(Exception):
    """Raised by an observer to abort a run."""


def assert_converges_to(solution, inputs, targets, max_iterations, **keywords):
    """Assert that all agents are close to `solution` at two consecutive evaluation steps, or at the last one."""
    errors = []

    def record_error(record, iterates, build_model):
        errors.append(np.abs(iterates - solution.ravel()).max())
        if max(errors[-2:]) < CONVERGENCE_TOLERANCE:
            raise ToleranceReached

    try:
        dgd_mpi.fit_sites(
            inputs, targets, observer=record_error, iterations=max_iterations, **LINEAR_SETTINGS | keywords
        )
    except ToleranceReached:
        return
    assert errors[-1] < CONVERGENCE_TOLERANCE, f"the error after {max_iterations} iterations is {errors[-1]}"


def make_worst_case_sites(agent_count, seed):
    """Return inputs, targets, and true weights that fit every row.

    Each site observes a random subset of the coordinates, all with the maximum curvature.
    """
    rng = np.random.default_rng(seed)
    true_weights = rng.standard_normal(24)
    inputs = [np.diag(1.0 * (rng.random(24) < 0.5)) for _ in range(agent_count)]
    return inputs, [x @ true_weights for x in inputs], true_weights


def _strip_times(history):
    return [record | {"seconds": 0} for record in history]


def assert_resume_is_bit_identical(inputs, targets, keywords, output_directory, select_crash_points):
    """Assert that a run that crashes and resumes equals an uninterrupted run.

    `select_crash_points` takes the (stage, iteration) pairs of all evaluation steps, and returns those at which to
    crash. The run is resumed after each crash.
    """
    expected = dgd_mpi.fit_sites(inputs, targets, observer=lambda *_: None, **keywords)
    evaluation_points = [(record["stage"], record["iteration"]) for record in expected.history]
    crash_points = select_crash_points(evaluation_points)
    visited_points = []

    def crash_on_first_visit(record, iterates, build_model):
        point = record["stage"], record["iteration"]
        visited_points.append(point)
        if point in crash_points and visited_points.count(point) == 1:
            raise SimulatedCrash

    keywords = keywords | {
        "observer": crash_on_first_visit,
        "out": output_directory,
        "resume": True,
        "checkpoint_every": 1e-9,
    }
    for _ in crash_points:
        with pytest.raises(SimulatedCrash):
            dgd_mpi.fit_sites(inputs, targets, **keywords)
    resumed = dgd_mpi.fit_sites(inputs, targets, **keywords)

    # Only the crash points are visited twice, so each run continued from the checkpoint instead of restarting.
    assert visited_points == sorted(evaluation_points + crash_points, key=evaluation_points.index)
    assert np.array_equal(resumed.iterates, expected.iterates)
    assert np.array_equal(resumed.model.predictor.coefficients, expected.model.predictor.coefficients)
    assert _strip_times(resumed.history) == _strip_times(expected.history)
    for key in "method", "iterations", "step_size", "validation_rmse":
        assert resumed.report[key] == expected.report[key], key
