"""Detection of sentinel values such as -999: one repeated number for "missing", far outside the rest at every site.

Each site looks for candidates among its extreme values. Secure aggregation then shows whether several subjects have the
same candidate, which no site can tell if each holds it once, and whether it is isolated at all other sites too.
"""

import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dgd_mpi.errors import mark_confidential
from dgd_mpi.io.number_format import format_numeric_category
from dgd_mpi.io.table import Table
from dgd_mpi.preprocessing.aggregation import ShardedColumn, SubjectCounter, hash_strings, sample_quasirandom_indices
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.utils.arrays import Array

SENTINEL_SUBJECT_THRESHOLD = 2.5  # above 2, since two unrelated outliers would share a hash bucket too often
NON_SENTINEL_VALUES = 0, 1  # the 1s of a binary column look isolated if its missing values were imputed with the mean
BUCKET_COUNT = 64
SAMPLE_ROWS_PER_SITE = 2048
TAIL_VALUE_COUNT = 10  # the distinct values at each end of the range from which the step size there is estimated
MIN_GAP_STEPS = 10
MIN_LOG_GAP_STEPS = 2.5
MIN_NEIGHBOUR_RATIO = 5  # to the nearest other value, unless the candidate starts with a repeated digit, like 99
MIN_GAP_STEPS_ACROSS_ZERO = 5

_SENTINEL_PATTERN = re.compile(r"-?((\d)\2+|9+[5-8])|-[7-9]")


def _sample_distinct_values(column: Array) -> Array:
    """Return a sorted sample of the distinct values of `column` that includes all those near either extreme."""
    sample = np.unique(column[sample_quasirandom_indices(len(column), SAMPLE_ROWS_PER_SITE)])
    sample = sample[~np.isnan(sample)]
    if len(sample) > 2 * TAIL_VALUE_COUNT:
        is_in_tail = (column < sample[TAIL_VALUE_COUNT]) | (column > sample[-1 - TAIL_VALUE_COUNT])
    else:
        is_in_tail = ~np.isin(column, sample) & ~np.isnan(column)
    return np.union1d(sample, column[is_in_tail])


def _is_isolated_value(value: float, other_values: Array) -> bool:
    """Return whether `value` is isolated from `other_values`, which are two or more distinct values in ascending order.

    The gap must exceed their range and be much larger than their last steps. It must be large on a log scale too, since
    heavy tails and designs such as 1, 10, 100 have growing steps. An integer of the opposite sign needs a smaller gap.
    """
    if value < other_values[0]:
        value, other_values = -value, -other_values[::-1]
    nearest, tail = other_values[-1], other_values[-TAIL_VALUE_COUNT:]
    gap = value - nearest
    if value > 0 >= nearest and value.is_integer() and gap > MIN_GAP_STEPS_ACROSS_ZERO * np.diff(tail).min():
        return True
    value_range = nearest - other_values[1 if len(other_values) > 3 else 0]  # the other extreme may be a sentinel too
    if gap <= max(value_range, MIN_GAP_STEPS * np.diff(tail).max()):
        return False
    if value < MIN_NEIGHBOUR_RATIO * nearest and not re.match(r"(\d)\1", format_numeric_category(abs(value))):
        return False
    log_tail = np.log(tail[tail > 0])
    return (
        tail[0] < 0
        or len(log_tail) < 2
        or bool(math.log(value) - log_tail[-1] > MIN_LOG_GAP_STEPS * np.median(np.diff(log_tail)))
    )


def _is_sentinel_candidate(value: float, other_values: Array) -> bool:
    """Return whether `value` is isolated, alone or in a run of sentinel-like values such as 9998 and 9999."""
    if _is_isolated_value(value, other_values):
        return True
    if value < other_values[0]:
        nearest, remaining_values = other_values[0], other_values[1:]
    else:
        nearest, remaining_values = other_values[-1], other_values[:-1]
    return (
        all(_SENTINEL_PATTERN.fullmatch(format_numeric_category(float(number))) for number in (value, nearest))
        and len(remaining_values) > 1
        and not other_values[0] < value < other_values[-1]
        and _is_sentinel_candidate(float(nearest), remaining_values)
    )


def _hash_to_bucket(value: float) -> int:
    return int(hash_strings([format_numeric_category(value)])[0] % BUCKET_COUNT)


class _SentinelCandidate(NamedTuple):
    value: float
    subject_count: float


class _LocalSentinelDetector:
    """One site's sentinel candidates in one column."""

    def __init__(
        self, column: Array, keep_values: Sequence[float], site_index: int, subject_counter: SubjectCounter
    ) -> None:
        self.distinct_values = _sample_distinct_values(column)
        self.extreme_values = sorted({*self.distinct_values[:1].tolist(), *self.distinct_values[-1:].tolist()})
        self.candidates: dict[int, _SentinelCandidate] = {}  # by hash bucket
        for value in self.extreme_values:
            other_values = self.distinct_values[self.distinct_values != value]
            if value not in (*NON_SENTINEL_VALUES, *keep_values) and (
                not len(other_values) or (len(other_values) > 1 and _is_sentinel_candidate(value, other_values))
            ):
                subject_count = subject_counter.count_subjects_capped(site_index, column == value)
                if len(other_values) or subject_counter.meets_min_count(subject_count):
                    self.candidates[_hash_to_bucket(value)] = _SentinelCandidate(value, subject_count)

    def count_subjects_by_bucket(self) -> Array:
        subject_counts = np.zeros(BUCKET_COUNT)
        subject_counts[list(self.candidates)] = [candidate.subject_count for candidate in self.candidates.values()]
        return subject_counts

    def compute_weighted_value(self, bucket: int, uses_full_precision: bool) -> float:
        """Return the candidate in `bucket`, exact or rounded to one significant digit, times its subject count."""
        value, subject_count = self.candidates.get(bucket, (0.0, 0.0))
        return subject_count * (value if uses_full_precision else float(f"{value:.0e}"))

    def vote_on_candidate(self, bucket: int, approximate_value: float) -> tuple[bool, bool]:
        """Return whether this site's values are evidence for a sentinel, and whether they are evidence against."""
        matching_extremes = (
            extreme
            for extreme in self.extreme_values
            if _hash_to_bucket(extreme) == bucket and abs(extreme - approximate_value) <= abs(approximate_value) / 2
        )
        value = next(matching_extremes, approximate_value)
        other_values = self.distinct_values[self.distinct_values != value]
        if len(other_values) > 1:
            is_candidate = _is_sentinel_candidate(value, other_values)
            return is_candidate, not is_candidate
        # A single other value gives no step size, so only its order of magnitude is evidence.
        return False, any(other * math.copysign(MIN_GAP_STEPS, value) >= abs(value) for other in other_values.tolist())


def _detect_sentinels(
    detectors: Mapping[str, list[_LocalSentinelDetector]], subject_counter: SubjectCounter
) -> list[tuple[str, int]]:
    """Return the column name and hash bucket of each sentinel, given each column's local `detectors`. Collective."""

    def summarize_candidates(detector: _LocalSentinelDetector) -> list[float]:
        subject_count = sum(candidate.subject_count for candidate in detector.candidates.values())
        return [subject_count, len(detector.distinct_values) > 1]

    totals = subject_counter.allreduce_sum(
        Purpose.COUNTS, lambda site_index: [summarize_candidates(detectors[name][site_index]) for name in detectors]
    )
    column_names = [
        name
        for name, (subject_count, varying_site_count) in zip(detectors, totals, strict=True)
        if subject_count > SENTINEL_SUBJECT_THRESHOLD and varying_site_count
    ]
    if not column_names:
        return []
    bucket_counts = subject_counter.allreduce_sum(
        Purpose.COUNTS,
        lambda site_index: [detectors[name][site_index].count_subjects_by_bucket() for name in column_names],
    )
    subject_counts = {
        (column_names[column_index], bucket): bucket_counts[column_index, bucket]
        for column_index, bucket in np.argwhere(bucket_counts > SENTINEL_SUBJECT_THRESHOLD).tolist()
    }
    if not subject_counts:
        return []
    value_sums = subject_counter.allreduce_sum(
        Purpose.COLUMN_MOMENTS,
        lambda site_index: [
            detectors[name][site_index].compute_weighted_value(bucket, subject_counter.meets_min_count(subject_count))
            for (name, bucket), subject_count in subject_counts.items()
        ],
    )
    mean_values = {
        key: float(f"{value_sum / subject_count:.14g}")
        for (key, subject_count), value_sum in zip(subject_counts.items(), value_sums, strict=True)
    }
    votes = subject_counter.allreduce_sum(
        Purpose.COUNTS,
        lambda site_index: [
            detectors[name][site_index].vote_on_candidate(bucket, value)
            for (name, bucket), value in mean_values.items()
        ],
    )
    return [key for key, (yes_count, no_count) in zip(mean_values, votes, strict=True) if yes_count and not no_count]


def validate_no_sentinels(
    tables: Sequence[Table],
    columns: Mapping[str, ShardedColumn],
    keep_values: Sequence[float],
    subject_counter: SubjectCounter,
) -> None:
    """Check that no column has a sentinel value. Collective.

    Args:
        tables: The table of each local agent, for the position in the error message.
        columns: The parsed values of the columns to check, by name.
        keep_values: Values that the user declared valid with --keep-value.
        subject_counter: Sums over the network.

    Raises:
        InputError: On all agents, for the first sentinel. Its value is marked confidential in the message.
    """
    if not columns:
        return
    detectors = {
        name: [
            _LocalSentinelDetector(column[site_index], keep_values, site_index, subject_counter)
            for site_index in subject_counter.site_indices
        ]
        for name, column in columns.items()
    }
    sentinels = _detect_sentinels(detectors, subject_counter)

    def raise_local_error(column_name: str, bucket: int) -> None:
        for table, values, detector in zip(tables, columns[column_name], detectors[column_name], strict=True):
            if candidate := detector.candidates.get(bucket):
                value_text = mark_confidential(format_numeric_category(candidate.value))
                raise table.make_input_error(
                    int((values == candidate.value).argmax()),
                    column_name,
                    f"{value_text} looks like a code for a missing value, since it is repeated and lies far outside "
                    f"the other values. Give --missing={value_text} if it is one, or --keep-value={value_text} if it "
                    "is real.",
                )

    if sentinels:
        subject_counter.network.run_with_error_propagation(lambda: raise_local_error(*sentinels[0]))
