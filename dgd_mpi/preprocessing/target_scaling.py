"""Standardisation of the targets, and its inverse."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dgd_mpi.data.moments import compute_mean_and_variance, compute_total_weight
from dgd_mpi.data.shards import Shard, ShardedDataset
from dgd_mpi.network.base import Network
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.utils.arrays import Array

ZERO_TARGET_SCALE = 1e-12  # what a log link predicts for a target that is always 0
MAD_TO_STD = 1.4826  # the standard deviation of a normal distribution over its median absolute deviation
RELATIVE_SPREAD_TOLERANCE = 1e-14  # a spread / |mean| of at most this is rounding error


def _compute_trimmed_sum(shard: Shard) -> Array:
    """Return the shard's total weight times the weighted mean of the central fifth of each target.

    This trimmed mean replaces the median, which would disclose a single row's value.
    """
    order = np.argsort(shard.targets, axis=0)
    weights = np.ones(order.shape) if shard.weights is None else shard.weights[order]
    cumulative_weights, total_weight = np.cumsum(weights, axis=0), weights.sum(axis=0)
    low, high = 0.4 * total_weight, 0.6 * total_weight
    central_weights = np.clip(cumulative_weights, low, high) - np.clip(cumulative_weights - weights, low, high)
    return 5 * (central_weights * np.take_along_axis(shard.targets, order, axis=0)).sum(axis=0)


@dataclass(frozen=True, eq=False)
class TargetScale:
    """The affine map target = mean + spread * standardised target.

    Attributes:
        mean: Shape `(output_count,)`. It is 0 under a log link.
        spread: Shape `(output_count,)`, positive.
        uses_log_link: Whether a score is the logarithm of the prediction.
    """

    mean: Array
    spread: Array
    uses_log_link: bool = False

    @classmethod
    def fit_standard(cls, dataset: ShardedDataset, network: Network) -> "TargetScale":
        """Fit the weighted mean and standard deviation of the targets of `dataset`. Collective."""
        mean, variance = compute_mean_and_variance(
            dataset.get_targets(), network, [shard.weights for shard in dataset.shards]
        )
        std = np.sqrt(variance)
        return cls(mean, np.where(std > RELATIVE_SPREAD_TOLERANCE * np.abs(mean), std, 1.0))

    @classmethod
    def fit_log_link(cls, dataset: ShardedDataset, network: Network) -> "TargetScale":
        """Scale by the mean target of `dataset`, which a score of 0 then predicts under a log link. Collective."""
        mean = cls.fit_standard(dataset, network).mean
        return cls(np.zeros(len(mean)), np.where(mean > 0, mean, ZERO_TARGET_SCALE), uses_log_link=True)

    @classmethod
    def fit_robust(cls, dataset: ShardedDataset, network: Network) -> "TargetScale":
        """Fit an outlier-resistant scale from approximate per-site medians and MADs of `dataset`. Collective."""
        total_weight = compute_total_weight(dataset, network) or 1

        def compute_trimmed_mean(values: ShardedDataset) -> Array:
            local_sums = map(_compute_trimmed_sum, values.shards)
            return network.aggregator.allreduce_sum(Purpose.COLUMN_MOMENTS, local_sums) / total_weight

        center = compute_trimmed_mean(dataset)
        spread = MAD_TO_STD * compute_trimmed_mean(dataset.map_targets(lambda targets: np.abs(targets - center)))
        fallback_spread = cls.fit_standard(dataset, network).spread
        return cls(center, np.where(spread > RELATIVE_SPREAD_TOLERANCE * np.abs(center), spread, fallback_spread))

    @classmethod
    def create_identity(cls, output_count: int) -> "TargetScale":
        """Return the scale that leaves `output_count` targets unchanged."""
        return cls(np.zeros(output_count), np.ones(output_count))

    def standardize_targets(self, targets: Array) -> Array:
        """Return `targets`, with shape `(row_count, output_count)`, on the standardised scale."""
        return (targets - self.mean) / self.spread

    def unscale_coefficients(self, coefficients: Array, intercept: Array) -> tuple[Array, Array]:
        """Convert a linear model of the standardised targets to one of the targets in their original units.

        Args:
            coefficients: Shape `(feature_count, output_count)`.
            intercept: Shape `(output_count,)`.
        """
        if self.uses_log_link:
            return coefficients, intercept + np.log(self.spread)
        return coefficients * self.spread, intercept * self.spread + self.mean

    def compute_rmse(self, squared_errors: Array, total_weight: Any) -> Any:
        """Return the RMSE over all targets in their original units, with shape `(...)`.

        Args:
            squared_errors: Weighted sums of squared errors on the standardised scale, with shape `(..., output_count)`.
            total_weight: The weight of the rows in those sums, as a number or with shape `(...)`.
        """
        return np.sqrt((squared_errors * self.spread**2).mean(axis=-1) / np.where(total_weight, total_weight, 1))
