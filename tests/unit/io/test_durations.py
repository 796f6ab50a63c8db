"""Parsing durations, and deciding which columns hold them."""

from datetime import timedelta

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dgd_mpi.errors import InputError
from dgd_mpi.io.durations import parse_duration
from dgd_mpi.io.number_format import normalize_text
from dgd_mpi.loading.prediction_input import encode_array

from support.encoding import find_input, fit_encoding

DURATIONS = pd.to_timedelta(range(1, 61), unit="h")


@settings(derandomize=True, deadline=None, database=None)
@given(st.timedeltas(timedelta(days=-50_000), timedelta(days=50_000)))
def test_parse_duration_round_trips(duration):
    for cell in (str(duration), str(pd.Timedelta(duration)), pd.Timedelta(duration).isoformat()):
        assert parse_duration(normalize_text(cell)) == pytest.approx(duration.total_seconds(), abs=1e-6), cell


@pytest.mark.parametrize(
    ("cell", "expected_hours"),
    [("1 year 2 mons 3 days", 10278), ("-1 days -02:00:00", -26), ("-01 02:30:00.0", -26.5), ("1h30m", 1.5)],
)
def test_parse_duration_accepts_interval_notation(cell, expected_hours):
    assert parse_duration(cell) == 3600 * expected_hours


@pytest.mark.parametrize("cell", ["", "p", "pt", "p1", "12", "3 miles", "1 day ago", "12:60:00", "1m 80cm"])
def test_parse_duration_rejects_other_text(cell):
    assert parse_duration(cell) is None


def test_few_durations_with_one_unit_are_categories():
    encoding, _ = fit_encoding([{"x": ["36 months", "60 months", "30 days"] * 20}])
    assert find_input(encoding).kind == "category"


def test_training_rejects_plain_numbers_among_durations():
    with pytest.raises(InputError, match="site 1, row 1, column 'x': the cell has no unit of time"):
        fit_encoding([{"x": DURATIONS.astype(str)}, {"x": range(30)}])


def test_prediction_rejects_duration_for_numeric_input():
    encoding, _ = fit_encoding([{"x": range(0, 120, 2)}])
    with pytest.raises(InputError, match="row 1, column 'x'"):
        encode_array(encoding, {"x": ["1 days 02:00:00"], "noise": [0]})


def test_time_input_accepts_duration_in_any_form():
    encoding, _ = fit_encoding([{"x": [f"{hour}:00:00" for hour in range(40)]}])
    expected = encode_array(encoding, {"x": ["26:00:00"], "noise": [0]})
    for cells in (["1 day 02:00:00"], DURATIONS[25:26], [timedelta(hours=26)]):
        assert encode_array(encoding, {"x": cells, "noise": [0]}).tolist() == expected.tolist()


@pytest.mark.parametrize(
    "categories", [["1 year 6 months", "2 years", "unknown"], ["P7D", "P14D", "adult"], ["P1M", "P3M", "P1Y"]]
)
def test_few_duration_like_codes_are_categories(categories):
    assert set(find_input(fit_encoding([{"x": categories * 30}])[0]).categories) == set(categories)


def test_varied_iso_days_are_durations():
    assert find_input(fit_encoding([{"x": [f"P{day}D" for day in range(60)]}])[0]).is_duration


def test_duration_column_accepts_clock_without_seconds():
    encoding = fit_encoding([{"x": [f"{hour}:07:00" for hour in range(25, 85)] + ["22:07"]}], drop=("noise",))[0]
    short_row, full_row = encode_array(encoding, {"x": ["22:07", "22:07:00"]}).tolist()
    assert find_input(encoding).is_duration
    assert short_row == full_row
