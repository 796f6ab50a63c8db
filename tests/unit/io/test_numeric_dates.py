"""Detecting and decoding dates that are written as numbers."""

from datetime import datetime, timedelta

import numpy as np
import pytest

from dgd_mpi.errors import InputError
from dgd_mpi.io.conversion import parse_date_column

from support.text_columns import (
    DATES,
    SPREADSHEET_EPOCH,
    TIMESTAMPS,
    build_table,
    infer_kind,
    parse_inferred_dates,
    to_unix_seconds,
)

DATE_SECONDS = list(map(to_unix_seconds, DATES))
NUMERIC_NOTATIONS = {
    "yyyymmddhhmmss": lambda timestamp: f"{timestamp:%Y%m%d%H%M%S}",
    "spreadsheet": lambda timestamp: (timestamp - SPREADSHEET_EPOCH) / timedelta(1),
    "julian-day": lambda timestamp: to_unix_seconds(timestamp) / 86400 + 2440587.5,
    "spss": lambda timestamp: (timestamp - datetime(1582, 10, 14)).total_seconds(),
    "unix-seconds": to_unix_seconds,
    "unix-milliseconds": lambda timestamp: int(to_unix_seconds(timestamp)) * 1000,
}


@pytest.mark.parametrize("notation", NUMERIC_NOTATIONS)
def test_numeric_date_notation_round_trips(notation):
    timestamps = sorted(TIMESTAMPS) if notation == "spreadsheet" else TIMESTAMPS
    cells = list(map(NUMERIC_NOTATIONS[notation], timestamps))
    expected = list(map(to_unix_seconds, timestamps))
    assert parse_inferred_dates(cells, "c0") == expected
    assert parse_date_column(build_table(cells[:1], "c0"), "c0", None) == expected[:1]


def test_unsorted_spreadsheet_days_are_dates_only_beside_text_dates():
    serials = [(date - SPREADSHEET_EPOCH).days for date in DATES]
    assert infer_kind(serials, "date") == "number"
    assert parse_inferred_dates([f"{DATES[0]:%Y-%m-%d}", *serials[1:]], "c0") == DATE_SECONDS


@pytest.mark.parametrize(
    ("low", "high"),
    [(40_000, 46_000), (1, 366), (1990, 2024), (190_000, 210_000), (19_000_000, 21_000_000), (10**8, 2 * 10**9),
     (10**9, 10**9 + 1000)],
)  # fmt: skip
def test_non_date_numbers_remain_numeric(low, high):
    assert infer_kind(np.random.default_rng(1).integers(low, high, 200), "timestamp") == "number"


@pytest.mark.parametrize("date_format", ["%m%d%Y", "%d%m%Y", "%Y%m"])
def test_date_digits_are_detected_under_any_name(date_format):
    texts = [date.strftime(date_format) for date in DATES]
    expected = [to_unix_seconds(datetime.strptime(text, date_format)) for text in texts]
    assert parse_inferred_dates(list(map(int, texts)), "price") == expected


@pytest.mark.parametrize("date_format", ["%m%d%Y", "%d%m%Y"])
def test_ambiguous_year_last_digits_require_date_order(date_format):
    with pytest.raises(InputError, match="Give --date-order"):
        parse_inferred_dates([date.replace(day=1).strftime(date_format) for date in DATES], "date")
