"""Column type inference from counts of cell types. The counts contain no cell values and can be summed over sites."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

import numpy as np

from dgd_mpi.errors import InputError
from dgd_mpi.io.dates import (
    TWO_DIGIT_YEAR_MAX,
    detect_date_orders,
    find_time_zone,
    has_calendar_fields,
    has_date_shape,
    is_date_or_time,
    is_greenwich_time,
    parse_date,
)
from dgd_mpi.io.durations import parse_duration
from dgd_mpi.io.number_format import (
    BOOLEAN_VALUES,
    LETTER_BOOLEAN_VALUES,
    NUMERIC_MISSING_MARKERS,
    extract_unit,
    has_unit,
    is_numeric_text,
    normalize_text,
)
from dgd_mpi.io.numeric_dates import (
    MIN_NUMERIC_DATE_FRACTION,
    count_numeric_dates,
    find_year_last_dates,
    insert_date_separators,
    is_in_year_range,
)
from dgd_mpi.io.table import Column, Table
from dgd_mpi.utils.arrays import Array

CELL_SAMPLE_SIZE = 300  # numeric cells, and string cells, that an agent classifies per column
MIN_IDENTIFIER_UNIQUE_FRACTION = 0.9
MIN_ROWS_PER_CATEGORY = 20  # with fewer rows per distinct value, many unparsed dates would not be kept as categories
MAX_CATEGORIES_WITH_UNIT = 12  # "36 months" and "60 months" are categories; more distinct values are measurements
MAX_TIME_OF_DAY_SECONDS = 48 * 3600  # timetables write 25:10:00 for a time after midnight
CENTURY_CUTOFF_MARGIN_YEARS = 20  # see `has_past_dates`

TypeCounts = Counter[str]
_CELL_TYPES = ("number", "date", "unit", "string", "boolean")
# Every key of a TypeCounts, in a fixed order, so that the counts can be aggregated as an array.
TYPE_COUNT_KEYS = (
    # For each cell type, the estimated number of cells and the number of distinct values in the sample.
    *(key for cell_type in (*_CELL_TYPES, "missing marker") for key in (cell_type, f"distinct {cell_type}")),
    "text",  # cells stored as strings, of any cell type
    "singleton text",  # those whose string occurs once at its site
    "fractional unit",  # sampled distinct quantities with a fraction, a currency symbol or a percent sign
    "varied unit",  # sites with many distinct quantities that mostly share one or two units
    "numeric date",  # numbers that match a numeric date format
    "certain numeric date",  # those that need no other dates in their column to count as dates
    "distant date",  # date strings near either end of the default window of two-digit years, or outside it
    "recent date",  # date strings near the present
    "unparsed date",  # strings that resemble dates but cannot be parsed
    "possible date",  # strings for which `is_possible_date` is true
    "possible value",  # possible dates, and strings that `_find_possible_measurements` selects
    "zoned date",  # dates and times with a time zone
    "local date",  # those without one, except dates written as numbers or in GMT
    "duration",  # typed durations, and strings that can be read as durations
    "certain duration",  # those that cannot be times of day or quantities in another unit
    "varied duration",  # sites with too many distinct durations for them to be categories
    "letter boolean",  # the strings t and f
    "unparsed number",  # decimal numbers with unrecognised symbols around them
    "dmy",  # sites with a date that must have its day first
    "mdy",  # sites with a date that must have its month first
    "absent",  # sites at which the column has no values; set by the code that aggregates the counts
)

_DECIMAL_WITH_SYMBOLS_PATTERN = re.compile(r"[^\w.,]*\d+[.,]\d+[^\w.,]*")
_SINGLE_UNIT_ISO_PATTERN = re.compile(r"p\d+[ymwd]")  # P12M is as likely to be a code as twelve months
_WHOLE_DAYS_PATTERN = re.compile(r"-?\d+ ?(?:days|d)|-?p\d+d")
_VALUE_PATTERN = re.compile(
    r"(?<![\w.,])\d+[.,]\d+(?![.,]?\d)"  # a decimal fraction, but no part of an address such as 10.0.0.1
    r"|\d:[0-5]\d(?!\w)"  # a time
    r"|^\d+ ?[^\d\s]+ \d+ ?[^\d\s]+$|^\d+ ?[\u00b0'] ?\d"  # a quantity in two units, such as 5 ft 11 in
    r"|^\d{1,3} ?/ ?\d{1,3}$"  # a ratio, such as a blood pressure
)


def _classify_cell(normalized_text: str) -> str:
    """Return one of `_CELL_TYPES`, or "missing marker"."""
    if normalized_text in NUMERIC_MISSING_MARKERS:
        return "missing marker"
    if normalized_text in BOOLEAN_VALUES:
        return "boolean"
    if is_numeric_text(normalized_text):
        return "number"
    if is_date_or_time(normalized_text):
        return "date"
    return "unit" if has_unit(normalized_text) and not has_date_shape(normalized_text) else "string"


def is_possible_date(normalized_text: str) -> bool:
    """Return whether `normalized_text` is a date or time, resembles a date, or has valid calendar fields."""
    return has_date_shape(normalized_text) or has_calendar_fields(normalized_text) or is_date_or_time(normalized_text)


def _find_possible_measurements(normalized_texts: Sequence[str]) -> list[bool]:
    """Return whether each of a column's distinct `normalized_texts` seems to be a measurement.

    A measurement differs from another cell only in its digits, unlike free text that happens to contain a number.
    """
    templates = [re.sub(r"[+-]?\d+", "0", text) for text in normalized_texts]
    template_counts = Counter(templates)
    return [
        template_counts[template] > 1 and bool(_VALUE_PATTERN.search(text))
        for text, template in zip(normalized_texts, templates, strict=True)
    ]


def _sample_numbers(numbers: Array) -> Array:
    return numbers[:: len(numbers) // CELL_SAMPLE_SIZE + 1]


def _count_date_periods(normalized_texts: Sequence[str]) -> dict[str, int]:
    """Return the counts "distant date" and "recent date" of `normalized_texts`."""
    seconds = np.array([parse_date(text, "dmy") or parse_date(text, "mdy") for text in normalized_texts], float)
    seconds, margin, present_year = seconds[~np.isnan(seconds)], CENTURY_CUTOFF_MARGIN_YEARS, datetime.now(UTC).year
    is_central = is_in_year_range(seconds, TWO_DIGIT_YEAR_MAX - 99 + margin, TWO_DIGIT_YEAR_MAX - margin)
    is_recent = is_in_year_range(seconds, present_year - margin, present_year + margin)
    return {"distant date": int(np.count_nonzero(~is_central)), "recent date": int(np.count_nonzero(is_recent))}


def count_cell_types(column: Column) -> TypeCounts:
    """Return the nonzero counts of `TYPE_COUNT_KEYS` for `column`, estimated from evenly spaced cells."""
    counts: TypeCounts = Counter()
    numbers = column.numbers[~np.isnan(column.numbers)]
    if len(numbers) and find_year_last_dates(_sample_numbers(numbers)).mean() >= MIN_NUMERIC_DATE_FRACTION:
        column = insert_date_separators(column)
        numbers = column.numbers[~np.isnan(column.numbers)]
    cell_type = "date" if column.is_datetime else "number"
    counts[cell_type] = len(numbers)
    sample = _sample_numbers(numbers)
    counts[f"distinct {cell_type}"] = len(set(sample.tolist()))
    if column.is_datetime and column.has_time_zone is not None:
        counts["zoned date" if column.has_time_zone else "local date"] = len(numbers)
    if column.is_duration:
        counts["duration"] = counts["certain duration"] = len(numbers)
    elif counts["number"]:
        counts["numeric date"], counts["certain numeric date"] = (
            len(numbers) * date_count // len(sample) for date_count in count_numeric_dates(sample)
        )
    if column.codes is None:
        return +counts
    codes = column.codes[column.codes >= 0]
    stride = len(codes) // CELL_SAMPLE_SIZE + 1
    unit_counts: Counter[str | None] = Counter()
    duration_texts = []
    sample_counts = Counter(codes[::stride].tolist())
    texts = [normalize_text(column.strings[code]) for code in sample_counts]
    measurement_flags = _find_possible_measurements(texts)
    for (code, sample_count), text, is_measurement in zip(sample_counts.items(), texts, measurement_flags, strict=True):
        cell_type, cell_count = _classify_cell(text), sample_count * stride
        counts[cell_type] += cell_count
        counts[f"distinct {cell_type}"] += 1
        counts["letter boolean"] += cell_count * (column.strings[code] in LETTER_BOOLEAN_VALUES)
        may_be_date = is_possible_date(text)
        counts["possible date"] += cell_count * may_be_date
        counts["possible value"] += cell_count * (may_be_date or is_measurement)
        if (seconds := parse_duration(text)) is not None:
            duration_texts.append(text)
            counts["duration"] += cell_count
            is_certain = (cell_type == "string" and not _SINGLE_UNIT_ISO_PATTERN.fullmatch(text)) or (
                cell_type == "date" and seconds > MAX_TIME_OF_DAY_SECONDS
            )
            counts["certain duration"] += cell_count * is_certain
        if cell_type == "date" and not is_greenwich_time(text):
            counts["zoned date" if find_time_zone(text) else "local date"] += cell_count
        elif cell_type == "unit":
            unit_counts[extract_unit(text)] += 1
            counts["fractional unit"] += bool(re.search(r"\d[.,]\d|[$€£¥₹%]", text))
        elif cell_type == "string" and has_date_shape(text):
            counts["unparsed date"] += cell_count
        elif cell_type == "string" and _DECIMAL_WITH_SYMBOLS_PATTERN.fullmatch(text):
            counts["unparsed number"] += cell_count
    if MIN_ROWS_PER_CATEGORY * counts["distinct string"] * stride <= counts["string"]:
        del counts["unparsed date"], counts["unparsed number"]  # they repeat often enough to be categories
    counts["text"] = len(codes)
    counts["singleton text"] = int(np.count_nonzero(np.bincount(codes) == 1))
    # Measurements share one or two units, whereas the suffixes of house or seat numbers vary.
    common_unit_count = sum(count for _, count in unit_counts.most_common(2))
    quantity_count = unit_counts.total()
    counts["varied unit"] = int(
        quantity_count > MAX_CATEGORIES_WITH_UNIT and 3 * common_unit_count > 2 * quantity_count
    )
    counts["varied duration"] = int(len(duration_texts) > MAX_CATEGORIES_WITH_UNIT)
    # pandas, polars and databases omit the time from a whole number of days.
    whole_day_count = sum(bool(_WHOLE_DAYS_PATTERN.fullmatch(text)) for text in duration_texts)
    if counts["varied duration"] and 2 * whole_day_count > len(duration_texts):
        counts["certain duration"] += whole_day_count
    if counts["date"]:
        counts.update(detect_date_orders(column.strings))
        counts.update(_count_date_periods(texts))
    return +counts


def _count_cells(type_counts: TypeCounts) -> int:
    return sum(type_counts[cell_type] for cell_type in _CELL_TYPES)


def has_durations(type_counts: TypeCounts) -> bool:
    """Return whether the column with `type_counts` holds durations, which are read as numbers of seconds.

    A few distinct durations among other strings, such as "1 year 6 months" and "adult", are categories.
    """
    min_fraction = 0.5 if type_counts["varied duration"] else 1.0
    return bool(type_counts["certain duration"]) and type_counts["duration"] >= min_fraction * _count_cells(type_counts)


def is_majority_of_cells(type_counts: TypeCounts, key: str) -> bool:
    """Return whether `key`, such as "possible date", counts most of the strings and numbers in `type_counts`."""
    return 2 * type_counts[key] > type_counts["text"] + type_counts["number"]


def has_only_booleans(type_counts: TypeCounts) -> bool:
    """Return whether every cell in `type_counts` is true or false, in full or as PostgreSQL's t and f."""
    return 0 < _count_cells(type_counts) == type_counts["boolean"] + type_counts["letter boolean"]


def infer_time_zone_use(type_counts: TypeCounts) -> bool | None:
    """Return whether most dates in `type_counts` have a time zone, or None if all are numbers or in GMT."""
    zoned_count, local_count = type_counts["zoned date"], type_counts["local date"]
    return zoned_count >= local_count if zoned_count + local_count else None


def has_past_dates(type_counts: TypeCounts) -> bool:
    """Return whether the two-digit years in `type_counts` end at the present year, as in dates of birth, not in 2068.

    The century changes at whichever of the two has fewer dates near it.
    """
    return type_counts["distant date"] > type_counts["recent date"]


def infer_column_kind(type_counts: TypeCounts) -> str:
    """Return "empty", "number", "date", "identifier" or "category" for `type_counts`, ignoring rare strings."""
    cell_count = _count_cells(type_counts)
    distinct_count = sum(type_counts[f"distinct {cell_type}"] for cell_type in _CELL_TYPES)

    def is_majority(*cell_types: str) -> bool:
        """Return whether `cell_types` cover at least half of the cells, or most of the distinct values."""
        return (
            2 * sum(type_counts[cell_type] for cell_type in cell_types) >= cell_count
            or 2 * sum(type_counts[f"distinct {cell_type}"] for cell_type in cell_types) > distinct_count
        )

    if not cell_count:
        return "empty"
    if has_durations(type_counts):
        return "number"
    numeric_date_count = type_counts["numeric date" if type_counts["date"] else "certain numeric date"]
    if is_majority("date") or (
        is_majority("date", "number") and numeric_date_count >= MIN_NUMERIC_DATE_FRACTION * type_counts["number"]
    ):
        return "date"
    if is_majority("number") or type_counts["boolean"] + type_counts["number"] == cell_count:
        return "number"
    # In the next three cases conversion fails and reports the first invalid cell, so the column is never just dropped.
    if is_majority("number", "unit") and type_counts["fractional unit"] + type_counts["varied unit"]:
        return "number"
    if 2 * (type_counts["number"] + type_counts["unparsed number"]) >= cell_count:
        return "number"
    if 2 * (type_counts["date"] + type_counts["unparsed date"]) >= cell_count:
        return "date"
    return "identifier" if type_counts["singleton text"] >= MIN_IDENTIFIER_UNIQUE_FRACTION * cell_count else "category"


def infer_date_order(type_counts_by_column: Mapping[str, TypeCounts]) -> str | None:
    """Return "dmy" or "mdy" if the date columns in `type_counts_by_column` imply that order, otherwise None.

    Raises:
        InputError: Both orders occur.
    """
    column_by_order = {
        order: name
        for name, type_counts in type_counts_by_column.items()
        if infer_column_kind(type_counts) == "date"
        for order in ("dmy", "mdy")
        if type_counts[order]
    }
    if len(column_by_order) > 1:
        raise InputError(
            f"Some dates have the day first (in {column_by_order['dmy']!r}) and some the month "
            f"(in {column_by_order['mdy']!r}). "
            "Write all like 2024-01-31, or give --date-order to find the lines that differ."
        )
    return next(iter(column_by_order), None)


def has_distinct_integers(column: Column) -> bool:
    """Return whether every cell of `column` is an integer, and no two are equal."""
    if column.is_datetime or column.is_duration or column.codes is not None:
        return False
    for numbers in column.numbers[:CELL_SAMPLE_SIZE], column.numbers:  # a short prefix rules out most columns
        if np.any(numbers != np.floor(numbers)) or len(np.unique(numbers)) < len(numbers):
            return False
    return True


def is_possible_row_counter(table: Table, column_name: str, is_unnamed: bool) -> bool:
    """Return whether a column is the index of the rows in their source, from 0 or 1.

    Args:
        table: Any of the source's rows, in their order.
        column_name: The column to test.
        is_unnamed: Whether the header has no name for it. That is how a data frame writes its index, which may have
            been filtered or shuffled.
    """
    column = table.columns[column_name]
    if not has_distinct_integers(column):
        return False
    if is_unnamed or not len(table):
        return True
    # Lines above the first row make the offset negative. Blank lines between rows change it, but not the step.
    offsets = column.numbers - table.line_numbers
    has_unit_step = np.all(offsets == offsets[0]) or np.all(np.diff(column.numbers) == 1)
    return bool(has_unit_step and column.numbers[0] >= 0 >= offsets[0])
