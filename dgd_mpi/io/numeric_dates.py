"""Dates stored as numbers: digit sequences such as 20220314, or days or seconds since an epoch."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dgd_mpi.io.dates import SECONDS_PER_DAY
from dgd_mpi.io.table import Column
from dgd_mpi.utils.arrays import Array

MIN_NUMERIC_DATE_FRACTION = 0.9  # of a column's numbers; the rest, such as a 0 for a missing date, are then rejected
# Every number in a wide range is valid as a count since an epoch, so only dates in these years are evidence for one.
EPOCH_EVIDENCE_YEARS = 1990, 2040
MIN_EPOCH_SPAN_SECONDS = SECONDS_PER_DAY / 4  # over less, no cycle of the calendar shows
MIN_SORTED_STEP_FRACTION = 0.9


class _NumericDateFormat(NamedTuple):
    lower_bound: float  # inclusive
    upper_bound: float  # exclusive
    to_seconds: Callable[[Array], Array]  # returns NaN for a number that is not a valid date
    has_epoch: bool

    def parse_numbers(self, numbers: Array) -> Array:
        """Return `numbers` as seconds since the Unix epoch, and NaN for those that do not match this format."""
        is_in_range = (numbers >= self.lower_bound) & (numbers < self.upper_bound)
        return np.where(is_in_range, self.to_seconds(np.where(is_in_range, numbers, self.lower_bound)), np.nan)


def _create_digit_format(digit_count: int) -> _NumericDateFormat:
    """Return the format of the first `digit_count` digits of YYYYMMDDhhmmss, for the years 1900 to 2099."""

    def to_seconds(numbers: Array) -> Array:
        padded_digits = numbers.astype(np.int64) * 10 ** (14 - digit_count)
        month, day, hour, minute, second = (padded_digits // 10**exponent % 100 for exponent in (8, 6, 4, 2, 0))
        day = day if digit_count > 6 else day + 1
        month_start = (12 * (padded_digits // 10**10 - 1970) + month - 1).astype("M8[M]")
        dates = month_start.astype("M8[D]") + (day - 1)
        is_valid = (month >= 1) & (month <= 12) & (dates.astype("M8[M]") == month_start) & (numbers % 1 == 0)
        is_valid &= (hour <= 24) & (minute < 60) & (second < 60)
        return np.where(is_valid, dates.astype(np.int64) * SECONDS_PER_DAY + 3600 * hour + 60 * minute + second, np.nan)

    return _NumericDateFormat(1900 * 10 ** (digit_count - 4), 2100 * 10 ** (digit_count - 4), to_seconds, False)


def _create_epoch_format(lower_bound: float, upper_bound: float, unit_seconds: float, epoch: str) -> _NumericDateFormat:
    """Return the format that counts units of `unit_seconds` since `epoch`, an ISO 8601 date."""
    offset = float(np.datetime64(epoch, "s").astype(np.int64))
    return _NumericDateFormat(
        lower_bound, upper_bound, lambda numbers: np.round(numbers * unit_seconds + offset, 3), True
    )


# SAS and Stata count from 1960, which cannot be detected from the values. Parsing them with another epoch shifts all
# dates by the same whole number of days, which changes neither a trend nor the period of a cycle.
_SPREADSHEET_FORMAT = _create_epoch_format(3654, 73_051, SECONDS_PER_DAY, "1899-12-30")  # from 1910 to 2099
_NUMERIC_DATE_FORMATS = (
    *map(_create_digit_format, (8, 10, 12, 14, 6)),
    _SPREADSHEET_FORMAT,
    # Julian days, as in SQLite.
    _create_epoch_format(2_415_020, 2_488_070, SECONDS_PER_DAY, "-4713-11-24T12"),
    # SPSS.
    _create_epoch_format(1e10, 1.63e10, 1, "1582-10-14"),
    # Unix time in seconds, milliseconds, microseconds and nanoseconds.
    *(_create_epoch_format(1e8 * scale, 4.1e9 * scale, 1 / scale, "1970") for scale in (1, 1e3, 1e6, 1e9)),
)


def _list_candidate_formats(numbers: Array) -> list[_NumericDateFormat]:
    """Return the formats whose range overlaps that of `numbers`."""
    minimum, maximum = np.fmin.reduce(numbers, initial=np.inf), np.fmax.reduce(numbers, initial=-np.inf)
    return [item for item in _NUMERIC_DATE_FORMATS if maximum >= item.lower_bound and minimum < item.upper_bound]


def parse_numeric_dates(numbers: Array, reference_seconds: float | None = None) -> Array:
    """Convert numbers to seconds since the Unix epoch, using the one format that matches the most of them.

    Args:
        numbers: Values with shape (row_count,).
        reference_seconds: Breaks a tie in favour of the format whose dates are closest to it. If None, the first
            format wins.

    Returns:
        Seconds with shape (row_count,), and NaN for the numbers that do not match the format.
    """
    best_seconds, best_score = np.full(len(numbers), np.nan), (0, 0.0)
    for date_format in _list_candidate_formats(numbers):
        seconds = date_format.parse_numbers(numbers)
        valid_seconds = seconds[~np.isnan(seconds)]
        closeness = 0.0 if reference_seconds is None else -float(np.abs(valid_seconds - reference_seconds).sum())
        score = len(valid_seconds), closeness
        if score > best_score:
            best_seconds, best_score = seconds, score
    return best_seconds


def is_in_year_range(seconds: Array, first_year: int, last_year: int) -> Array:
    """Return a mask of the timestamps from `first_year` to `last_year` inclusive."""
    start, end = (np.datetime64(f"{year:04}", "s").astype(np.int64) for year in (first_year, last_year + 1))
    return np.asarray((seconds >= start) & (seconds < end))


def _is_day_month_pair(first: Array, second: Array) -> Array:
    """Return, elementwise, whether `first` and `second` could be a day and a month in either order."""
    smaller, larger = np.minimum(first, second), np.maximum(first, second)
    return np.asarray((smaller >= 1) & (smaller <= 12) & (larger <= 31))


def _to_eight_digit_integers(numbers: Array) -> Array:
    """Return the positive integers of at most eight digits as int64, and 0 for all other `numbers`."""
    return np.where((numbers > 0) & (numbers < 1e8) & (numbers == np.floor(numbers)), numbers, 0).astype(np.int64)


def find_year_last_dates(numbers: Array) -> Array:
    """Return a mask of the `numbers` that are dates such as 03142022 or 14032022."""
    digits = _to_eight_digit_integers(numbers)
    century = digits // 100 % 100
    return np.asarray(_is_day_month_pair(digits // 10**6, digits // 10**4 % 100) & (century >= 19) & (century <= 20))


def insert_date_separators(column: Column) -> Column:
    """Return the date column `column` with numbers such as 03142022 or 14032022 as 03/14/2022 or 14/03/2022.

    Their day-month order is then inferred as for any other date string.
    """
    if column.is_datetime or column.is_duration or not (is_date := find_year_last_dates(column.numbers)).any():
        return column
    digits = _to_eight_digit_integers(column.numbers)
    unique_dates, inverse_indices = np.unique(digits[is_date], return_inverse=True)
    date_strings = [f"{date // 10**6:02}/{date // 10**4 % 100:02}/{date % 10**4}" for date in unique_dates.tolist()]
    codes = np.full(len(digits), -1, np.int32) if column.codes is None else column.codes.copy()
    codes[is_date] = len(column.strings) + inverse_indices
    return Column(np.where(is_date, np.nan, column.numbers), codes, column.strings + date_strings)


def _is_nearly_sorted(numbers: Array) -> bool:
    signs = np.sign(np.diff(numbers))
    return bool(max(np.sum(signs > 0), np.sum(signs < 0)) >= MIN_SORTED_STEP_FRACTION * np.count_nonzero(signs))


def count_numeric_dates(numbers: Array) -> tuple[int, int]:
    """Return how many of `numbers`, in file order, match one date format, and how many of those are certainly dates.

    Digits such as 20240131 are certain, since few numbers form a valid date. A count since an epoch matches only if all
    positive `numbers` are in `EPOCH_EVIDENCE_YEARS`, and is certain if they span `MIN_EPOCH_SPAN_SECONDS`. Spreadsheet
    days have the magnitude of salaries and postal codes, so they must also be sorted.
    """
    counts = [(0, 0)]
    for date_format in _list_candidate_formats(numbers):
        seconds = date_format.parse_numbers(numbers[numbers > 0])
        if not date_format.has_epoch:
            valid_count = int(np.count_nonzero(~np.isnan(seconds)))
            counts.append((valid_count, valid_count))
        elif is_in_year_range(seconds, *EPOCH_EVIDENCE_YEARS).all():
            is_certain = np.ptp(seconds) >= MIN_EPOCH_SPAN_SECONDS and (
                date_format is not _SPREADSHEET_FORMAT or _is_nearly_sorted(seconds)
            )
            counts.append((len(seconds), len(seconds) if is_certain else 0))
    return max(counts)
