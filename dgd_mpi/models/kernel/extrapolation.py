"""Estimation of the training range, of the linear model that applies outside it, and of bounds on predictions."""

import numpy as np

from dgd_mpi.backend import get_backend
from dgd_mpi.data.moments import compute_weighted_sum
from dgd_mpi.data.sampling import sample_rows
from dgd_mpi.data.shards import Shard, ShardedDataset
from dgd_mpi.features.extrapolation import LinearExtrapolator
from dgd_mpi.features.feature_maps import LinearMap
from dgd_mpi.features.kernel_maps import KernelMap
from dgd_mpi.models.kernel.config import ExtrapolationConfig
from dgd_mpi.models.kernel.linear_ridge import fit_linear_ridge
from dgd_mpi.models.kernel.predictor import KernelPredictor
from dgd_mpi.models.kernel.search.config import RidgeConfig
from dgd_mpi.models.kernel.search.model_space import ModelSpace
from dgd_mpi.models.kernel.search.ridge_cv import compute_significance_ratio
from dgd_mpi.models.kernel.training_data import TrainingData
from dgd_mpi.network.base import Network
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.splitting.splitter import Fold
from dgd_mpi.utils.arrays import Array


def _estimate_feature_bounds(dataset: ShardedDataset, bound_grid: Array, network: Network) -> Array:
    """Return lower and upper bounds in standard deviations, with shape (2, column_count).

    A bound lies one grid point past the first that too few subjects exceed, so it reveals nothing about those few.
    """

    def count_tail_subjects(shard: Shard) -> Array:
        inputs = shard.inputs[:]
        return np.array(
            [[shard.subjects.count_by_mask(sign * inputs > bound) for bound in bound_grid[:-1]] for sign in (-1, 1)]
        )

    local_counts = map(count_tail_subjects, dataset.shards)
    is_releasable = network.aggregator.threshold_counts(Purpose.COUNTS, local_counts, tolerance=0.0)
    return bound_grid[np.minimum(is_releasable.sum(axis=1) + 1, len(bound_grid) - 1)] * [[-1], [1]]


def _estimate_target_bounds(dataset: ShardedDataset, network: Network, config: ExtrapolationConfig) -> Array:
    """Return bounds that hardly any standardised target exceeds, with shape (2, output_count). Collective.

    The extreme targets describe single subjects. So each tail is extrapolated, as if it were exponential, from the
    first grid points that fewer than the minimum subject count, and fewer than a multiple of it, exceed.
    """
    grid, policy = config.target_bound_grid, network.aggregator.policy

    def count_tail_subjects(shard: Shard) -> Array:
        count_by_mask = shard.subjects.count_by_mask
        return np.array(
            [[count_by_mask(sign * values[:, None] > grid[:-1]) for values in shard.targets.T] for sign in (-1, 1)]
        )

    counts = network.aggregator.allreduce_sum(Purpose.COUNTS, map(count_tail_subjects, dataset.shards))
    outer, inner = (
        grid[policy.meets_min_count(counts, multiple=multiple).sum(axis=2)]
        for multiple in (1, config.tail_count_multiple)
    )
    return (outer + config.tail_step_count * (outer - inner)) * [[-1], [1]]


def _sum_clipping_errors(fold: Fold, linear_map: LinearMap, network: Network, config: ExtrapolationConfig) -> Array:
    """Fit a ridge regression to `fold`, and return each local agent's summed squared validation errors. Collective.

    The shape is (local_agent_count, 3, output_count): unclipped, and then with the predictions clipped at the lower and
    at the upper bound of the training targets.
    """
    weights = fit_linear_ridge(fold.training, linear_map, config.l2_penalty, network)
    lower, upper = _estimate_target_bounds(fold.training, network, config)

    def sum_shard_errors(shard: Shard) -> list[Array]:
        scores = linear_map.apply_coefficients(shard.inputs, weights[:-1]) + weights[-1]
        variants = scores, np.maximum(scores, lower), np.minimum(scores, upper)
        return [compute_weighted_sum(np.square(values - shard.targets), shard.weights) for values in variants]

    return np.array(list(map(sum_shard_errors, fold.validation.shards)))


def select_score_bounds(
    training_data: TrainingData, model_space: ModelSpace, config: ExtrapolationConfig, ridge_config: RidgeConfig
) -> Array | None:
    """Return the ends of the targets' range beyond which validation contradicts linear extrapolation. Collective.

    The linear trend, a linear model and the extrapolator are all unbounded, so an extreme input can carry a prediction
    far outside the range of the targets. That is right only if the targets follow. Few rows are that extreme, so the
    test uses a ridge regression, which is cheap enough for all folds. An end of the range becomes a bound if clipping
    there reduces its validation error significantly.

    Args:
        training_data: The rows and their folds. The loss must have the identity link.
        model_space: The column transform and the feature map of the model.
        config: The candidate bounds, the sample size and the penalty.
        ridge_config: The significance threshold.

    Returns:
        The lower and upper bounds in the targets' units, with shape (2, output_count). They are infinite where
        predictions are not clipped, and the result is None if all are.
    """
    sampler, transform, feature_map = training_data.sampler, model_space.column_transform, model_space.feature_map
    assert transform and isinstance(feature_map, KernelMap | LinearMap)
    network, dataset, scale = sampler.network, training_data.full_dataset, training_data.target_scale
    linear_map = LinearMap(feature_map.column_count, feature_map.clip_bound)

    def prepare_rows(rows: ShardedDataset) -> ShardedDataset:
        return rows.map_inputs(transform).map_targets(training_data.transform_targets)

    folds = (
        Fold(prepare_rows(sampler(fold.training, config.sample_row_count)), prepare_rows(fold.validation))
        for fold in training_data.folds
    )
    local_errors = np.sum([_sum_clipping_errors(fold, linear_map, network, config) for fold in folds], axis=0)
    errors = network.aggregator.allreduce_sum(Purpose.ERRORS, local_errors)
    is_bounded = errors[1:] * compute_significance_ratio(training_data.folds, ridge_config) < errors[0]
    if not is_bounded.any():
        return None
    bounds = _estimate_target_bounds(
        sample_rows(dataset, config.sample_row_count, network, sampler.seed), network, config
    )
    return np.where(is_bounded, scale.mean + scale.spread * bounds, [[-np.inf], [np.inf]])


def fit_linear_extrapolator(
    predictor: KernelPredictor,
    feature_map: KernelMap,
    sampled_dataset: ShardedDataset,
    network: Network,
    config: ExtrapolationConfig,
) -> LinearExtrapolator:
    """Fit a ridge regression to the model's own scores, and estimate the bounds beyond which it applies. Collective.

    Args:
        predictor: The trained model.
        feature_map: Its feature map.
        sampled_dataset: A sample of the training rows, after the column transform. Its targets are not used.
        network: The agents that hold the rows.
        config: The candidate bounds and the penalty.
    """
    column_count = sampled_dataset.column_count
    bounds = _estimate_feature_bounds(sampled_dataset, config.bound_grid, network)
    clip_bound = np.broadcast_to(feature_map.clip_bound, column_count)

    def compute_local_moments(inputs: Array) -> Array:
        """Return the summed products of (1, inputs, scores)."""
        inputs = np.where(np.abs(inputs) <= clip_bound, inputs, 0)
        scores = feature_map.apply_coefficients(inputs, predictor.coefficients) + predictor.intercept
        values = np.column_stack([np.ones(len(inputs)), inputs, scores])
        return values.T @ values

    local_moments = list(map(compute_local_moments, sampled_dataset.get_dense_inputs()))
    moments = network.aggregator.reduce_sum(Purpose.COLUMN_MOMENTS, local_moments)

    def fit_on_root() -> LinearExtrapolator:
        assert moments is not None
        mean = moments[0, 1:] / moments[0, 0]
        covariance = moments[1:, 1:] / moments[0, 0] - np.outer(mean, mean)
        variance = np.maximum(covariance.diagonal()[:column_count], 0)
        coefficients = get_backend().solve_linear_system(
            covariance[:column_count, :column_count] + np.diag(config.l2_penalty * variance + 1e-9),
            covariance[:column_count, column_count:],
        )
        intercept = mean[column_count:] - mean[:column_count] @ coefficients
        column_weights = feature_map.compute_column_weights()
        column_weights = column_weights / (float(np.square(column_weights) @ variance) ** 0.5 or 1.0)
        return LinearExtrapolator(bounds, column_weights, clip_bound, coefficients, intercept)

    return network.run_on_root(fit_on_root)
