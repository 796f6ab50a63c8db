"""Features and moments that are computed in blocks, against direct matrix products."""

import numpy as np
import pytest

from dgd_mpi.features.feature_space import FeatureSpace
from dgd_mpi.features.kernel_maps import NystroemMap

from support.datasets import sample_normal
from support.kernel_references import GAMMA, REFERENCE_KERNELS


@pytest.mark.parametrize(("precision", "tolerance"), [("float64", 1e-10), ("float32", 1e-4)])
@pytest.mark.parametrize(("row_count", "landmark_count"), [(1, 5), (17_000, 20), (4500, 140)])
def test_blocked_moments_equal_direct_products(row_count, landmark_count, precision, tolerance):
    inputs, targets = sample_normal(row_count, 3), sample_normal(row_count, 2)
    landmarks, center = sample_normal(landmark_count, 3), sample_normal(landmark_count) / 10
    feature_count = landmark_count + 1
    perturbation = np.tril(sample_normal(feature_count, feature_count)) / landmark_count
    factor = np.asfortranarray(np.eye(feature_count) + perturbation)
    space = FeatureSpace(NystroemMap("gaussian", np.full(3, GAMMA**0.5), landmarks), center, factor, precision)
    raw_features = np.column_stack([REFERENCE_KERNELS["gaussian"](inputs, landmarks) - center, np.ones(row_count)])
    features = raw_features @ np.linalg.inv(factor).T

    gram_matrix, cross_moments = space.compute_moments(inputs, targets)
    np.testing.assert_allclose(space.compute_features(inputs), features, rtol=0, atol=tolerance)
    np.testing.assert_allclose(gram_matrix / row_count, features.T @ features / row_count, rtol=0, atol=tolerance)
    np.testing.assert_allclose(cross_moments / row_count, targets.T @ features / row_count, rtol=0, atol=tolerance)
