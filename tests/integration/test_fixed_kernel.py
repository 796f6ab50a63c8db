"""Runs whose kernel is fixed by `kernel` and `gamma`, without a search."""

import numpy as np
import pytest

import dgd_mpi
from dgd_mpi.features.kernels import KERNELS

from support.datasets import make_smooth_data
from support.kernel_references import GAMMA, REFERENCE_KERNELS
from support.references import compute_rmse, solve_pooled_ridge
from support.smooth_problem import INPUTS, SMALL_SETTINGS, TARGETS


@pytest.mark.parametrize("kernel", KERNELS)
def test_gamma_matches_sklearn_on_standardized_columns(kernel):
    inputs, targets = make_smooth_data(200)
    inputs = inputs * [1, 50, 0.01] + 7
    model = dgd_mpi.fit(inputs, targets, simulate=2, kernel=kernel, gamma=GAMMA, n_features=10, iterations=20).model
    predictor, standardized_inputs = model.predictor, (inputs - inputs.mean(axis=0)) / inputs.std(axis=0)
    features = REFERENCE_KERNELS[kernel](standardized_inputs, predictor.feature_map.landmarks)
    expected = features @ predictor.coefficients[:, 0] + predictor.intercept
    np.testing.assert_allclose(model.predict(inputs), expected, atol=1e-6)


def test_plain_fit_with_penalty_matches_nystroem_ridge():
    inputs, targets = make_smooth_data(300)
    settings = {"plain": True, "kernel": "gaussian", "gamma": GAMMA, "n_features": 15, "ridge": 1e-3, "method": "cg"}
    run = dgd_mpi.fit(inputs, targets, simulate=3, **settings)
    landmarks, compute_kernel = run.model.predictor.feature_map.landmarks, REFERENCE_KERNELS["gaussian"]
    eigenvalues, eigenvectors = np.linalg.eigh(compute_kernel(landmarks, landmarks))
    features = compute_kernel(inputs, landmarks) @ eigenvectors / np.sqrt(eigenvalues)
    assert compute_rmse(run.predict(inputs), features @ solve_pooled_ridge([features], [targets], 1e-3)) < 1e-6


@pytest.mark.parametrize("kernel", ["gaussian", "matern"])
def test_fit_is_stable_with_very_wide_kernel(kernel):
    report = dgd_mpi.fit(INPUTS, TARGETS, **SMALL_SETTINGS, kernel=kernel, gamma=1e-6, iterations=20).report
    assert report["validation_rmse"] < 1.2 * TARGETS.std()
