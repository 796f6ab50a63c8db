"""Feature specs: which transformed columns enter the kernel and the linear trend, and how transforms are proposed."""

from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from dgd_mpi.data.moments import compute_mean_and_variance
from dgd_mpi.data.shards import ShardedDataset
from dgd_mpi.features.input_transforms import ColumnTransform
from dgd_mpi.models.kernel.search.config import AsinhConfig, TimeConfig
from dgd_mpi.network.base import Network
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.utils.arrays import Array


@dataclass(frozen=True, eq=False)
class FeatureSpec:
    """A transform of the input columns, and the use of each transformed column.

    Attributes:
        column_transform: Maps input columns to transformed columns. An input column may occur several times.
        kernel_mask: Whether a column enters the kernel, with shape `(transformed_column_count,)`.
        trend_mask: Whether a column enters the linear trend, with the same shape.
    """

    column_transform: ColumnTransform
    kernel_mask: Array
    trend_mask: Array

    @classmethod
    def create_identity(cls, column_count: int) -> "FeatureSpec":
        """Return the spec in which all `column_count` columns enter both the kernel and the trend unchanged."""
        return cls(
            ColumnTransform.from_column_indices(np.arange(column_count)),
            np.ones(column_count, bool),
            np.ones(column_count, bool),
        )

    def drop_columns(self, column_indices: Array, from_kernel: bool = True, from_trend: bool = True) -> "FeatureSpec":
        """Return a copy without the input columns `column_indices` in the kernel, in the trend, or in both."""
        is_dropped = np.isin(self.column_transform.column_indices, column_indices)
        kernel_mask = self.kernel_mask & ~(is_dropped & from_kernel)
        trend_mask = self.trend_mask & ~(is_dropped & from_trend)
        used_indices = np.flatnonzero(kernel_mask | trend_mask)
        return FeatureSpec(self.column_transform[used_indices], kernel_mask[used_indices], trend_mask[used_indices])

    def append_columns(self, column_transform: ColumnTransform, to_kernel: bool, to_trend: bool) -> "FeatureSpec":
        """Return a copy with the outputs of `column_transform` added to the kernel, to the trend, or to both."""
        added_count = len(column_transform.column_indices)
        return FeatureSpec(
            self.column_transform + column_transform,
            np.append(self.kernel_mask, [to_kernel] * added_count).astype(bool),
            np.append(self.trend_mask, [to_trend] * added_count).astype(bool),
        )

    def add_asinh_columns(self, asinh_transform: ColumnTransform) -> "FeatureSpec":
        """Return a copy in which the outputs of `asinh_transform` replace their input columns in the kernel.

        The trend gets both forms of each column, so that it can still represent a linear function of the inputs.
        """
        is_in_kernel = np.isin(asinh_transform.column_indices, self.column_transform.column_indices[self.kernel_mask])
        asinh_transform = asinh_transform[np.flatnonzero(is_in_kernel)]
        remaining_spec = self.drop_columns(asinh_transform.column_indices, from_trend=False)
        return remaining_spec.append_columns(asinh_transform, to_kernel=True, to_trend=True)


class TimeExtrapolation(Enum):
    """How a model extrapolates a time-correlated column beyond its training range."""

    LOCAL_LEVEL = auto()  # an additive level that follows a random walk, and then stays at its last value
    CONSTANT = auto()  # the column is capped at its last value, and interacts with the other columns in the kernel
    LINEAR = auto()  # an additive linear trend
    CONSTANT_AND_LINEAR = auto()  # capped in the kernel, and uncapped in the trend

    def add_time_columns(
        self, feature_spec: FeatureSpec, time_column_indices: Array, upper_bounds: Array, config: TimeConfig
    ) -> FeatureSpec:
        """Return `feature_spec` with the columns that implement this extrapolation appended.

        Args:
            feature_spec: A spec that has none of the time columns.
            time_column_indices: The time-correlated input columns. The local level uses only the first.
            upper_bounds: The end of each input column's training range, with shape `(column_count,)`.
            config: The size of the local level's hinge basis.
        """
        if self is TimeExtrapolation.LOCAL_LEVEL:
            # Ridge regression on adjacent clipped hinge functions is a random-walk prior on their sum.
            knots = np.linspace(-1, 1, config.level_hinge_count + 1) * upper_bounds[time_column_indices[0]]
            hinges = replace(
                ColumnTransform.from_column_indices(np.full(config.level_hinge_count, time_column_indices[0])),
                lower_bounds=knots[:-1],
                upper_bounds=knots[1:],
                standardization=np.array([knots[:-1], np.diff(knots) / config.level_hinge_height]),
            )
            return feature_spec.append_columns(hinges, to_kernel=False, to_trend=True)
        time_columns = ColumnTransform.from_column_indices(time_column_indices)
        if self in (TimeExtrapolation.CONSTANT, TimeExtrapolation.CONSTANT_AND_LINEAR):
            capped_columns = replace(time_columns, upper_bounds=upper_bounds[time_column_indices])
            feature_spec = feature_spec.append_columns(
                capped_columns, to_kernel=True, to_trend=self is TimeExtrapolation.CONSTANT
            )
        if self in (TimeExtrapolation.LINEAR, TimeExtrapolation.CONSTANT_AND_LINEAR):
            feature_spec = feature_spec.append_columns(time_columns, to_kernel=False, to_trend=True)
        return feature_spec


def estimate_upper_bounds(dataset: ShardedDataset, network: Network) -> Array:
    """Return each column's upper bound if it were uniform, as times are, with shape `(column_count,)`. Collective.

    Only the means and variances of `dataset` are aggregated, so no agent sends a maximum.
    """
    mean, variance = compute_mean_and_variance(dataset.get_dense_inputs(), network)
    return mean + np.sqrt(3 * variance)


def find_time_correlated_columns(dataset: ShardedDataset, network: Network, config: TimeConfig) -> Array:
    """Return the indices of the columns of `dataset` that increase with time, most correlated first. Collective."""
    inputs_with_times = [
        np.column_stack([shard.inputs[:], shard.times])[np.isfinite(shard.times)]
        for shard in dataset.shards
        if shard.times is not None
    ]
    if not inputs_with_times:
        return np.empty(0, int)
    mean, variance = compute_mean_and_variance(inputs_with_times, network)
    cross_products = network.aggregator.allreduce_sum(
        Purpose.COLUMN_MOMENTS, ((values[:, -1] - mean[-1]) @ (values - mean) for values in inputs_with_times)
    )
    correlation = cross_products / dataset.row_count / np.sqrt(variance * variance[-1] + 1e-300)
    order = np.argsort(-correlation[:-1], kind="stable")
    return order[correlation[order] > config.min_correlation]


def fit_asinh_transforms(
    dataset: ShardedDataset, zero_row: Array, network: Network, config: AsinhConfig
) -> ColumnTransform:
    """Fit to each long-tailed column the asinh transform that makes it most nearly normal (Johnson, 1949). Collective.

    A transform is centred on the column's original zero or on its mean. Zeros and missing values are left out of the
    likelihood, because a repeated value makes it grow without limit as the width shrinks.

    Args:
        dataset: A dense sample with standardised columns.
        zero_row: The encoding of a row of zeros and missing values, with shape `(column_count,)`.
        network: The agents that hold `dataset`.
        config: The candidate widths, and the gain in likelihood that a transform must reach.

    Returns:
        A transform with one standardised output for each long-tailed column, and none for the other columns.
    """
    width_grid = 10.0 ** np.array(config.log10_widths, float)
    centers = np.repeat([zero_row, np.zeros(len(zero_row))], len(width_grid), axis=0)
    widths = np.tile(width_grid, 2)[:, None]

    def compute_local_sums(inputs: Array) -> tuple[Array, ...]:
        is_included = (inputs != zero_row) & (inputs != 0)
        sums_by_candidate = []
        for center, width in zip(centers, widths, strict=True):
            scaled = ((inputs - center) / width).astype(np.float32)
            transformed, log_jacobian = np.arcsinh(scaled), -np.log(width * np.hypot(1, scaled))
            terms = (
                transformed,
                np.square(transformed),
                transformed * is_included,
                np.square(transformed) * is_included,
                log_jacobian * is_included,
            )
            sums_by_candidate.append([term.sum(axis=0, dtype=float) for term in terms])
        included = inputs * is_included
        return (
            np.array(sums_by_candidate),
            is_included.sum(axis=0),
            included.sum(axis=0),
            np.square(included).sum(axis=0),
        )

    candidate_sums, value_counts, raw_sums, raw_squares = network.aggregator.allreduce_sum_many(
        Purpose.COLUMN_MOMENTS, map(compute_local_sums, dataset.get_dense_inputs()), has_common_scale=True
    )
    # Each has shape (candidate_count, column_count).
    all_sums, all_squares, included_sums, included_squares, log_jacobians = candidate_sums.swapaxes(0, 1)
    value_counts = np.maximum(value_counts, 1)
    raw_variance = raw_squares / value_counts - np.square(raw_sums / value_counts)
    transformed_variance = included_squares / value_counts - np.square(included_sums / value_counts)
    has_variance = (raw_variance > 1e-9 * raw_squares / value_counts) & (transformed_variance > 0)
    variance_ratio = np.where(has_variance, raw_variance, 1) / np.where(has_variance, transformed_variance, 1)
    gains = np.where(has_variance, log_jacobians / value_counts + np.log(variance_ratio) / 2, 0)

    column_indices = np.flatnonzero(gains.max(axis=0) > config.min_log_likelihood_gain)
    best_indices = gains.argmax(axis=0)[column_indices]
    mean = all_sums[best_indices, column_indices] / dataset.row_count
    mean_square = all_squares[best_indices, column_indices] / dataset.row_count
    return replace(
        ColumnTransform.from_column_indices(column_indices),
        asinh_parameters=np.array([centers[best_indices, column_indices], widths[best_indices, 0]]),
        standardization=np.array([mean, np.sqrt(np.maximum(mean_square - mean**2, 1e-12))]),
    )
