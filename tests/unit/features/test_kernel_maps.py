"""Kernel feature maps, against scikit-learn and finite differences."""

import numpy as np
import pytest

from dgd_mpi.features.kernel_maps import NystroemMap, RandomFourierMap
from dgd_mpi.features.kernels import KERNELS

from support.datasets import sample_normal
from support.kernel_references import GAMMA, REFERENCE_KERNELS


@pytest.mark.parametrize("kernel", KERNELS)
def test_nystroem_features_equal_kernel_of_transformed_inputs(kernel):
    inputs, landmarks, metric = sample_normal(700, 3), sample_normal(150, 3), sample_normal(3, 3)
    feature_map = NystroemMap(kernel, KERNELS[kernel].gamma_to_scale(GAMMA) * metric, landmarks)
    expected = REFERENCE_KERNELS[kernel](inputs @ metric, landmarks @ metric)
    np.testing.assert_allclose(feature_map(inputs), expected, rtol=1e-10, atol=1e-10)
    np.testing.assert_allclose(feature_map(inputs, np.float32), expected, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("kernel", [name for name, kernel in KERNELS.items() if kernel.is_radial])
def test_fourier_features_approximate_kernel(kernel):
    inputs, metric = sample_normal(12, 3), sample_normal(3, 3)
    transform = KERNELS[kernel].gamma_to_scale(GAMMA) * metric
    features = RandomFourierMap.from_spectral_density(kernel, transform, 50_000, np.random.default_rng(0))(inputs)
    expected = REFERENCE_KERNELS[kernel](inputs @ metric, inputs @ metric)
    np.testing.assert_allclose(features @ features.T, expected, atol=0.02)


@pytest.mark.parametrize("metric", [sample_normal(3, 3) / 2, sample_normal(3)], ids=["full", "diagonal"])
def test_metric_gradient_matches_finite_differences(metric):
    inputs, landmarks = sample_normal(30, 3), sample_normal(20, 3)
    score_gradients, coefficients = sample_normal(30, 2), sample_normal(23, 2)
    feature_map = NystroemMap("matern", metric, landmarks, trend_weights=0.3)

    def compute_objective(transform):
        scores = NystroemMap("matern", transform, landmarks, trend_weights=0.3)(inputs) @ coefficients
        return np.sum(score_gradients * scores)

    def get_score_gradients(row_slice, scores):
        np.testing.assert_allclose(scores, feature_map(inputs[row_slice]) @ coefficients)
        return score_gradients[row_slice]

    steps = 1e-6 * np.eye(metric.size).reshape(-1, *metric.shape)
    expected = [(compute_objective(metric + step) - compute_objective(metric - step)) / 2e-6 for step in steps]
    squared_metric_gradient = feature_map.compute_metric_gradient(inputs, coefficients, get_score_gradients)
    gradient = 2 * (squared_metric_gradient @ metric if metric.ndim == 2 else squared_metric_gradient * metric)
    np.testing.assert_allclose(gradient.ravel(), expected, rtol=1e-5, atol=1e-6)
