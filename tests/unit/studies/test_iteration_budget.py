"""Estimating the iteration count at which the risk meets a target."""

import numpy as np
import pytest

from dgd_mpi.studies.iteration_budget import IterationSweep


def estimate_iteration_count(*risks):
    sweep = IterationSweep([10, 40, 160], np.array([[1, *risks]]), target_risk_ratio=2)
    return sweep.estimate_min_iterations()["iterations"]


def test_estimate_min_iterations_interpolates_crossing():
    assert estimate_iteration_count(16, 4, 1) == pytest.approx(80)


def test_estimate_min_iterations_returns_first_count_if_already_met():
    assert estimate_iteration_count(1.5, 1, 1) == 10


def test_estimate_min_iterations_returns_nan_if_never_met():
    assert np.isnan(estimate_iteration_count(9, 8, 7))
