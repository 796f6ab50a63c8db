"""Estimates with standard errors."""

import numpy as np
import pytest

from dgd_mpi.studies.results import compute_mean_and_error, fit_log_log_slope


def test_compute_mean_and_error_needs_two_repeats_for_error():
    assert compute_mean_and_error("x", [1, 3]) == {"x": 2, "x_se": 1}
    assert compute_mean_and_error("x", [1]) == {"x": 1, "x_se": None}


def test_fit_log_log_slope_recovers_power_law_exponent():
    sizes = np.array([2.0, 8, 64])
    assert fit_log_log_slope(sizes, np.outer([1, 5], sizes**-0.7)) == pytest.approx({"slope": -0.7, "slope_se": 0})
