"""Parsing dates and times in the formats that common programs export."""

from datetime import datetime

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dgd_mpi.errors import InputError
from dgd_mpi.io.dates import is_date_or_time, parse_date
from dgd_mpi.io.number_format import normalize_text

from support.text_columns import DATES, parse_inferred_dates, to_unix_seconds

DATE_FORMATS = [
    "%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d.%m.%y", "%d%b%Y", "%d%b%y", "%d-%b-%y",
    "%d/%b/%Y", "%b %d %Y", "%A, %B %d, %Y", "%a, %d %b %Y", "%Y-%b-%d", "%Y%m%d",
]  # fmt: skip
TIME_FORMATS = [
    " %H:%M:%S", "T%H:%M:%SZ", ":%H:%M:%S.000", "-%H.%M.%S.000000", " %I.%M.%S.000000000 %p", " %H.%M.%S",
    "  %I:%M:%S:000%p", ", %I:%M:%S %p", " %H:%M:%S UTC", " %H:%M:%S +0000", " %H:%M:%S.0000000 +00:00",
]  # fmt: skip


@pytest.mark.parametrize("date_format", DATE_FORMATS)
@settings(derandomize=True, deadline=None, max_examples=30, database=None)
@given(st.datetimes(datetime(1969, 1, 1), datetime(2068, 12, 31)))
def test_parse_date_round_trips_with_every_time_format(date_format, timestamp):
    timestamp = timestamp.replace(microsecond=0)
    date_order = "mdy" if date_format.startswith("%m") else "dmy"
    for time_format in TIME_FORMATS:
        cell = timestamp.strftime(date_format + time_format)
        assert parse_date(normalize_text(cell), date_order) == to_unix_seconds(timestamp), cell


@pytest.mark.parametrize("date_format", DATE_FORMATS)
def test_date_column_is_parsed_regardless_of_name(date_format):
    cells = [date.strftime(date_format) for date in DATES]
    assert parse_inferred_dates(cells, "id") == list(map(to_unix_seconds, DATES))


ISO_DATE_BY_CELL = {
    "Mon Mar 14 18:00:00 2022": "2022-03-14T18",
    "Mon Mar 14 18:00:00 UTC 2022": "2022-03-14T18",
    "Mon Mar 14 2022 19:00:00 GMT+0100 (Central European Time)": "2022-03-14T18",
    "2022-03-14 13:00:00-05": "2022-03-14T18",
    "2022-03-14 18:00:00 CET": "2022-03-14T18",
    "2022-03-14 18.30": "2022-03-14T18:30",
    "14/Mar/2022:23:30:00 +0530": "2022-03-14T18",
    "20220314T180000Z": "2022-03-14T18",
    "18:00 14 Oct 2022": "2022-10-14T18",
    "March 14th, 2022 at 6:00 p.m.": "2022-03-14T18",
    "13.03.2022 24:00": "2022-03-14",
    "14 Sept. 2022": "2022-09-14",
    "MAR2022": "2022-03",
    "Mar-22": "2022-03",
    "03/2022": "2022-03",
    "2022m3": "2022-03",
    "2022q2": "2022-04",
    "2 Q 2022": "2022-04",
    "2022h2": "2022-07",
    "2022w11": "2022-03-14",
    "2022-W11-2": "2022-03-15",
    "11 WK 2022": "2022-03-14",
    "36:15:00": "1970-01-02T12:15",
}


@pytest.mark.parametrize("cell", ISO_DATE_BY_CELL)
def test_parse_date_accepts_export_format(cell):
    assert parse_date(normalize_text(cell), None) == np.datetime64(ISO_DATE_BY_CELL[cell], "s").astype(float)


def test_parse_date_accepts_apostrophe_before_two_digit_year():
    assert parse_date("14 mar '22", None) == to_unix_seconds(datetime(2022, 3, 14))


@pytest.mark.parametrize(
    "cell",
    ["2024-01-31 25:99", "2024-01-31 25:00", "2024-01-31 10:00:99", "31jan2024 13:00 pm", "12:60", "2024-02-30",
     "marble 2024", "12 mayors 2024", "decoy-2024", "2024q5", "2024-13", "1.2.3", "192.168.10.12", "may 12"],
)  # fmt: skip
def test_invalid_date_like_cell_is_rejected(cell):
    assert not is_date_or_time(cell)
    with pytest.raises(InputError, match=r"row 81.*not a date"):
        parse_inferred_dates([*DATES, cell], "when")
