"""Cross-validated ridge regression on a subsample, which scores a small feature map.

The features' moments are summed on the root, which solves for all penalties at once and broadcasts the coefficients.
Each agent then evaluates them on its validation rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dgd_mpi.backend import get_backend
from dgd_mpi.data.moments import compute_shard_weight, compute_weighted_sum
from dgd_mpi.data.shards import Shard
from dgd_mpi.features.feature_maps import FeatureMap
from dgd_mpi.features.kernel_maps import KernelMap
from dgd_mpi.models.kernel.feature_moments import ScaledBasis, supports_float32
from dgd_mpi.models.kernel.search.config import FULL_BUDGET, RidgeConfig
from dgd_mpi.models.kernel.search.ridge_solver import RidgeSolver
from dgd_mpi.network.base import Network
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.splitting.splitter import Fold
from dgd_mpi.utils.arrays import Array


def compute_geometric_mean(errors: Array) -> Array:
    """Return the geometric mean of `errors` over their first axis, the folds.

    A sum would be dominated by a fold that no model can predict.
    """
    return np.exp(np.log(errors + 1e-300).mean(axis=0))


@dataclass(frozen=True)
class RidgeCVResult:
    """The summed squared validation errors at the best penalty.

    Attributes:
        penalty: The best penalty, relative to the mean squared error.
        fold_errors: Shape `(fold_count,)`. They include `RidgeConfig.small_penalty_cost`.
        output_errors: Summed over the folds, with shape `(output_count,)`. They do not include that cost.
    """

    penalty: float
    fold_errors: Array
    output_errors: Array

    @property
    def error(self) -> float:
        """The geometric mean of `fold_errors`."""
        return float(compute_geometric_mean(self.fold_errors))


def compute_significance_ratio(folds: Sequence[Fold], config: RidgeConfig) -> float:
    """Return the ratio of validation errors on `folds` that the more flexible of two models may gain by chance."""
    subject_count = sum(sum(fold.validation.subject_counts) for fold in folds)
    return 1 + config.significance_coefficient / subject_count**0.5


def needs_float64(output_errors: Array, folds: Sequence[Fold], config: RidgeConfig) -> bool:
    """Return whether float32 rounding would add to any of `output_errors`, which are summed over `folds`."""
    return bool(output_errors.min() < config.min_float32_mse * sum(fold.validation.row_count for fold in folds))


def select_precision(feature_map: FeatureMap, fold: Fold, config: RidgeConfig = FULL_BUDGET.ridge) -> str:
    """Return "float32" if `feature_map` supports it and `fold` is large enough to gain from it, or else "float64"."""
    is_large = fold.training.row_count >= config.min_float32_row_count
    return "float32" if supports_float32(feature_map) and is_large else "float64"


def _compute_path_errors(
    basis: ScaledBasis,
    feature_scalings: Sequence[Array | None],
    folds: list[Fold],
    network: Network,
    config: RidgeConfig,
) -> Array:
    """Return summed squared validation errors with shape `(variant_count, fold_count, penalty_count, output_count)`."""
    space = basis.space
    penalties = config.penalty_grid[: config.float32_penalty_count if space.precision == "float32" else None]

    def solve_paths(fold: Fold) -> Array | None:
        if (moments := basis.reduce_moments(fold.training, network)) is None:
            return None
        solver = RidgeSolver.from_moments(space, moments, fold.training.row_count, config)
        paths = [solver.solve_path(penalties, feature_scales) for feature_scales in feature_scalings]
        return np.stack(paths, axis=1).astype(space.precision)

    def compute_shard_errors(shard: Shard, weights: Array | None) -> Array:
        assert weights is not None
        features = space.compute_raw_features(shard.inputs)
        scores = get_backend().multiply_rows(features, weights.reshape(len(weights), -1))
        residuals = scores.reshape(len(shard), *weights.shape[1:]) - shard.targets[:, None, None]
        return compute_weighted_sum(np.square(residuals), shard.weights)

    weights_by_fold = network.broadcast(list(map(solve_paths, folds)))
    local_errors = (
        np.stack(list(map(compute_shard_errors, agent_shards, weights_by_fold)), axis=1)
        for agent_shards in zip(*(fold.validation.shards for fold in folds), strict=True)
    )
    return network.aggregator.allreduce_sum(Purpose.ERRORS, local_errors)


def _select_best_penalty(path_errors: Array, row_count: int, config: RidgeConfig) -> RidgeCVResult:
    """Select from `path_errors`, with shape `(fold_count, penalty_count, output_count)`."""
    penalties = config.penalty_grid[: path_errors.shape[1]]
    decades_below_threshold = np.maximum(np.log10(config.small_penalty_threshold / (penalties * row_count)), 0)
    fold_errors = path_errors.sum(axis=2) * (1 + config.small_penalty_cost * decades_below_threshold**2)
    mean_errors = compute_geometric_mean(fold_errors)
    best_index = int(np.argmax(mean_errors <= config.tie_error_ratio * mean_errors.min()))
    return RidgeCVResult(
        float(penalties[best_index]), fold_errors[:, best_index], path_errors[:, best_index].sum(axis=0)
    )


def build_half_rank_mask(feature_map: KernelMap) -> Array:
    """Return feature scales, with shape `(feature_count,)`, that drop half of the kernel features of `feature_map`."""
    feature_scales = np.ones(feature_map.feature_count)
    feature_scales[(feature_map.kernel_feature_count + 1) // 2 : feature_map.kernel_feature_count] = 0
    return feature_scales


def cross_validate_variants(
    feature_map: FeatureMap,
    feature_scalings: Sequence[Array | None],
    folds: list[Fold],
    network: Network,
    config: RidgeConfig = FULL_BUDGET.ridge,
) -> list[RidgeCVResult]:
    """Cross-validate several rescaled variants of one feature map, which share its moments. Collective.

    Args:
        feature_map: The unscaled map.
        feature_scalings: For each variant, `feature_scales` as in `RidgeSolver.solve_path`, or None for no scaling.
            The first variant's errors decide whether a float32 run is repeated in float64.
        folds: At least one fold of dense rows.
        network: The agents that hold the rows.
        config: The penalty grid, and the rules for selecting from it.

    Returns:
        One result for each variant.
    """
    precision = select_precision(feature_map, folds[0], config)
    basis = ScaledBasis.from_feature_map(feature_map, precision)
    errors = _compute_path_errors(basis, feature_scalings, folds, network, config)
    if precision == "float32" and needs_float64(errors[0].sum(axis=0).min(axis=0), folds, config):
        basis = ScaledBasis.from_feature_map(feature_map, "float64")
        errors = _compute_path_errors(basis, feature_scalings, folds, network, config)
    return [_select_best_penalty(path_errors, folds[0].training.row_count, config) for path_errors in errors]


def cross_validate_ridge(
    feature_map: FeatureMap, folds: list[Fold], network: Network, config: RidgeConfig = FULL_BUDGET.ridge
) -> RidgeCVResult:
    """Return the errors on `folds` of ridge regression on `feature_map`, at the best penalty. Collective."""
    return cross_validate_variants(feature_map, [None], folds, network, config)[0]


def compute_validation_scores(
    feature_map: FeatureMap, penalty: float, folds: Sequence[Fold], network: Network, config: RidgeConfig
) -> list[list[Array]]:
    """Return, for each fold and local agent, the validation scores of ridge regression at `penalty`. Collective."""
    basis = ScaledBasis.from_feature_map(feature_map, "float64")

    def solve_fold(fold: Fold) -> Array | None:
        if (moments := basis.reduce_moments(fold.training, network)) is None:
            return None
        solver = RidgeSolver.from_moments(basis.space, moments, fold.training.row_count, config)
        return solver.solve_path(np.array([penalty]), None)[:, 0]

    scores_by_fold = []
    for fold, weights in zip(folds, network.broadcast(list(map(solve_fold, folds))), strict=True):
        assert weights is not None
        local_features = (basis.space.compute_raw_features(shard.inputs) for shard in fold.validation.shards)
        scores_by_fold.append([get_backend().multiply_rows(features, weights) for features in local_features])
    return scores_by_fold


def evaluate_mean_baseline(folds: Sequence[Fold], network: Network) -> Array:
    """Return the summed squared validation errors of predicting each fold's training mean. Collective.

    The result has shape `(fold_count, output_count)`.
    """
    errors_by_fold = []
    for fold in folds:
        local_sums = (
            (compute_shard_weight(shard), compute_weighted_sum(shard.targets, shard.weights))
            for shard in fold.training.shards
        )
        total_weight, target_sum = network.aggregator.allreduce_sum_many(Purpose.COLUMN_MOMENTS, local_sums)
        mean = target_sum / (total_weight or 1)
        local_errors = (
            compute_weighted_sum(np.square(shard.targets - mean), shard.weights) for shard in fold.validation.shards
        )
        errors_by_fold.append(network.aggregator.allreduce_sum(Purpose.ERRORS, local_errors))
    return np.array(errors_by_fold)
