"""Cross-validated ridge regression: variants that share their moments, and sample weights."""

from dataclasses import replace

import numpy as np
import pytest

from dgd_mpi.features.kernel_maps import NystroemMap
from dgd_mpi.models.kernel.search import ridge_cv
from dgd_mpi.models.kernel.search.config import RidgeConfig
from dgd_mpi.splitting.splitter import Fold

from support.datasets import make_smooth_data
from support.sharded_datasets import NETWORK, create_equivalent_datasets, create_fold, create_map_factory


@pytest.fixture(scope="module")
def equivalent_folds():
    """A fold of weighted rows, and one of repeated rows."""
    return list(map(Fold, create_equivalent_datasets(0), create_equivalent_datasets(5)))


def test_float32_variants_match_separate_float64_maps():
    fold = create_fold(*make_smooth_data(3000, noise=0.3))
    landmarks = create_map_factory(fold.training).fit_landmark_sampler(np.ones(3)).sample_landmarks(120)
    full_map = NystroemMap("matern", np.full(3, 0.5), landmarks, trend_weights=0.5)
    variants = [
        (None, full_map),
        (ridge_cv.build_half_rank_mask(full_map), replace(full_map, landmarks=landmarks[:60])),
        (np.repeat([1, 0], [120, 3]), replace(full_map, trend_weights=0.0)),
        (np.repeat([1, 8], [120, 3]), replace(full_map, trend_weights=4.0)),
    ]
    feature_scalings, equivalent_maps = zip(*variants, strict=True)
    float64_config = RidgeConfig(min_float32_row_count=10**9)
    assert ridge_cv.select_precision(full_map, fold) == "float32"
    assert ridge_cv.select_precision(full_map, fold, float64_config) == "float64"

    results = ridge_cv.cross_validate_variants(full_map, feature_scalings, [fold], NETWORK)
    expected_errors = [
        ridge_cv.cross_validate_ridge(feature_map, [fold], NETWORK, float64_config).error
        for feature_map in equivalent_maps
    ]
    assert [result.error for result in results] == pytest.approx(expected_errors, rel=1e-3)


def test_cross_validate_ridge_treats_weights_as_repeated_rows(equivalent_folds):
    feature_map = NystroemMap("matern", np.ones(3), make_smooth_data(30, 9)[0])
    config = RidgeConfig(small_penalty_cost=0)  # the cost depends on the row count, which repetition increases
    actual, expected = (
        ridge_cv.cross_validate_ridge(feature_map, [fold], NETWORK, config) for fold in equivalent_folds
    )
    assert actual.penalty == expected.penalty
    np.testing.assert_allclose(actual.output_errors, expected.output_errors, rtol=1e-6)


def test_mean_baseline_treats_weights_as_repeated_rows(equivalent_folds):
    actual, expected = (ridge_cv.evaluate_mean_baseline([fold], NETWORK) for fold in equivalent_folds)
    np.testing.assert_allclose(actual, expected)
