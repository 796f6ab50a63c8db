"""Detection, from values alone, of the columns that give a row's time, and their conversion to one sortable number."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dgd_mpi.io.conversion import parse_date_column
from dgd_mpi.io.dates import SECONDS_PER_DAY, is_date_or_time
from dgd_mpi.io.durations import parse_duration
from dgd_mpi.io.number_format import normalize_text
from dgd_mpi.io.table import Table, take_with_default
from dgd_mpi.io.type_inference import infer_date_order
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.splitting.profiling import ColumnProfile, TableSample, compute_column_ranks, parse_calendar_values
from dgd_mpi.utils.arrays import Array

# The minimum `increasing_fraction` of a calendar part. It admits restarts, such as those of the years in panel data.
MIN_CYCLE_INCREASING_FRACTION = 0.75
MIN_INDEX_STEP_COUNT = 8  # a sorted column with fewer steps is a category by which the file is grouped
MIN_EQUAL_STEP_FRACTION = 0.5  # distinguishes a time index with fractions from a sorted measurement
# The rank correlation of the target with the row order that shows a drift, and its significance.
MIN_DRIFT_CORRELATION = 0.1
MIN_DRIFT_Z_SCORE = 4.0
# Mixed-radix strides of the year, month and day. Only the order matters, so every month can have 32 days.
CALENDAR_STRIDES = 13 * 32, 32, 1


@dataclass(frozen=True)
class Timeline:
    """The columns that order rows in time.

    Attributes:
        columns: One column, or calendar parts from the year downwards.
        has_dates: Whether the single column holds dates, not plain numbers.
        date_order: The order of day and month in those dates, as for --date-order.
        is_row_index: Whether the single column merely numbers the rows. Another file may restart it, so it is
            informative only beyond its training range.
    """

    columns: tuple[str, ...]
    has_dates: bool = False
    date_order: str | None = None
    is_row_index: bool = False

    def extract_times(self, table: Table) -> Array:
        """Return numbers that increase with time for the rows of `table`, with shape (row_count,). NaN is missing."""
        if self.has_dates:
            return parse_date_column(_mask_non_dates(table, self.columns[0]), self.columns[0], self.date_order)
        if len(self.columns) == 1:
            return _parse_elapsed_times(table, self.columns[0])
        parts = (parse_calendar_values(table.columns[name]) for name in self.columns)
        return np.sum([stride * values for values, stride in zip(parts, CALENDAR_STRIDES, strict=False)], axis=0)

    def format_time(self, time: float) -> str:
        """Format a `time` from `extract_times`, with only the precision needed to recognise the period."""
        if self.has_dates:
            return str(np.datetime64(int(time), "s").astype("datetime64[D]"))
        if len(self.columns) == 1:
            return f"{time:.6g}"
        year, remainder = divmod(int(time), CALENDAR_STRIDES[0])
        return f"{year}-{max(remainder // CALENDAR_STRIDES[1], 1):02}"


def _mask_non_dates(table: Table, name: str) -> Table:
    """Return a table in which the non-date cells of column `name` are missing.

    If the column is also an input, its encoding rejects those cells.
    """
    column = table.columns[name]
    if column.codes is None:
        return table
    is_non_date = take_with_default(
        [not is_date_or_time(normalize_text(text)) for text in column.strings], column.codes, True, bool
    )
    if is_non_date.all():  # the dates are written as numbers
        return table
    masked_column = replace(column, numbers=np.full(len(table), np.nan), codes=np.where(is_non_date, -1, column.codes))
    return replace(table, columns={name: masked_column.take_rows(np.arange(len(table)))})


def _parse_elapsed_times(table: Table, name: str) -> Array:
    """Return the numbers of column `name`, with durations as seconds and other strings as NaN."""
    column = table.columns[name]
    if column.codes is None:
        return column.numbers
    seconds = [parse_duration(normalize_text(text)) for text in column.strings]  # None converts to NaN
    return np.where(column.codes < 0, column.numbers, take_with_default(seconds, column.codes, np.nan, np.float64))


def create_timeline(column_name: str, sample: TableSample, requested_date_order: str | None) -> Timeline:
    """Return the timeline of the single column `column_name`.

    If it holds dates and `requested_date_order` is None, the order is inferred from it and the inputs of `sample`.
    """
    if sample.profiles[column_name].kind == "date":
        type_counts_by_name = {
            name: profile.type_counts
            for name, profile in sample.profiles.items()
            if name in (column_name, *sample.content_columns)
        }
        date_order = requested_date_order or infer_date_order(type_counts_by_name)
        return Timeline((column_name,), has_dates=True, date_order=date_order)
    return Timeline((column_name,))


def _is_mostly_monotonic(profile: ColumnProfile) -> bool:
    return max(profile.increasing_fraction, 1 - profile.increasing_fraction) >= MIN_CYCLE_INCREASING_FRACTION


def _find_calendar_timelines(sample: TableSample, column_names: list[str]) -> list[Timeline]:
    """Return the timeline of the closest year and month columns, and a day beside them, as a list of at most one."""
    profiles = [sample.profiles[name] for name in column_names]

    def find_part_indices(part: str, coarser_indices: Sequence[int] = ()) -> list[int]:
        """Return the columns that span the range of `part`, or rise within it beside a slower coarser part."""
        return [
            index
            for index, profile in enumerate(profiles)
            if part in profile.spanned_calendar_parts
            or (
                part in profile.calendar_parts
                and any(
                    abs(index - other) == 1 and profile.step_count >= profiles[other].step_count
                    for other in coarser_indices
                )
                and (profile.increasing_fraction >= MIN_CYCLE_INCREASING_FRACTION or not profile.step_count)
            )
        ]

    years = find_part_indices("year")
    months = find_part_indices("month", years)
    if not years or not months:
        return []
    year, month = min(itertools.product(years, months), key=lambda pair: abs(pair[0] - pair[1]))
    adjacent_days = [day for day in find_part_indices("day", [month]) if abs(day - month) == 1][:1]
    return [Timeline(tuple(column_names[index] for index in (year, month, *adjacent_days)))]


def is_usable_timeline(timeline: Timeline, sample: TableSample) -> bool:
    """Return whether `timeline` gives most rows of `sample` a time, and the times vary. Collective.

    A time of day without a date counts as missing.
    """

    def count_times(table: Table) -> tuple[float, ...]:
        times = timeline.extract_times(table)
        times = times[np.isfinite(times) & ~(timeline.has_dates & (np.abs(times) <= 2 * SECONDS_PER_DAY))]
        return len(table), len(times), len(np.unique(times))

    local_counts = sample.network.run_with_error_propagation(lambda: list(map(count_times, sample.tables)))
    row_count, time_count, distinct_count = sample.network.aggregator.allreduce_sum_many(
        Purpose.DEPENDENCE, local_counts
    )
    return bool(time_count > row_count / 2 and (distinct_count > 1 or sample.is_truncated))


def _find_date_timelines(sample: TableSample, column_names: list[str], date_order: str | None) -> list[Timeline]:
    """Return a timeline for each date column, sorted ones first. Collective.

    Next come the latest dates, since a row is recorded after the events that it mentions, such as a birth.
    """
    timelines = [
        create_timeline(name, sample, date_order) for name in column_names if sample.profiles[name].kind == "date"
    ]
    if len(timelines) < 2:
        return timelines

    def sum_times(table: Table) -> Array:
        times = np.array([timeline.extract_times(table) for timeline in timelines]) / SECONDS_PER_DAY
        return np.array([np.nansum(times, axis=1), np.isfinite(times).sum(axis=1)])

    local_sums = sample.network.run_with_error_propagation(lambda: list(map(sum_times, sample.tables)))
    time_sums, time_counts = sample.network.aggregator.allreduce_sum(Purpose.DEPENDENCE, local_sums)
    is_unsorted = [not sample.profiles[timeline.columns[0]].is_sorted for timeline in timelines]
    return [timelines[index] for index in np.lexsort((-time_sums / np.maximum(time_counts, 1), is_unsorted))]


def _is_time_index(profile: ColumnProfile) -> bool:
    """Return whether a numeric column holds years mostly in order, or is sorted and counts in whole or equal steps."""
    if "year" in profile.calendar_parts and _is_mostly_monotonic(profile):
        return True
    is_regular = profile.is_discrete or profile.equal_step_fraction >= MIN_EQUAL_STEP_FRACTION
    return profile.is_sorted and profile.step_count >= MIN_INDEX_STEP_COUNT and is_regular


def has_target_drift(sample: TableSample, column_name: str) -> bool:
    """Return whether the first target drifts along the sorted `column_name`, without being sorted. Collective."""
    target_name = sample.selection.target_names[0]

    def sum_rank_products(table: Table) -> tuple[int, float]:
        positions = (np.arange(len(table)) + 0.5) / max(len(table), 1) - 0.5
        return len(table), float(positions @ compute_column_ranks(table.columns[target_name]))

    row_count, product_sum = sample.network.aggregator.allreduce_sum_many(
        Purpose.DEPENDENCE, map(sum_rank_products, sample.tables)
    )
    min_correlation = max(MIN_DRIFT_CORRELATION, MIN_DRIFT_Z_SCORE / sample.profiles[column_name].distinct_count ** 0.5)
    return bool(abs(12 * product_sum / row_count) > min_correlation) and not sample.profiles[target_name].is_sorted


def detect_timeline(sample: TableSample, requested_date_order: str | None) -> Timeline | None:
    """Return the first usable timeline of `sample`, or None. Collective.

    The candidates are date columns, then calendar parts, and then numeric time indices, the most regular first.
    Serial numbers come last, and count only if the target drifts along them.
    `requested_date_order` is the value of --date-order, or None to infer it.
    """
    profiles, selection = sample.profiles, sample.selection
    names = [name for name in profiles if name not in selection.target_names]
    index_names = [
        name
        for name in names
        if profiles[name].kind in ("number", "counter")
        and name not in selection.declared_categorical_names
        and _is_time_index(profiles[name])
    ]
    index_names = [name for name in index_names if not profiles[name].is_serial or has_target_drift(sample, name)]
    index_names.sort(key=lambda name: (profiles[name].is_serial, -profiles[name].equal_step_fraction))
    candidates = [
        *_find_date_timelines(sample, names, requested_date_order),
        *_find_calendar_timelines(sample, names),
        *(Timeline((name,), is_row_index=profiles[name].kind == "counter") for name in index_names),
    ]
    return next((timeline for timeline in candidates if is_usable_timeline(timeline, sample)), None)


def detect_panel_timeline(sample: TableSample, tied_names: Sequence[str]) -> Timeline | None:
    """Return the years of a table with groups, or a period index that counts in equal steps within each, or None.

    The columns `tied_names` are constant within a group, so they are no periods.
    """
    for name in sample.content_columns:
        profile = sample.profiles[name]
        is_counting = (
            _is_mostly_monotonic(profile)
            and profile.equal_step_fraction >= MIN_EQUAL_STEP_FRACTION
            and profile.step_count >= MIN_INDEX_STEP_COUNT
        )
        is_year = "year" in profile.calendar_parts and profile.step_count > 0
        if name not in tied_names and profile.kind == "number" and (is_year or is_counting):
            return Timeline((name,))
    return None
