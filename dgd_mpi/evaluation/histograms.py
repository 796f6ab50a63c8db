"""Securely aggregated histograms, and quantile bins that meet the minimum cell size.

Values are first counted in fine bins on an asinh scale. Adjacent fine bins are then merged into quantile bins.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from dgd_mpi.data.moments import compute_mean_and_variance
from dgd_mpi.network.base import Network
from dgd_mpi.privacy.policy import PrivacyPolicy
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.utils.arrays import Array

FIXED_POINT_RESOLUTION = 2.0**-30  # an int64 then holds counts of up to 8 billion rows
FINE_BIN_COUNT = 512
ASINH_CLIP_BOUND = 6.0  # the fine bins span sinh(6), about 200 standard deviations, on each side of the mean


def allreduce_counts(local_counts: Iterable[Array], network: Network) -> Array:
    """Return the sum of the agents' fractional `local_counts`, using fixed point and one round trip. Collective."""
    fixed_point_counts = (np.rint(counts / FIXED_POINT_RESOLUTION).astype(np.int64) for counts in local_counts)
    return network.aggregator.allreduce_integer_sum(Purpose.ERRORS, fixed_point_counts) * FIXED_POINT_RESOLUTION


def sum_by_bin(bin_indices: Array, values: Array, bin_count: int) -> Array:
    """Return the sum of `values` in each bin of each column, with shape (column_count, bin_count).

    Args:
        bin_indices: Each row's bin in each column, or -1 for none. Shape (row_count, column_count).
        values: Shape (row_count,) or (row_count, column_count).
        bin_count: The number of bins in a column.
    """
    value_columns = values.T if values.ndim == 2 else [values] * bin_indices.shape[1]
    return np.array(
        [
            np.bincount(indices + 1, column, bin_count + 1)[1:]
            for indices, column in zip(bin_indices.T, value_columns, strict=True)
        ]
    )


def assign_asinh_bins(z_scores: Array, bin_count: int = FINE_BIN_COUNT) -> Array:
    """Return the index of each of `z_scores` among `bin_count` bins that are narrowest around 0. NaN gets -1."""
    positions = np.clip((np.arcsinh(z_scores) / ASINH_CLIP_BOUND + 1) * (bin_count / 2), 0, bin_count - 1)
    return np.nan_to_num(positions, nan=-1).astype(int)


def _standardize_columns(local_values: Sequence[Array], network: Network) -> list[Array]:
    """Return each local agent's z-scores under the global mean and variance of each column. NaN is preserved."""
    local_sums = ((np.isfinite(values).sum(axis=0), np.nansum(values, axis=0)) for values in local_values)
    row_counts, sums = network.aggregator.allreduce_sum_many(Purpose.COLUMN_MOMENTS, local_sums)
    deviations = [values - sums / np.maximum(row_counts, 1) for values in local_values]
    local_squares = (np.nansum(np.square(values), axis=0) for values in deviations)
    squared_sums = network.aggregator.allreduce_sum(Purpose.COLUMN_MOMENTS, local_squares)
    scales = np.where(squared_sums > 0, np.sqrt(squared_sums / np.maximum(row_counts, 1)), 1)
    return [values / scales for values in deviations]


def merge_adjacent_bins(subject_counts: Array, min_subject_count: float, policy: PrivacyPolicy) -> Array:
    """Merge bins greedily from the highest down, and return the index of the merged bin that contains each.

    A remainder at the low end joins the lowest merged bin. If all bins together are too small, every index is -1.

    Args:
        subject_counts: The number of subjects in each bin, shape (bin_count,).
        min_subject_count: The number of subjects at which a merged bin is complete.
        policy: Its minimum count applies too.
    """
    indices_from_top = np.empty(len(subject_counts), int)
    merged_bin_count, pending_subject_count = 0, 0.0
    for bin_index in reversed(range(len(subject_counts))):
        indices_from_top[bin_index] = merged_bin_count
        pending_subject_count += subject_counts[bin_index]
        if policy.meets_min_bin_count(pending_subject_count, min_subject_count):
            merged_bin_count += 1
            pending_subject_count = 0.0
    if not merged_bin_count:
        return np.full(len(subject_counts), -1)
    return merged_bin_count - 1 - np.minimum(indices_from_top, merged_bin_count - 1)


def assign_quantile_bins(
    local_values: Sequence[Array], subject_fractions: Sequence[Array], max_bin_count: int, network: Network
) -> list[Array]:
    """Assign rows to quantile bins of each column that meet the minimum cell size. Collective.

    Only subject counts are aggregated by fine bin. Callers aggregate everything else by quantile bin.

    Args:
        local_values: For each local agent, shape (row_count, column_count), with NaN for a missing value.
        subject_fractions: For each local agent, the fraction of a subject that each row counts as.
        max_bin_count: The largest number of quantile bins in a column.
        network: The agents to aggregate over.

    Returns:
        For each local agent, bin indices in the shape of its values, with -1 for none.
    """
    fine_bin_indices = list(map(assign_asinh_bins, _standardize_columns(local_values, network)))
    local_counts = (
        sum_by_bin(indices, fractions, FINE_BIN_COUNT)
        for indices, fractions in zip(fine_bin_indices, subject_fractions, strict=True)
    )
    merged_indices = [
        merge_adjacent_bins(counts, counts.sum() / (max_bin_count + 0.5), network.aggregator.policy)
        for counts in allreduce_counts(local_counts, network)
    ]
    # The appended entry maps the fine bin -1 to the quantile bin -1.
    lookup_table = np.minimum([np.append(indices, -1) for indices in merged_indices], max_bin_count - 1)
    return [lookup_table[np.arange(len(lookup_table)), indices] for indices in fine_bin_indices]


def compute_quantile_edges(
    local_values: Sequence[Array],
    subject_fractions: Sequence[Array],
    max_bin_count: int,
    min_subject_count: float,
    network: Network,
) -> Array:
    """Return the interior edges of quantile bins of one column. No edge is the value of a row. Collective.

    Args:
        local_values: For each local agent, shape (row_count,).
        subject_fractions: For each local agent, the fraction of a subject that each row counts as.
        max_bin_count: The largest number of bins.
        min_subject_count: The smallest number of subjects in a bin.
        network: The agents to aggregate over.
    """
    mean, variance = compute_mean_and_variance(local_values, network)
    z_score_edges = np.sinh(np.linspace(-ASINH_CLIP_BOUND, ASINH_CLIP_BOUND, FINE_BIN_COUNT + 1)[1:-1])
    fine_edges = mean + np.sqrt(variance) * z_score_edges
    local_counts = (
        np.bincount(np.searchsorted(fine_edges, values), fractions, FINE_BIN_COUNT)
        for values, fractions in zip(local_values, subject_fractions, strict=True)
    )
    subject_counts = allreduce_counts(local_counts, network)
    required_count = max(min_subject_count, subject_counts.sum() / (max_bin_count + 0.5))
    merged_indices = merge_adjacent_bins(subject_counts, required_count, network.aggregator.policy)
    return fine_edges[np.diff(merged_indices) > 0]
