"""Approximate quantile bin edges, from a histogram of subject counts that is refined adaptively.

The edges are points of a fixed grid on the asinh scale, or midpoints between two of them, so none is a subject's value.
"""

from collections.abc import Sequence

import numpy as np

from dgd_mpi.data.subjects import Subjects
from dgd_mpi.models.boosting.config import BinningConfig
from dgd_mpi.models.boosting.subject_counts import quantize_interval_counts, reduce_subject_counts
from dgd_mpi.models.boosting.trees import MAX_EDGE_COUNT
from dgd_mpi.network.base import Network
from dgd_mpi.utils.arrays import Array


def _subdivide_intervals(bounds: Array, subject_counts: Array, min_subject_count: int, config: BinningConfig) -> Array:
    """Return `bounds` with each interval that holds many subjects divided into equal parts."""
    threshold = max(2 * min_subject_count, config.max_interval_fraction * subject_counts.sum())
    large_intervals = np.flatnonzero(subject_counts >= threshold)
    widths = np.diff(bounds)[large_intervals, None]
    offsets = widths * np.arange(1, config.subinterval_count) / config.subinterval_count
    return np.sort(np.concatenate([bounds, (bounds[large_intervals, None] + offsets).ravel()]))


def _merge_intervals(bounds: Array, subject_counts: Array, min_subject_count: int, config: BinningConfig) -> Array:
    """Return at most `MAX_EDGE_COUNT` edges that leave at least `min_subject_count` subjects in every bin.

    Where empty intervals separate two bins, the edge is the midpoint of the gap.
    """
    occupied_intervals = np.flatnonzero(subject_counts)
    cumulative_counts = np.cumsum(subject_counts[occupied_intervals])
    candidate_edges = (bounds[occupied_intervals[:-1] + 1] + bounds[occupied_intervals[1:]]) / 2
    min_bin_size = float(min_subject_count)
    while True:
        next_bin_ends = np.searchsorted(cumulative_counts, cumulative_counts + min_bin_size).tolist()
        bin_ends = [int(np.searchsorted(cumulative_counts, min_bin_size))]
        while bin_ends[-1] < len(occupied_intervals):
            bin_ends.append(next_bin_ends[bin_ends[-1]])
        if len(bin_ends) - 2 <= MAX_EDGE_COUNT:  # the last full bin also takes the remaining subjects
            return candidate_edges[bin_ends[:-2]]
        min_bin_size *= max(config.min_bin_size_growth, len(bin_ends) / MAX_EDGE_COUNT)


class _SortedColumns:
    """One agent's columns on the asinh scale, sorted so that the subjects in an interval are counted by bisection."""

    def __init__(self, values: Array, subjects: Subjects, asinh_range: tuple[float, float]) -> None:
        columns = np.clip(np.arcsinh(values.T), *asinh_range)
        order = np.argsort(columns, axis=1)
        self._columns = np.take_along_axis(columns, order, axis=1)
        self._cumulative_counts = np.pad(np.cumsum(subjects.compute_row_fractions()[order], axis=1), ((0, 0), (1, 0)))

    def count_subjects(self, column_bounds: Sequence[Array]) -> Array:
        """Return the subject counts between consecutive bounds, concatenated over the columns."""
        counts = []
        for column, cumulative, bounds in zip(self._columns, self._cumulative_counts, column_bounds, strict=True):
            indices = np.searchsorted(column, bounds)
            indices[-1] = len(column)  # the last interval includes its upper bound
            counts.append(np.diff(cumulative[indices]))
        return np.concatenate(counts)


def estimate_bin_edges(
    local_values: Sequence[Array], local_subjects: Sequence[Subjects], network: Network, config: BinningConfig
) -> list[Array]:
    """Return up to `MAX_EDGE_COUNT` ascending edges per column, which give bins of about equal size. Collective.

    Args:
        local_values: Each local agent's standardised values, shape (row_count, column_count).
        local_subjects: The subjects of those rows.
        network: The agents. Every bin meets the minimum count of their privacy policy.
        config: The grid and its refinement.
    """
    local_columns = [
        _SortedColumns(values, subjects, config.asinh_range)
        for values, subjects in zip(local_values, local_subjects, strict=True)
    ]
    column_bounds = [np.linspace(*config.asinh_range, 2 * config.subinterval_count + 1)] * local_values[0].shape[1]
    min_subject_count = network.aggregator.policy.min_subject_count
    for remaining_pass_count in reversed(range(config.refinement_pass_count)):
        local_counts = [quantize_interval_counts(columns.count_subjects(column_bounds)) for columns in local_columns]
        summed_counts = reduce_subject_counts(local_counts, network)
        new_bounds = None
        if summed_counts is not None:
            column_counts = np.split(summed_counts, np.cumsum([len(bounds) - 1 for bounds in column_bounds[:-1]]))
            update_bounds = _subdivide_intervals if remaining_pass_count else _merge_intervals
            new_bounds = [
                update_bounds(bounds, counts, min_subject_count, config)
                for bounds, counts in zip(column_bounds, column_counts, strict=True)
            ]
        column_bounds = network.broadcast(new_bounds)
    return [np.sinh(edges) for edges in column_bounds]
