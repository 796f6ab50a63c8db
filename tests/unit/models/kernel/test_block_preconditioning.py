"""The block basis, compared with the dense matrices that it avoids."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from dgd_mpi.features.block_space import BlockSpace, partition_points
from dgd_mpi.features.kernel_maps import NystroemMap, RandomFourierMap
from dgd_mpi.features.whitening import build_unwhitened_space
from dgd_mpi.models.kernel.block_preconditioning import BlockSpaceBuilder, CovarianceSample, is_float32_sufficient
from dgd_mpi.models.kernel.config import PreconditionerConfig
from dgd_mpi.objectives.losses import HuberLoss, SquaredLoss
from dgd_mpi.objectives.operator_risk import OperatorRisk
from dgd_mpi.objectives.risk import Objective, RowwiseRisk

from support.datasets import make_smooth_data
from support.sharded_datasets import AGENT_COUNT, NETWORK, create_equivalent_datasets, create_sharded_dataset

MU = 1e-4
SMALL_BLOCKS = PreconditionerConfig(max_dense_feature_count=40, pivot_count=30, block_size=25)
INPUTS, TARGETS = make_smooth_data(900)
# The landmarks are more concentrated than the rows, as those from a mixture are.
LANDMARK_MAP = NystroemMap("matern", np.array([1, 1, 0.1]), 0.8 * make_smooth_data(140, 1)[0], trend_weights=0.5)
FOURIER_MAP = RandomFourierMap.from_spectral_density("matern", np.ones(3), 140, np.random.default_rng(0))


def build_space(feature_map, config=SMALL_BLOCKS, mu=MU, precision="float64", dataset=None):
    raw_space = BlockSpace(feature_map, np.zeros(feature_map.feature_count), precision=precision)
    sample = mu and CovarianceSample(dataset or create_sharded_dataset(INPUTS, TARGETS), mu, np.empty(0))
    return BlockSpaceBuilder(raw_space, sample, NETWORK, config).build_space()


def compute_whitened_spectrum(space):
    """Return the eigenvalues of C + mu R in the basis of `space`."""
    features = np.column_stack([space.feature_map(INPUTS), np.ones(len(INPUTS))])
    matrix = features.T @ features / len(features) + MU * np.pad(space.feature_map.compute_norm_matrix(), (0, 1))
    basis = space.to_raw_weights(np.eye(space.feature_count))
    return np.linalg.eigvalsh(basis.T @ matrix @ basis)


def test_partition_points_separates_clusters():
    cluster_indices = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], [10, 10, 4]))
    points = np.outer(cluster_indices, [30, 40]) + np.random.default_rng(1).normal(size=(24, 2))
    groups = partition_points(points, 10)
    assert [set(cluster_indices[group]) for group in groups] == [{0}, {1}, {2}]
    assert sorted(np.concatenate(groups)) == list(range(24))


def test_single_block_whitens_exactly():
    assert_allclose(compute_whitened_spectrum(build_space(LANDMARK_MAP, PreconditionerConfig())), 1, atol=1e-3)


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_blocks_whiten_approximately(precision):
    eigenvalues = compute_whitened_spectrum(build_space(LANDMARK_MAP, precision=precision))
    assert eigenvalues[0] > 0.005 and eigenvalues[-1] < 4  # five blocks that overlapped fully would give 5
    assert np.median(eigenvalues) == pytest.approx(1, abs=0.05)


def test_unwhitened_single_block_matches_dense_basis():
    actual = build_space(LANDMARK_MAP, PreconditionerConfig(), mu=None).compute_features(INPUTS)
    assert_allclose(actual, build_unwhitened_space(LANDMARK_MAP, True, "float64").compute_features(INPUTS), atol=1e-8)


def test_basis_treats_weights_as_repeated_rows():
    spaces = [build_space(LANDMARK_MAP, dataset=dataset) for dataset in create_equivalent_datasets(0)]
    assert_allclose(*(space.compute_features(INPUTS) for space in spaces), atol=1e-5)


def create_risks(feature_map, loss):
    """Return an operator risk with two targets and row weights, and the risk on the same features, stored."""
    space, objective = build_space(feature_map), Objective(AGENT_COUNT, 900, 0.01, loss)
    columns = INPUTS, np.column_stack([TARGETS, INPUTS[:, 2]]), np.linspace(0, 2, 900)
    inputs, targets, weights = (np.split(values, [500, 500]) for values in columns)  # the second agent has no rows
    stored_risk = RowwiseRisk(objective, list(map(space.compute_features, inputs)), targets, weights)
    return OperatorRisk(objective, space, inputs, targets, weights), stored_risk


@pytest.mark.parametrize("feature_map", [LANDMARK_MAP, pytest.param(FOURIER_MAP, marks=pytest.mark.slow)])
def test_operator_risk_matches_stored_features(feature_map):
    risk, stored_risk = create_risks(feature_map, HuberLoss(np.ones(2)))
    w = np.random.default_rng(0).normal(size=risk.create_zero_iterates().shape) / 10
    batch_indices = [np.array([7, 3, 400]), np.empty(0, int), np.array([5])]
    for name, arguments in [
        ("gradient", [w]),
        ("curvature", [w]),
        ("sum_squared_errors", [w]),
        ("sum_squared_errors", [0 * w]),
        ("compute_batch_gradient", [w, batch_indices]),
        ("compute_max_row_curvature", []),
    ]:
        assert_allclose(
            getattr(risk, name)(*arguments), getattr(stored_risk, name)(*arguments), atol=1e-8, err_msg=name
        )
    assert_allclose(risk.estimate_smoothness(), stored_risk.estimate_smoothness(iteration_count=300), rtol=0.02)


def test_operator_risk_proximal_step_is_stationary():
    risk, stored_risk = create_risks(LANDMARK_MAP, SquaredLoss())
    w = np.random.default_rng(0).normal(size=risk.create_zero_iterates().shape)
    solution = risk.proximal(w, 0.7)
    assert_allclose(stored_risk.gradient(solution), (w - solution) / 0.7, atol=1e-8)


def test_operator_risk_estimates_errors_from_sample():
    inputs, targets = (np.split(values, [9000, 9000]) for values in make_smooth_data(9100))
    weights = [np.linspace(1, 2, 9000), None, None]
    targets = [values[:, None] for values in targets]
    risk = OperatorRisk(Objective(AGENT_COUNT, 9100), build_space(LANDMARK_MAP), inputs, targets, weights)
    w = risk.take_gradient_step(risk.create_zero_iterates(), 0.1)
    estimates, exact_sums = risk.estimate_squared_errors(w), risk.sum_squared_errors(w)
    assert 0 < abs(estimates[0, 0] / exact_sums[0, 0] - 1) < 0.1
    assert_allclose(estimates[1:], exact_sums[1:])  # agents with few rows use all of them


def test_float32_is_insufficient_for_tiny_regularization():
    assert is_float32_sufficient(LANDMARK_MAP, MU) and not is_float32_sufficient(LANDMARK_MAP, 1e-7)
