"""The ridge path, against scikit-learn."""

from dataclasses import replace

import numpy as np
from sklearn.linear_model import Ridge

from dgd_mpi.features.feature_maps import LinearMap
from dgd_mpi.models.kernel.feature_moments import ScaledBasis
from dgd_mpi.models.kernel.search.config import RidgeConfig
from dgd_mpi.models.kernel.search.ridge_solver import RidgeSolver

from support.datasets import sample_normal
from support.sharded_datasets import NETWORK, create_sharded_dataset

ROW_COUNT = 90


def test_solve_path_matches_sklearn_at_every_penalty():
    inputs, targets = sample_normal(ROW_COUNT, 6) + 2, sample_normal(ROW_COUNT, 2)
    basis, penalties = ScaledBasis.from_feature_map(LinearMap(6)), RidgeConfig().penalty_grid
    moments = basis.reduce_moments(create_sharded_dataset(inputs, targets), NETWORK)
    path = RidgeSolver.from_moments(basis.space, moments, ROW_COUNT).solve_path(penalties)
    coefficients, intercepts = path[:-1], path[-1]
    for index, penalty in enumerate(penalties):
        expected = Ridge(ROW_COUNT * penalty).fit(inputs, targets)
        np.testing.assert_allclose(coefficients[:, index], expected.coef_.T, atol=1e-8)
        np.testing.assert_allclose(intercepts[index], expected.intercept_, atol=1e-8)


def test_solve_path_tolerates_covariance_made_indefinite_by_rounding():
    inputs, targets = sample_normal(ROW_COUNT, 3)[:, [0, 1, 2, 2]], sample_normal(ROW_COUNT, 1)
    basis = ScaledBasis.from_feature_map(LinearMap(4))
    moments = basis.reduce_moments(create_sharded_dataset(inputs, targets), NETWORK)
    moments[[2, 3], [3, 2]] *= 1 + 5e-5  # float32 sums of duplicate one-hot columns can have this error
    solver = RidgeSolver.from_moments(replace(basis.space, precision="float32"), moments, ROW_COUNT)
    path = solver.solve_path(np.array([1e-3]))
    expected = Ridge(ROW_COUNT * 1e-3).fit(inputs, targets).predict(inputs).ravel()
    np.testing.assert_allclose(inputs @ path[:-1, 0, 0] + path[-1, 0, 0], expected, atol=1e-3)
