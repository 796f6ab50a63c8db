"""Feature screening by forward selection, for wide tables in which a distance over all columns hides the relevant ones.

Each round fits a small kernel model to the selected columns and runs score tests on its residuals. They test whether a
further column has a linear or quadratic effect, which may interact with the selected columns, or changes the magnitude
of the residuals.
"""

import numpy as np

from dgd_mpi.backend import get_backend
from dgd_mpi.data.moments import compute_mean_and_covariance, compute_mean_and_variance
from dgd_mpi.data.shards import ShardedDataset
from dgd_mpi.features.kernel_maps import NystroemMap
from dgd_mpi.models.kernel.search.config import FULL_BUDGET, ScreeningConfig
from dgd_mpi.network.base import Network
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.utils.arrays import Array
from dgd_mpi.utils.rng import create_rng


def _standardize_columns(local_values: list[Array], network: Network) -> list[Array]:
    """Return each local agent's array, standardised by the mean and variance over all agents."""
    mean, variance = compute_mean_and_variance(local_values, network)
    return [(values - mean) / np.sqrt(variance + 1e-12) for values in local_values]


def _build_orthonormal_basis(
    local_inputs: list[Array], landmark_count: int, network: Network, seed: int, config: ScreeningConfig
) -> list[Array]:
    """Return a constant and kernel features of `local_inputs`, orthonormal over the rows of all agents."""
    column_count = local_inputs[0].shape[1]
    if not column_count:
        return [np.ones((len(inputs), 1)) for inputs in local_inputs]
    landmarks = create_rng(seed, "screening").standard_normal((landmark_count, column_count))
    feature_map = NystroemMap(
        config.kernel_name, np.full(column_count, column_count**-0.5), landmarks, trend_weights=1.0
    )
    local_features = [feature_map(inputs) for inputs in local_inputs]
    mean, covariance = compute_mean_and_covariance(local_features, network)

    def compute_whitening_matrix() -> Array:
        eigenvalues, eigenvectors = get_backend().compute_eigendecomposition(covariance)
        is_retained = eigenvalues > config.min_relative_eigenvalue * eigenvalues[-1]
        return eigenvectors[:, is_retained] / np.sqrt(eigenvalues[is_retained])

    whitening_matrix = network.run_on_root(compute_whitening_matrix)
    return [
        np.column_stack([np.ones(len(features)), (features - mean) @ whitening_matrix]) for features in local_features
    ]


def _compute_neg_log_p_bound(chi_squared: Array, degrees_of_freedom: int) -> Array:
    """Return minus the logarithm of the Chernoff bound on the p-value of a chi-squared statistic."""
    ratio = np.maximum(chi_squared / degrees_of_freedom, 1)
    return degrees_of_freedom / 2 * (ratio - 1 - np.log(ratio))


def _run_score_tests(
    local_regressors: list[Array],
    local_bases: list[Array],
    local_targets: list[Array],
    row_count: int,
    network: Network,
    config: ScreeningConfig,
) -> Array:
    """Return for each candidate regressor the largest -log p of three tests: main effect, interaction and variance."""
    local_projections = (basis.T @ targets for basis, targets in zip(local_bases, local_targets, strict=True))
    coefficients = network.aggregator.allreduce_sum(Purpose.FEATURE_MOMENTS, local_projections) / row_count
    local_residuals = _standardize_columns(
        [targets - basis @ coefficients for basis, targets in zip(local_bases, local_targets, strict=True)], network
    )
    local_residuals = _standardize_columns(
        [np.tanh(residuals / config.residual_scale) for residuals in local_residuals], network
    )
    local_magnitudes = _standardize_columns([np.abs(residuals) for residuals in local_residuals], network)

    def compute_local_sums(regressors: Array, basis: Array, residuals: Array, magnitudes: Array) -> tuple[Array, ...]:
        weighted_basis = basis * residuals
        return (
            regressors.T @ weighted_basis,
            np.square(regressors).T @ np.square(weighted_basis),
            regressors.T @ magnitudes[:, 0],
        )

    scores, score_variances, magnitude_scores = network.aggregator.allreduce_sum_many(
        Purpose.FEATURE_MOMENTS,
        map(compute_local_sums, local_regressors, local_bases, local_residuals, local_magnitudes),
    )
    chi_squared = np.square(scores) / (score_variances + 1e-12)
    neg_log_p_by_test = (
        _compute_neg_log_p_bound(chi_squared[:, 0], 1),
        _compute_neg_log_p_bound(chi_squared.sum(axis=1), chi_squared.shape[1]),
        _compute_neg_log_p_bound(magnitude_scores**2 / row_count, 1),
    )
    return np.max(neg_log_p_by_test, axis=0)


def screen_features(
    dataset: ShardedDataset, network: Network, seed: int, config: ScreeningConfig = FULL_BUDGET.screening
) -> Array:
    """Return the indices of the columns that are relevant to the targets, in increasing order. Collective.

    Args:
        dataset: A sample with standardised columns. Each round tests one of its outputs, in rotation.
        network: The agents that hold `dataset`.
        seed: The seed of the kernel model's landmarks.
        config: Hyperparameters of the screening.
    """
    local_inputs = [
        np.clip(inputs, -config.input_clip_std, config.input_clip_std) for inputs in dataset.get_dense_inputs()
    ]
    local_regressors = _standardize_columns(
        [np.hstack([np.tanh(inputs), np.square(np.tanh(inputs))]) for inputs in local_inputs], network
    )
    landmark_count = min(config.max_landmark_count, dataset.row_count // config.rows_per_landmark + 1)
    bonferroni_threshold = np.log(dataset.column_count / config.familywise_error_rate)
    is_selected = np.zeros(dataset.column_count, bool)
    for round_index in range(config.max_rounds):
        local_targets = [targets[:, [round_index % dataset.output_count]] for targets in dataset.get_targets()]
        local_bases = _build_orthonormal_basis(
            [inputs[:, is_selected] for inputs in local_inputs], landmark_count, network, seed, config
        )
        by_regressor = _run_score_tests(
            local_regressors, local_bases, local_targets, dataset.row_count, network, config
        )
        neg_log_p = np.where(is_selected, 0, by_regressor.reshape(2, -1).max(axis=0))
        top_indices = np.argsort(-neg_log_p, kind="stable")[: config.max_columns_per_round]
        new_indices = top_indices[neg_log_p[top_indices] > bonferroni_threshold]
        if not len(new_indices) and dataset.output_count == 1:
            break
        is_selected[new_indices] = True
    return np.flatnonzero(is_selected)
