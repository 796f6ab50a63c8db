"""Disclosure checks on numeric columns: whether enough subjects contribute for sums of the values to be released.

A mean discloses a few subjects if only they have a value, and also if only they differ from all others.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from itertools import repeat
from typing import TypeVar

import numpy as np

from dgd_mpi.data.subjects import Subjects
from dgd_mpi.io.number_format import format_numeric_category
from dgd_mpi.preprocessing.aggregation import (
    INITIAL_SAMPLE_ROWS,
    ShardedColumn,
    SubjectCounter,
    hash_strings,
    sample_quasirandom_indices,
)
from dgd_mpi.privacy.policy import PrivacyPolicy
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.utils.arrays import Array

BITS_PER_LEVEL = 4
MAX_PREFIX_BITS = 20  # values whose hashes share this many bits count as equal, which errs towards dropping the column

ColumnKey = TypeVar("ColumnKey", bound=Hashable)


@dataclass(frozen=True)
class VariationFlags:
    """Which groups of subjects in a column meet the minimum cell size.

    Attributes:
        has_values: Those with a value.
        has_missing: Those with a missing value.
        has_nonzero: Those with a nonzero value.
        has_variation: Those with a value other than the mode.
    """

    has_values: bool
    has_missing: bool
    has_nonzero: bool
    has_variation: bool


@dataclass(frozen=True, eq=False)
class _ValueCounts:
    """The number of subjects in a sample of one site's rows, and how many have each of `values` in all their rows."""

    subject_count: float
    values: Array
    subject_counts: Array

    @classmethod
    def from_rows(cls, row_indices: Array, column: Array, subjects: Subjects) -> "_ValueCounts":
        row_indices = row_indices[np.lexsort((column[row_indices], subjects.ids[row_indices]))]
        is_first_of_subject = np.diff(subjects.ids[row_indices], prepend=-1) != 0
        min_rows, max_rows = row_indices[is_first_of_subject], row_indices[np.roll(is_first_of_subject, -1)]
        constant_rows = min_rows[column[min_rows] == column[max_rows]]  # one for each subject with a single value
        values, value_indices = np.unique(column[constant_rows], return_inverse=True)
        return cls(
            float(subjects.agent_fractions[min_rows].sum()),
            values,
            np.bincount(value_indices, subjects.agent_fractions[constant_rows], len(values)),
        )

    @classmethod
    def from_column(cls, column: Array, subjects: Subjects, policy: PrivacyPolicy) -> "_ValueCounts":
        """Count in growing samples until the result is decided. Omitting rows can only understate the variation."""
        sample_indices = sample_quasirandom_indices(len(column), INITIAL_SAMPLE_ROWS)
        sample_indices = sample_indices[~np.isnan(column[sample_indices])]
        counts = cls.from_rows(sample_indices, column, subjects)
        if policy.meets_min_count(counts.non_modal_count) or len(column) <= INITIAL_SAMPLE_ROWS:
            return counts
        median = np.sort(column[sample_indices])[len(sample_indices) // 2] if len(sample_indices) else np.nan
        is_median = column == median
        median_rows, other_rows = np.flatnonzero(is_median), np.flatnonzero(~is_median & ~np.isnan(column))
        sample_size = INITIAL_SAMPLE_ROWS
        while True:
            sample_indices = np.concatenate(
                [rows[sample_quasirandom_indices(len(rows), sample_size)] for rows in (median_rows, other_rows)]
            )
            counts = cls.from_rows(sample_indices, column, subjects)
            is_count_saturated = policy.meets_min_count(counts.subject_count, multiple=2, tolerance=0.0)
            is_decided = len(other_rows) <= sample_size and (len(median_rows) <= sample_size or is_count_saturated)
            if is_decided or policy.meets_min_count(counts.non_modal_count):
                return counts
            sample_size *= 16

    @property
    def non_modal_count(self) -> float:
        """The subjects that differ from the local mode: a lower bound on those that differ from any one value."""
        return self.subject_count - float(self.subject_counts.max(initial=0))

    def count_outside_child_prefixes(self, prefix: int, prefix_bit_count: int, policy: PrivacyPolicy) -> Array:
        """Return, for each child of the hash `prefix`, the capped count of subjects with a value outside that child."""
        hashes = hash_strings(map(format_numeric_category, self.values.tolist()))
        child_prefixes = (hashes >> (64 - prefix_bit_count - BITS_PER_LEVEL)).astype(np.int64)
        has_prefix = child_prefixes >> BITS_PER_LEVEL == prefix
        child_count = 1 << BITS_PER_LEVEL
        inside_counts = np.bincount(
            child_prefixes[has_prefix] % child_count, self.subject_counts[has_prefix], child_count
        )
        return policy.clip_counts(self.subject_count - inside_counts)


def _find_near_constant_columns(
    local_counts: Mapping[ColumnKey, list[_ValueCounts]],
    non_missing_counts: Mapping[ColumnKey, float],
    subject_counter: SubjectCounter,
) -> set[ColumnKey]:
    """Return the columns in which too few subjects differ from the global mode. Collective.

    The hash prefix of each column's mode is extended while the subjects outside it are below the minimum count.
    """
    prefixes = dict.fromkeys(local_counts, 0)

    def aggregate_outside_counts(prefix_bit_count: int) -> Array:
        return subject_counter.allreduce_sum(
            Purpose.COUNTS,
            lambda site_index: [
                local_counts[key][site_index].count_outside_child_prefixes(
                    prefix, prefix_bit_count, subject_counter.policy
                )
                for key, prefix in prefixes.items()
            ],
        )

    for prefix_bit_count in range(0, MAX_PREFIX_BITS, BITS_PER_LEVEL):
        if prefixes:
            outside_counts = aggregate_outside_counts(prefix_bit_count)
            prefixes = {
                key: prefix << BITS_PER_LEVEL | int(counts.argmin())
                for (key, prefix), counts in zip(prefixes.items(), outside_counts, strict=True)
                if not subject_counter.meets_min_count(counts.min()) and 2 * counts.min() <= non_missing_counts[key]
            }
    return set(prefixes)


def compute_variation_flags(
    columns: Mapping[ColumnKey, ShardedColumn], subject_counter: SubjectCounter
) -> dict[ColumnKey, VariationFlags]:
    """Return the flags of each of `columns`. Collective.

    One round decides every column that varies within sites. Only the others need further rounds.
    """
    if not columns:
        return {}
    policy = subject_counter.policy
    local_counts = {
        key: list(map(_ValueCounts.from_column, column, subject_counter.subjects, repeat(policy)))
        for key, column in columns.items()
    }

    def count_subject_groups(site_index: int, key: ColumnKey) -> list[float]:
        """Return the capped subject counts of one site, in the order of the fields of `VariationFlags`."""
        counts = local_counts[key][site_index]
        nonzero_count = counts.subject_count - counts.subject_counts[counts.values == 0].sum()
        missing_count = subject_counter.count_subjects_capped(site_index, np.isnan(columns[key][site_index]))
        return [
            policy.clip_counts(counts.subject_count, multiple=2),
            missing_count,
            *policy.clip_counts([nonzero_count, counts.non_modal_count]),
        ]

    totals = subject_counter.allreduce_sum(
        Purpose.COUNTS, lambda site_index: [count_subject_groups(site_index, key) for key in columns]
    )
    initial_flags = {
        key: VariationFlags(*row)
        for key, row in zip(columns, subject_counter.meets_min_count(totals).tolist(), strict=True)
    }
    undecided_counts = {
        key: local_counts[key] for key, flags in initial_flags.items() if flags.has_values and not flags.has_variation
    }
    non_missing_counts = dict(zip(columns, totals[:, 0], strict=True))
    constant_keys = _find_near_constant_columns(undecided_counts, non_missing_counts, subject_counter)
    return {
        key: replace(flags, has_variation=flags.has_values and key not in constant_keys)
        for key, flags in initial_flags.items()
    }
