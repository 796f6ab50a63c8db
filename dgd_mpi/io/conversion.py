"""Conversion of a column of known kind to numbers, dates or category indices.

An invalid cell raises an `InputError` that gives its source location.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np

from dgd_mpi.errors import mark_confidential
from dgd_mpi.io.category_hashes import extract_stored_key, hash_category
from dgd_mpi.io.dates import (
    PERIOD_SECONDS,
    SECONDS_PER_DAY,
    TWO_DIGIT_YEAR_MAX,
    convert_to_utc,
    find_time_zone,
    has_two_digit_year,
    is_greenwich_time,
    is_likely_year_first,
    is_time_only,
    needs_date_order,
    parse_date,
    parse_dotted_time,
)
from dgd_mpi.io.durations import parse_duration
from dgd_mpi.io.number_format import (
    BOOLEAN_VALUES,
    LETTER_BOOLEAN_VALUES,
    NUMERIC_MISSING_MARKERS,
    format_numeric_category,
    has_unit,
    is_numeric_text,
    normalize_text,
    normalize_unicode,
    parse_number,
)
from dgd_mpi.io.numeric_dates import insert_date_separators, is_in_year_range, parse_numeric_dates
from dgd_mpi.io.table import MIN_INEXACT_INTEGER, Column, Table, has_inexact_integers, take_with_default
from dgd_mpi.io.type_inference import count_cell_types, has_durations, has_past_dates
from dgd_mpi.utils.arrays import Array

MAX_ABS_VALUE = 1e150  # the squares of larger values overflow
MAX_WEIGHT = 1e30  # representable in float32
MAX_QUOTED_CHARACTERS = 40  # of a cell in an error message
TWO_DIGIT_YEAR_SAMPLE_SIZE = 1000
MAX_TIME_ONLY_SECONDS = 1000 * 3600  # a time without a date has at most three digits of hours


def _parse_strings(
    table: Table, column_name: str, parse_string: Callable[[str], float | None], describe_error: Callable[[str], str]
) -> Array:
    """Return the column's numbers, with each string converted by `parse_string`.

    Both callbacks take normalised text. `describe_error` gives the message for the first string that parses to None.
    """
    column = table.columns[column_name]
    if column.codes is None:
        return column.numbers
    values = [
        math.nan if normalized_text in NUMERIC_MISSING_MARKERS else parse_string(normalized_text)
        for normalized_text in map(normalize_text, column.strings)
    ]
    if None in values:
        row_index = int(take_with_default([value is None for value in values], column.codes, False, bool).argmax())
        cell = column.strings[column.codes[row_index]]
        cause = (
            "repeats the header. Delete that line."
            if normalize_text(cell) == normalize_text(column_name)
            else describe_error(normalize_text(cell))
        )
        quoted_cell = mark_confidential(repr(cell[:MAX_QUOTED_CHARACTERS]))
        raise table.make_input_error(row_index, column_name, f"{quoted_cell} {cause}")
    return np.where(column.codes < 0, column.numbers, take_with_default(values, column.codes, np.nan, np.float64))


def parse_numeric_column(table: Table, column_name: str, error_hint: str = "") -> Array:
    """Return a column as finite numbers with shape (row_count,), and NaN for missing values. Booleans become 0 and 1.

    Args:
        table: The table to read.
        column_name: The column to convert.
        error_hint: A further remedy, with a leading space, appended to the error for a non-numeric string.

    Raises:
        InputError: A cell is not a number, or its magnitude exceeds `MAX_ABS_VALUE`.
    """

    def describe_error(normalized_text: str) -> str:
        if is_numeric_text(normalized_text):
            return "depends on the decimal mark. Give --decimal , or --decimal . and use that mark throughout."
        if has_unit(normalized_text):
            return (
                "is not a plain number. Remove the unit from the cells, and keep any minus sign or parentheses."
                f"{error_hint}"
            )
        return (
            "is not a number. Correct it, delete the line if it contains units or totals, "
            f"or list it in --missing if it marks a missing value.{error_hint}"
        )

    column = table.columns[column_name]
    has_letter_booleans = not LETTER_BOOLEAN_VALUES.keys().isdisjoint(column.strings) and np.isnan(column.numbers).all()
    boolean_values = BOOLEAN_VALUES | LETTER_BOOLEAN_VALUES if has_letter_booleans else BOOLEAN_VALUES
    values = _parse_strings(table, column_name, boolean_values.get, describe_error)
    is_out_of_range = np.abs(values) > MAX_ABS_VALUE
    if is_out_of_range.any():
        row_index = int(is_out_of_range.argmax())
        cause = "is infinite" if np.isinf(values[row_index]) else f"exceeds {MAX_ABS_VALUE:g} in magnitude"
        marker = mark_confidential(str(values[row_index]))
        message = f"the value {cause}. Correct it, or give --missing={marker} to treat it as missing."
        raise table.make_input_error(row_index, column_name, message)
    return values


def parse_duration_column(table: Table, column_name: str, allows_numbers: bool = False) -> Array:
    """Return a column of durations as seconds with shape (row_count,), and NaN for missing values.

    Args:
        table: The table to read.
        column_name: The column to convert.
        allows_numbers: Whether a column of plain numbers is taken to be in seconds.

    Raises:
        InputError: A cell is not a duration.
    """
    column = table.columns[column_name]
    remedy = "Write it like 1 days 02:30:00, or list it in --missing if it marks a missing value."
    is_number = ~np.isnan(column.numbers)
    if is_number.any() and not column.is_duration and (column.strings or column.is_datetime or not allows_numbers):
        message = f"the cell has no unit of time, but the column contains durations. {remedy}"
        raise table.make_input_error(int(is_number.argmax()), column_name, message)

    def parse_string(normalized_text: str) -> float | None:
        seconds = parse_duration(normalized_text)
        # Among durations, 22:07 is hours and minutes, as it is in SQL and in a column of times.
        return parse_date(normalized_text, None) if seconds is None and is_time_only(normalized_text) else seconds

    seconds = _parse_strings(table, column_name, parse_string, lambda _: f"is not a duration. {remedy}")
    return parse_numeric_column(replace(table, columns={column_name: Column(seconds)}), column_name)


def parse_quantity_column(table: Table, column_name: str, error_hint: str = "") -> Array:
    """Return `parse_duration_column` if the strings of a column are durations, and otherwise `parse_numeric_column`."""
    column = table.columns[column_name]
    if column.strings and has_durations(count_cell_types(column)):
        return parse_duration_column(table, column_name)
    return parse_numeric_column(table, column_name, error_hint)


def parse_plain_column(table: Table, column_name: str) -> Array:
    """Return `column_name` as numbers with shape (row_count,) for --plain, which neither imputes nor encodes.

    Raises:
        InputError: A cell is a date, a string or missing.
    """
    if table.columns[column_name].is_datetime:
        raise table.make_input_error(
            0, column_name, "--plain accepts only numbers, not dates. Omit --plain, or --drop the column."
        )
    values = parse_numeric_column(
        table, column_name, " --plain accepts only numbers; without it, strings are encoded as categories."
    )
    is_missing = np.isnan(values)
    if is_missing.any():
        message = "the value is missing (NaN), and --plain does not impute. Supply it, or train without --plain."
        raise table.make_input_error(int(is_missing.argmax()), column_name, message)
    return values


def _has_dotted_times(strings: Sequence[str], reference_seconds: float | None) -> bool:
    """Return whether cells such as 10.11.12 in this column are times of day rather than dates."""
    if reference_seconds is not None:
        return 0 <= reference_seconds <= SECONDS_PER_DAY
    sample = [normalize_text(string) for string in strings[:: len(strings) // 1000 + 1]]
    time_count = sum(parse_dotted_time(text) is not None for text in sample)
    date_count = sum(parse_date(text, None) is not None for text in sample)
    return time_count >= 2 * date_count  # four in five times of day are not valid dates


def parse_date_column(
    table: Table,
    column_name: str,
    date_order: str | None,
    reference_seconds: float | None = None,
    is_past: bool | None = None,
) -> Array:
    """Return a column as seconds since the Unix epoch with shape (row_count,), and NaN for missing values.

    Args:
        table: The table to read.
        column_name: The column to convert.
        date_order: "dmy" or "mdy", or None if unknown.
        reference_seconds: At prediction time, the column's training mean. It selects the format when a few new cells
            match several formats.
        is_past: The column's `has_past_dates` at all sites, or None to infer it from `table` alone.

    Raises:
        InputError: A cell is not a date or time, or requires `date_order` and that is None.
    """
    column = insert_date_separators(table.columns[column_name])
    table = replace(table, columns={column_name: column})
    has_dotted_times = _has_dotted_times(column.strings, reference_seconds)
    if is_past is None:
        is_past = has_past_dates(count_cell_types(column))
    two_digit_year_max = datetime.now(UTC).year if is_past else TWO_DIGIT_YEAR_MAX
    # Durations such as 36:15:00 are read as times in training, so new rows may have durations in any form.
    accepts_durations = reference_seconds is not None and abs(reference_seconds) < MAX_TIME_ONLY_SECONDS

    def parse_string(normalized_text: str) -> float | None:
        seconds = parse_dotted_time(normalized_text) if has_dotted_times else None
        seconds = parse_date(normalized_text, date_order, two_digit_year_max) if seconds is None else seconds
        return parse_duration(normalized_text) if seconds is None and accepts_durations else seconds

    def describe_error(normalized_text: str) -> str:
        if needs_date_order(normalized_text) and date_order is None:
            return "could have its day or its month first. Give --date-order dmy or --date-order mdy."
        if needs_date_order(normalized_text):
            return f"is not a date in the order {date_order}. Correct it, or give another --date-order."
        return (
            "is not a date or time in a supported format. Write it like 2024-01-31 18:00, delete the line if it "
            "contains units or totals, or list it in --missing if it marks a missing value. "
            "To exclude the column, give --drop."
        )

    seconds = _parse_strings(table, column_name, parse_string, describe_error)
    is_numeric = ~np.isnan(column.numbers)
    if column.is_datetime or (column.is_duration and accepts_durations) or not is_numeric.any():
        return seconds
    seconds = np.where(is_numeric, parse_numeric_dates(column.numbers, reference_seconds), seconds)
    is_invalid = is_numeric & np.isnan(seconds)
    if is_invalid.any():
        row_index = int(is_invalid.argmax())
        message = (
            f"{mark_confidential(f'{column.numbers[row_index]:.15g}')} is a number where dates are expected. "
            "Write it like 2024-01-31, or list it in --missing if it marks a missing value."
        )
        if reference_seconds is None:
            message += " If the column has no dates, declare it as a number in --schema."
        raise table.make_input_error(row_index, column_name, message)
    return seconds


def validate_datetime_kind(
    table: Table, column_name: str, seconds: Array, centre_seconds: float, spread_seconds: float
) -> None:
    """Reject a date in a column of times, and a time without a date in a column of dates, where it would mean 1970.

    Args:
        table: The table that contains the column.
        column_name: The column to validate.
        seconds: The parsed column, with shape (row_count,).
        centre_seconds: The centre of the column's training values.
        spread_seconds: Their spread. With `centre_seconds`, it determines whether the column contains dates or times.
    """
    column = table.columns[column_name]
    if abs(centre_seconds) + spread_seconds < MAX_TIME_ONLY_SECONDS:
        is_invalid = np.abs(seconds) > PERIOD_SECONDS["year"]
        message = "the cell has a date, but the column contains times of day. Write it like 18:00."
    else:
        is_invalid = np.abs(seconds) < MAX_TIME_ONLY_SECONDS
        if column.codes is None:  # a typed column contains either only dates or only times
            is_invalid &= not np.any((seconds < 0) | (seconds >= SECONDS_PER_DAY)) and np.any(seconds > 0)
        elif is_invalid.any():
            is_invalid &= take_with_default(
                [is_time_only(normalize_text(string)) for string in column.strings], column.codes, False, bool
            )
        message = "the cell is a time with no date, but the column contains dates. Write it like 2024-01-31 18:00."
    if is_invalid.any():
        raise table.make_input_error(int(is_invalid.argmax()), column_name, message)


def resolve_time_zones(table: Table, column_name: str, seconds: Array, has_time_zone: bool | None) -> Array:
    """Return the parsed dates `seconds` of a column, with those that name a region converted to UTC.

    Args:
        table: The table that contains the column.
        column_name: The column that was parsed.
        seconds: The result of `parse_date_column`, with shape (row_count,).
        has_time_zone: Whether the column's training values have a time zone. None leaves `seconds` unchecked.

    Raises:
        InputError: A cell disagrees with `has_time_zone`. A local time cannot be compared with a time in UTC.
    """
    column = table.columns[column_name]
    if has_time_zone is None:
        return seconds
    texts = list(map(normalize_text, column.strings))
    time_zones = list(map(find_time_zone, texts))
    if column.codes is None:
        is_invalid = np.full(len(seconds), column.has_time_zone not in (None, has_time_zone))
    else:
        is_mismatch = [
            bool(zone) != has_time_zone and not is_greenwich_time(text)
            for text, zone in zip(texts, time_zones, strict=True)
        ]
        is_invalid = take_with_default(is_mismatch, column.codes, False, bool)
    is_invalid &= ~np.isnan(seconds)
    if is_invalid.any():
        message = (
            "the cell has no time zone, but the column's training values have one. Add the offset, as in "
            "2024-01-31 18:00-08:00, or localise the data frame's column. An abbreviation such as PST is not a zone."
            if has_time_zone
            else "the cell has a time zone, but the column's training values are local times without one. "
            "Write the local time without the zone, or train with a zone in every cell."
        )
        raise table.make_input_error(int(is_invalid.argmax()), column_name, message)
    if column.codes is None or set(time_zones) <= {None, UTC}:
        return seconds
    return np.array(
        [
            convert_to_utc(value, zone) if code >= 0 and (zone := time_zones[code]) else value
            for value, code in zip(seconds.tolist(), column.codes.tolist(), strict=True)
        ]
    )


def parse_training_dates(table: Table, column_name: str, date_order: str | None, is_past: bool | None = None) -> Array:
    """Return `parse_date_column` of the same arguments, after checks that need the whole training column.

    Raises:
        InputError: A cell parses, but is probably misinterpreted: a placeholder such as 9999-12-31, a time among
            dates or the reverse, or a two-digit year whose position or century is ambiguous.
    """
    column, seconds = table.columns[column_name], parse_date_column(table, column_name, date_order, is_past=is_past)
    is_placeholder = is_in_year_range(seconds, 1, 1) | is_in_year_range(seconds, 2999, 9999)
    if is_placeholder.any():
        row_index = int(is_placeholder.argmax())
        quoted_date = mark_confidential(str(np.datetime64(int(seconds[row_index]), "s").astype("M8[D]")))
        message = (
            f"{quoted_date} is a placeholder for a missing date. "
            "Clear such cells, or if they are text, list them in --missing."
        )
        raise table.make_input_error(row_index, column_name, message)
    if column.codes is None:
        return seconds
    if len(valid_seconds := seconds[~np.isnan(seconds)]):
        lower_quartile, median, upper_quartile = np.quantile(valid_seconds, (0.25, 0.5, 0.75))
        validate_datetime_kind(table, column_name, seconds, median, upper_quartile - lower_quartile)
    codes, is_string = column.codes, column.codes >= 0

    def reject_two_digit_years(row_mask: Array, cause: str) -> None:
        for row_index in np.flatnonzero(row_mask)[:TWO_DIGIT_YEAR_SAMPLE_SIZE].tolist():
            cell = column.strings[codes[row_index]]
            if has_two_digit_year(normalize_text(cell), date_order):
                quoted_cell = mark_confidential(repr(cell[:MAX_QUOTED_CHARACTERS]))
                message = f"{quoted_cell} {cause}, given the rest of its column. Write the years with four digits."
                raise table.make_input_error(row_index, column_name, message)

    if is_likely_year_first(column.strings[:: len(column.strings) // TWO_DIGIT_YEAR_SAMPLE_SIZE + 1]):
        reject_two_digit_years(is_string & (seconds > 2 * SECONDS_PER_DAY), "seems to have its year first")
    # Dates in both the first and the last decade of the 100-year window suggest that the column wraps around it.
    if is_in_year_range(seconds, TWO_DIGIT_YEAR_MAX - 99, TWO_DIGIT_YEAR_MAX - 90).any():
        is_in_last_decade = is_in_year_range(seconds, TWO_DIGIT_YEAR_MAX - 9, TWO_DIGIT_YEAR_MAX)
        reject_two_digit_years(is_string & is_in_last_decade, "could be in either century")
    return seconds


def _index_rounded_categories(categories: Sequence[str]) -> dict[float, int]:
    """Return the index of each large integer among `categories` by value, if all of them are float64 values.

    Models of formats 1 and 2 rounded such categories, so a cell must be rounded in the same way to match them.
    """
    index_by_number = {}
    for index, category in enumerate(categories):
        number = parse_number(category, None)
        if number is not None and abs(number) >= MIN_INEXACT_INTEGER:
            if category.removeprefix("-").isdecimal() and int(category) != number:
                return {}
            index_by_number[number] = index
    return index_by_number


def encode_categories(table: Table, column_name: str, categories: Sequence[str], salt: str | None = None) -> Array:
    """Return the index in `categories` of each cell of `column_name`, or -1, with shape (row_count,).

    A cell without an exact match takes the category with the same `make_category_key`, if there is exactly one.
    If `salt` is not None, `categories` are hashed with it, and each distinct cell is hashed once.
    """
    index_by_category = {normalize_unicode(category): index for index, category in enumerate(categories)}
    index_by_key: dict[str, int] = {}
    for index, category in enumerate(categories):
        key = extract_stored_key(category, salt)
        index_by_key[key] = -1 if key in index_by_key else index
    column = table.columns[column_name]
    if has_inexact_integers(column.numbers) and (index_by_number := _index_rounded_categories(categories)):
        column = replace(column, rounding_errors=None)
        index_by_category |= {format_numeric_category(number): index for number, index in index_by_number.items()}
    codes, observed_categories = column.to_categorical()
    category_indices = (
        index_by_category[category]
        if category in index_by_category
        else index_by_key.get(extract_stored_key(category, salt), -1)
        for category in (hash_category(normalize_unicode(text), salt) for text in observed_categories)
    )
    return np.fromiter(category_indices, np.int32, len(observed_categories))[codes]


def compute_labelled_mask(table: Table, target_names: Sequence[str], is_classification: bool) -> Array:
    """Return a mask with shape (row_count,) of the rows that have a value in every column of `target_names`.

    If `is_classification`, a string such as None is a class label, not a missing value.
    """
    is_labelled = np.ones(len(table), bool)
    for name in target_names:
        column = table.columns[name]
        is_labelled &= ~column.compute_missing_mask()
        if column.codes is not None and not is_classification:
            is_missing_marker = [normalize_text(string) in NUMERIC_MISSING_MARKERS for string in column.strings]
            is_labelled &= ~take_with_default(is_missing_marker, column.codes, False, bool)
    return is_labelled


def parse_numeric_targets(table: Table, target_names: Sequence[str]) -> Array:
    """Return the columns `target_names` as regression targets, with shape (row_count, output_count)."""
    for name in target_names:
        if table.columns[name].is_datetime:
            raise table.make_input_error(0, name, "a target cannot be a date. Convert it to a number first.")
    error_hint = " A target of class labels needs --loss logistic."
    return np.column_stack([parse_quantity_column(table, name, error_hint) for name in target_names])


def parse_weight_column(table: Table, column_name: str) -> Array:
    """Return `column_name` as sample weights with shape (row_count,): 0, or from 1 / `MAX_WEIGHT` to `MAX_WEIGHT`."""
    if table.columns[column_name].is_datetime:
        raise table.make_input_error(
            0, column_name, "a weight cannot be a date. Name another column with --weight-column."
        )
    weights = parse_numeric_column(table, column_name)
    is_valid = (weights == 0) | ((weights >= 1 / MAX_WEIGHT) & (weights <= MAX_WEIGHT))
    if not is_valid.all():
        row_index = int(is_valid.argmin())
        weight = weights[row_index]
        cause = "is missing" if np.isnan(weight) else "is negative" if weight < 0 else "is out of range"
        remedy = f"Give a number from {1 / MAX_WEIGHT:g} to {MAX_WEIGHT:g}, or 0 to exclude the row."
        raise table.make_input_error(row_index, column_name, f"the weight {cause}. {remedy}")
    return weights


def encode_class_targets(class_indices: Array, class_count: int) -> Array:
    """One-hot encode `class_indices`, which has shape (row_count,).

    Returns:
        Targets with shape (row_count, class_count), or for two classes (row_count, 1): the indicator of class 1.
    """
    return (class_indices[:, None] == (np.arange(class_count) if class_count > 2 else 1)).astype(np.float64)
