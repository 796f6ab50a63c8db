"""Converting table columns to numbers and dates, and the errors for cells that cannot be converted."""

from datetime import datetime
from functools import partial

import pytest

from dgd_mpi.errors import InputError
from dgd_mpi.io.conversion import parse_date_column, parse_numeric_column, parse_plain_column

from support.table_files import NUMERIC_TABLE, format_numeric_rows, read_content
from support.text_columns import DATES, TIMESTAMPS, build_table, infer_kind, parse_inferred_dates, to_unix_seconds

AMBIGUOUS_CELL = "10.11.12"
SECONDS_AS_TIME = 10 * 3600 + 11 * 60 + 12
SECONDS_AS_DATE = to_unix_seconds(datetime(2012, 11, 10))


def test_parse_date_column_rejects_non_date_number():
    for cells in ([f"{date:%Y%m%d}" for date in DATES], DATES):
        with pytest.raises(InputError, match=r"row 81.*99999999 is a number.*--missing"):
            parse_inferred_dates([*cells, 99999999], "day")


def test_parse_date_column_resolves_dotted_cell_from_other_cells():
    times = [*(f"{timestamp:%H.%M.%S}" for timestamp in TIMESTAMPS), AMBIGUOUS_CELL]
    expected = [*(to_unix_seconds(timestamp) % 86400 for timestamp in TIMESTAMPS), SECONDS_AS_TIME]
    assert parse_inferred_dates(times, "start") == expected
    dates = [*(f"{date:%d.%m.%y}" for date in DATES), AMBIGUOUS_CELL]
    assert parse_inferred_dates(dates, "time")[-1] == SECONDS_AS_DATE
    with pytest.raises(InputError, match="row 3"):
        parse_inferred_dates([AMBIGUOUS_CELL, "11.11.12", "00.00.00"], "start")


def test_parse_date_column_resolves_ambiguous_cell_from_training_mean():
    interpretations_by_cell = {
        AMBIGUOUS_CELL: [SECONDS_AS_TIME, SECONDS_AS_DATE],
        "1999031418": [1999031418, to_unix_seconds(datetime(1999, 3, 14, 18))],
    }
    for cell, interpretations in interpretations_by_cell.items():
        for expected in interpretations:
            table = build_table([cell], "time")
            assert parse_date_column(table, "time", None, reference_seconds=expected + 5000) == [expected]


@pytest.mark.parametrize(("first_year", "last_year"), [(1935, 2014), (1950, 1990), (1975, 2030), (2020, 2060)])
def test_parse_date_column_infers_century_from_values(first_year, last_year):
    dates = [datetime(year, 3, 14) for year in range(first_year, last_year + 1)]
    table = build_table([date.strftime("%d-%b-%y") for date in dates], "c0")
    assert parse_date_column(table, "c0", None).tolist() == list(map(to_unix_seconds, dates))


@pytest.mark.parametrize("reference_seconds", [None, to_unix_seconds(DATES[0])], ids=["training", "prediction"])
def test_parse_date_column_suggests_schema_only_in_training(reference_seconds):
    with pytest.raises(InputError, match="a number where dates are expected") as error:
        parse_date_column(build_table(["2024-01-31", 0], "sold"), "sold", None, reference_seconds)
    assert ("--schema" in str(error.value)) == (reference_seconds is None)


@pytest.mark.parametrize("template", ["{} kg", "{} sq ft", "{} km per h", "$({}.50)", "(${}.50)", "({}.5) EUR"])
def test_parse_numeric_column_rejects_units_with_advice_to_keep_sign(template):
    cells = [template.format(number) for number in range(1, 90)]
    assert infer_kind(cells, "x") == "number"
    with pytest.raises(InputError, match="keep any minus sign or parentheses"):
        parse_numeric_column(build_table(cells, "x"), "x")


CONFIDENTIAL_CELL_CASES = {
    "short-row": ("Smith,1", parse_numeric_column, "Smith"),
    "string-as-number": ("Smith,1,2", parse_numeric_column, "Smith"),
    "string-as-plain": ("Smith,1,2", parse_plain_column, "Smith"),
    "out-of-range": ("7.5e200,1,2", parse_numeric_column, "7.5e+200"),
    "string-as-date": ("Smith,1,2", partial(parse_date_column, date_order=None), "Smith"),
    "number-as-date": ("1,1,2", partial(parse_date_column, date_order=None), str(NUMERIC_TABLE[0, 0])),
}


@pytest.mark.parametrize("case", CONFIDENTIAL_CELL_CASES)
def test_redacted_message_omits_quoted_cell(case, tmp_path):
    last_line, parse_column, quoted_cell = CONFIDENTIAL_CELL_CASES[case]
    with pytest.raises(InputError) as error:
        _, table = read_content(tmp_path, "a,b,c\n" + format_numeric_rows() + last_line + "\n")
        parse_column(table, "a")
    assert quoted_cell in str(error.value)
    assert quoted_cell not in error.value.redacted_message
