"""Distributed two-pass computation of the winsorized means and standard deviations of columns."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from dgd_mpi.data.moments import compute_weighted_sum
from dgd_mpi.preprocessing.aggregation import ShardedColumn, SubjectCounter
from dgd_mpi.preprocessing.variation import ColumnKey
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.utils.arrays import Array

CLIP_RANGE_MULTIPLE = 10  # the margin around the central 99% of a site's values, in widths of that range


@dataclass(frozen=True)
class ColumnMoments:
    """The weighted moments of a column's non-missing values over all agents.

    Attributes:
        value_count: The number of non-missing values.
        total_weight: Their total weight.
        nonzero_weight: The total weight of those that are not zero.
    """

    value_count: int
    mean: float
    std: float
    total_weight: float
    nonzero_weight: float

    @property
    def nonzero_rms(self) -> float:
        """The root mean square of the nonzero values."""
        return math.hypot(self.mean, self.std) * math.sqrt(self.total_weight / self.nonzero_weight)


def winsorize_column(column: Array) -> Array:
    """Return the non-missing values of `column`, with extreme outliers clipped.

    A single value such as 999999 would otherwise inflate the standard deviation and compress all other values.
    """
    is_missing = np.isnan(column)
    values = column[~is_missing] if is_missing.any() else column
    sample = np.sort(values[:: max(1, len(values) // 4000)])
    if len(sample) < 20:
        return values
    tail_count = max(1, len(sample) // 200)
    low, high = sample[tail_count], sample[-1 - tail_count]
    if low < high:
        margin = CLIP_RANGE_MULTIPLE * (high - low)
        return np.clip(values, low - margin, high + margin)
    return values


def compute_column_moments(
    columns: Mapping[ColumnKey, ShardedColumn], subject_counter: SubjectCounter, weights: ShardedColumn | None = None
) -> dict[ColumnKey, ColumnMoments]:
    """Return the moments of each column. Collective.

    The second pass is centred on the mean of the first, so that a large offset costs no accuracy, and is scaled by a
    power of two near the values' magnitude, so that no square underflows.

    Args:
        columns: Only columns with `VariationFlags.has_variation`; the moments of others would disclose a few subjects.
        subject_counter: Sums over the network.
        weights: The row weights at each local agent, each of shape `(row_count,)`, or None for equal weights.
    """
    if not columns:
        return {}

    def select_values_and_weights(column: ShardedColumn, site_index: int) -> tuple[Array, Array | None]:
        values = column[site_index]
        return winsorize_column(values), None if weights is None else weights[site_index][~np.isnan(values)]

    def compute_raw_sums(column: ShardedColumn, site_index: int) -> list[Any]:
        values, value_weights = select_values_and_weights(column, site_index)
        absolute_sum = compute_weighted_sum(np.abs(values), value_weights)
        return [
            len(values),
            len(values) if value_weights is None else value_weights.sum(),
            compute_weighted_sum(values != 0, value_weights),
            compute_weighted_sum(values, value_weights),
            # Rounded up to a power of two: with the sum, the exact value would disclose a few negative values.
            absolute_sum and 2.0 ** math.frexp(absolute_sum)[1],
        ]

    value_counts, total_weights, nonzero_weights, sums, absolute_sums = subject_counter.allreduce_sum(
        Purpose.COLUMN_MOMENTS, lambda site_index: [compute_raw_sums(column, site_index) for column in columns.values()]
    ).T
    centers, scales = sums / total_weights, np.ldexp(1.0, np.frexp(absolute_sums / total_weights)[1])

    def compute_centered_sums(column: ShardedColumn, site_index: int, center: float, scale: float) -> list[Any]:
        values, value_weights = select_values_and_weights(column, site_index)
        deviations = values - center
        deviations /= scale
        return [
            compute_weighted_sum(deviations, value_weights),
            compute_weighted_sum(np.square(deviations, out=deviations), value_weights),
        ]

    centered_sums = subject_counter.allreduce_sum(
        Purpose.COLUMN_MOMENTS,
        lambda site_index: [
            compute_centered_sums(column, site_index, center, scale)
            for column, center, scale in zip(columns.values(), centers, scales, strict=True)
        ],
    )
    mean_deviations, mean_squares = centered_sums.T / total_weights
    means = centers + scales * mean_deviations
    stds = scales * np.sqrt(np.maximum(mean_squares - mean_deviations**2, 0))
    moments = map(
        ColumnMoments,
        map(round, value_counts),
        means.tolist(),
        stds.tolist(),
        total_weights.tolist(),
        nonzero_weights.tolist(),
    )
    return dict(zip(columns, moments, strict=True))
