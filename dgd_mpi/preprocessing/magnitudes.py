"""Log-magnitude statistics of numeric columns, and detection of sites that use different units.

A change of units shifts the logarithms, so it is equally visible whether it enlarges or shrinks the values.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dgd_mpi.preprocessing.aggregation import ShardedColumn, SubjectCounter, sample_quasirandom_indices
from dgd_mpi.preprocessing.input_spec import MagnitudeStatistics
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.utils.arrays import Array
from dgd_mpi.utils.formatting import format_number

SAMPLE_ROWS_PER_SITE = 8192
MIN_UNIT_RATIO = 1.8  # the smallest ratio of two units that is reported
WITHIN_SITE_THRESHOLD_STD = 3  # standard deviations of the log magnitudes
BETWEEN_SITE_THRESHOLD_STD = 8  # standard deviations of the other sites' mean log magnitudes
VARIANCE_TOLERANCE = 1e-9
MAX_NOTES = 5


class _LocalMagnitudes:
    """A sample of the magnitudes of one site's nonzero values in one column."""

    def __init__(self, column: Array, site_index: int, subject_counter: SubjectCounter) -> None:
        nonzero_indices = np.flatnonzero((column > 0) | (column < 0))
        self.nonzero_count = len(nonzero_indices)
        self.row_indices = nonzero_indices[sample_quasirandom_indices(len(nonzero_indices), SAMPLE_ROWS_PER_SITE)]
        self.magnitudes, self.is_negative = np.abs(column[self.row_indices]), column[self.row_indices] < 0
        self.subject_count = subject_counter.count_subjects_capped(site_index, self.row_indices)
        self._policy = subject_counter.policy

    def estimate_sum(self, values: Array) -> float:
        """Estimate a sum over all of the site's nonzero rows from `values`, which has one entry per sampled row."""
        return self.nonzero_count * float(values.mean()) if self.nonzero_count else 0.0

    def compute_log_ratios(self, nonzero_rms: float) -> Array:
        return np.log(self.magnitudes) - math.log(nonzero_rms)

    def compute_log_sums(self, nonzero_rms: float) -> Array:
        """Return the subject count, row count, and the sum, sum of squares and between-site term of the log ratios."""
        log_ratios = self.compute_log_ratios(nonzero_rms)
        log_sum = self.estimate_sum(log_ratios)
        is_releasable = self._policy.meets_min_count(self.subject_count)
        between_term = self._policy.quantize_squared_sums(log_sum**2 / self.nonzero_count) if is_releasable else 0.0
        return np.array(
            [self.subject_count, self.nonzero_count, log_sum, self.estimate_sum(log_ratios**2), between_term]
        )

    def detect_unit_mismatch(
        self, nonzero_rms: float, network_sums: Array, subject_counter: SubjectCounter
    ) -> tuple[float, float]:
        """Return the geometric mean magnitudes of this site and of the others if only this one deviates, else zeros.

        `network_sums` is the sum of `compute_log_sums` over all agents.
        """
        other_subject_count, other_row_count, *other_sums = network_sums - self.compute_log_sums(nonzero_rms)
        if not subject_counter.meets_min_count(self.subject_count) or not subject_counter.meets_min_count(
            other_subject_count
        ):
            return 0.0, 0.0
        other_mean, mean_square, mean_squared_site_mean = (total / other_row_count for total in other_sums)
        other_variance, between_variance = mean_square - other_mean**2, mean_squared_site_mean - other_mean**2
        log_ratios = self.compute_log_ratios(nonzero_rms)
        if min(log_ratios.var(), other_variance - between_variance) < VARIANCE_TOLERANCE:
            return 0.0, 0.0  # constant within sites: the column is a site attribute, such as its altitude
        squared_thresholds = (
            WITHIN_SITE_THRESHOLD_STD**2 * max(log_ratios.var(), other_variance),
            BETWEEN_SITE_THRESHOLD_STD**2 * between_variance,
            math.log(MIN_UNIT_RATIO) ** 2,
        )
        if (log_ratios.mean() - other_mean) ** 2 <= max(squared_thresholds):
            return 0.0, 0.0
        local_magnitude, other_magnitude = (
            float(f"{nonzero_rms * math.exp(mean):.2g}") for mean in (log_ratios.mean(), other_mean)
        )
        return local_magnitude, other_magnitude


@dataclass(frozen=True)
class MagnitudeComparison:
    """The magnitude statistics by column name, and notes on sites that seem to use different units."""

    magnitudes: dict[str, MagnitudeStatistics]
    notes: list[str]


def _format_unit_mismatch_note(column_name: str, mismatches: Array, site_names: Sequence[str]) -> str:
    """Return the note for `mismatches`, the results of `detect_unit_mismatch` with shape `(agent_count, 2)`."""
    agent_indices = np.flatnonzero(mismatches[:, 0]).tolist()
    clauses = [f"about {format_number(mismatches[index, 0], 2)} at {site_names[index]}" for index in agent_indices]
    if len(agent_indices) == 1:
        clauses.append(f"about {format_number(mismatches[agent_indices[0], 1], 2)} elsewhere")
    return f"{column_name!r} may be in other units at one site: its values are {', but '.join(clauses)}."


def compare_magnitudes(
    columns: Mapping[str, ShardedColumn],
    nonzero_rms: Sequence[float],
    site_names: Sequence[str] | None,
    subject_counter: SubjectCounter,
) -> MagnitudeComparison:
    """Compute the magnitude statistics of each column, and compare its units between sites. Collective.

    Args:
        columns: Only columns whose nonzero values meet the minimum cell size, by name.
        nonzero_rms: The root mean square of each column's nonzero values, in the order of `columns`.
        site_names: The names of all agents, or None to skip the comparison.
        subject_counter: Sums over the network, and applies the minimum cell size.
    """
    if not columns:
        return MagnitudeComparison({}, [])
    column_indices = range(len(columns))
    samples = [
        [_LocalMagnitudes(column[site_index], site_index, subject_counter) for column in columns.values()]
        for site_index in subject_counter.site_indices
    ]

    def compute_counts_and_log_sums(site_index: int, column_index: int) -> list[float]:
        sample = samples[site_index][column_index]
        is_above_rms = sample.compute_log_ratios(nonzero_rms[column_index]) > 0
        masks = ~is_above_rms, is_above_rms, sample.is_negative, ~sample.is_negative
        subject_counts = [subject_counter.count_subjects_capped(site_index, sample.row_indices[mask]) for mask in masks]
        return [*subject_counts, *sample.compute_log_sums(nonzero_rms[column_index])]

    totals = subject_counter.allreduce_sum(
        Purpose.COLUMN_MOMENTS,
        lambda site_index: [compute_counts_and_log_sums(site_index, index) for index in column_indices],
    )
    is_two_sided, log_sums = subject_counter.meets_min_count(totals[:, :2]).all(axis=1), totals[:, 4:]
    signs = (subject_counter.meets_min_count(totals[:, 2:4]) @ [-1, 1]).tolist()
    local_mismatches = [
        [
            sample.detect_unit_mismatch(nonzero_rms[index], log_sums[index], subject_counter) if site_names else (0, 0)
            for index, sample in enumerate(site_samples)
        ]
        for site_samples in samples
    ]

    def compute_one_sided_sums(site_index: int, column_index: int) -> list[float]:
        sample = samples[site_index][column_index]
        log_ratios = sample.compute_log_ratios(nonzero_rms[column_index])
        # If either side of the RMS is below the minimum cell size, both sides use all rows.
        masks = (
            (log_ratios <= 0, log_ratios > 0) if is_two_sided[column_index] else (np.ones(len(log_ratios), bool),) * 2
        )
        return [
            *map(sample.estimate_sum, masks),
            *(sample.estimate_sum(mask * log_ratios**2) for mask in masks),
            local_mismatches[site_index][column_index][0] > 0,
        ]

    one_sided_sums = subject_counter.allreduce_sum(
        Purpose.COLUMN_MOMENTS,
        lambda site_index: [compute_one_sided_sums(site_index, index) for index in column_indices],
    )
    lower_log_rms, upper_log_rms = np.sqrt(one_sided_sums[:, 2:4] / one_sided_sums[:, :2]).T.tolist()
    magnitudes = dict(
        zip(columns, map(MagnitudeStatistics, nonzero_rms, lower_log_rms, upper_log_rms, signs), strict=True)
    )
    mismatched_indices = np.flatnonzero(one_sided_sums[:, 4])[:MAX_NOTES].tolist()
    if not mismatched_indices or not site_names:
        return MagnitudeComparison(magnitudes, [])
    network = subject_counter.network

    def pad_local_mismatches(site_index: int) -> Array:
        padded = np.zeros((len(mismatched_indices), network.size, 2))
        padded[:, network.agents[site_index]] = [local_mismatches[site_index][index] for index in mismatched_indices]
        return padded

    mismatches = subject_counter.allreduce_sum(Purpose.COLUMN_MOMENTS, pad_local_mismatches)
    notes = [
        _format_unit_mismatch_note(list(columns)[index], column_mismatches, site_names)
        for index, column_mismatches in zip(mismatched_indices, mismatches, strict=True)
    ]
    return MagnitudeComparison(magnitudes, notes)
