"""Whitening is a change of basis that bounds the curvature."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from dgd_mpi.features.kernel_maps import NystroemMap
from dgd_mpi.features.whitening import Whitener
from dgd_mpi.models.kernel.feature_moments import ScaledBasis


@settings(derandomize=True, deadline=None, max_examples=20, database=None)
@given(st.integers(0, 2**32), st.floats(-6, 0), st.sampled_from(["float64", "float32"]))
def test_whitening_preserves_model_space(seed, log10_mu, precision):
    rng = np.random.default_rng(seed)
    inputs = rng.normal(size=(60, 3))
    feature_map = NystroemMap("matern", np.ones(3), rng.normal(size=(12, 3)), trend_weights=0.5)
    initial_space = ScaledBasis.from_feature_map(feature_map, precision).space
    raw_features = initial_space.compute_raw_features(inputs)[:, :-1].astype(float)
    mean, covariance = raw_features.mean(axis=0), np.cov(raw_features.T, bias=True)
    space = Whitener(initial_space, mean, covariance, 10**log10_mu, 60).build_whitened_space()

    features, iterate = space.compute_features(inputs).astype(float), rng.normal(size=(1, 16))
    coefficients, intercept = space.to_map_coefficients(iterate)
    np.testing.assert_allclose(features @ iterate.T, feature_map(inputs) @ coefficients + intercept, atol=2e-3)
    assert np.linalg.matrix_rank(features, 1e-4) == 16
    assert np.linalg.eigvalsh(features.T @ features / 60).max() < 1.001
