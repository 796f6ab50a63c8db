"""Sample weights in whole runs of the kernel model."""

import numpy as np
import pytest

import dgd_mpi

from support.datasets import make_smooth_data


def test_weighted_fit_equals_fit_on_repeated_rows():
    inputs, targets = make_smooth_data(120)
    weights = np.random.default_rng(0).integers(1, 5, 120)
    settings = {"simulate": 3, "plain": True, "features": "linear", "method": "cg", "iterations": 10}
    run = dgd_mpi.fit(inputs, targets, sample_weight=weights, **settings)
    expected_run = dgd_mpi.fit(inputs.repeat(weights, axis=0), targets.repeat(weights), **settings)
    np.testing.assert_allclose(run.predict(inputs), expected_run.predict(inputs), atol=1e-8)
    assert run.report["training_rmse"] == pytest.approx(expected_run.report["training_rmse"])


def test_search_fits_rows_with_largest_weights():
    inputs = np.random.default_rng(0).uniform(-2, 2, (1200, 2))
    has_low_weight = np.arange(1200) % 2 == 0
    low_weight_signal, high_weight_signal = np.sin(3 * inputs).T
    targets = np.where(has_low_weight, low_weight_signal, high_weight_signal)
    run = dgd_mpi.fit(inputs, targets, sample_weight=np.where(has_low_weight, 1e3, 1e6), simulate=3, n_features=48)
    assert np.abs(run.predict(inputs) - high_weight_signal).mean() < 0.03
