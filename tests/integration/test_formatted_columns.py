"""Fitting on formatted dates and numbers: a column is parsed or rejected, never silently dropped."""

from datetime import datetime, timedelta

import numpy as np
import pytest

import dgd_mpi
from dgd_mpi.errors import InputError
from dgd_mpi.io.conversion import parse_numeric_column

from support.text_columns import DATES, SPREADSHEET_EPOCH, TIMESTAMPS, UNIX_EPOCH, build_table, parse_inferred_dates

TARGETS = np.random.default_rng(1).uniform(1, 9, len(DATES)).round(3)


def fit_column(cells, column_name="x", **settings):
    inputs = {column_name: list(cells), "other": TARGETS}
    return dgd_mpi.fit(inputs, TARGETS, features="linear", iterations=1, **settings)


def assert_single_row_predictions_match(cells, column_name, targets):
    model = dgd_mpi.fit({column_name: cells}, targets, features="linear").model
    np.testing.assert_allclose([model.predict({column_name: [cell]}).item() for cell in cells], targets, atol=0.05)


DATE_COLUMNS = {
    "yyyymmdd": ("day", lambda timestamp: int(f"{timestamp:%Y%m%d}")),
    "spreadsheet": ("date", lambda timestamp: (timestamp - SPREADSHEET_EPOCH).days),
    "dotted-time": ("clock", lambda timestamp: f"{timestamp:%H.%M.%S}"),
    "sas": ("stamp", lambda timestamp: f"{timestamp:%d%b%Y:%H:%M:%S}"),
}


@pytest.mark.parametrize("notation", DATE_COLUMNS)
def test_predict_parses_single_date_as_in_training(notation):
    column_name, encode_timestamp = DATE_COLUMNS[notation]
    cells = list(map(encode_timestamp, sorted(TIMESTAMPS)))
    seconds = np.array(parse_inferred_dates(cells, column_name))
    assert_single_row_predictions_match(cells, column_name, (seconds - seconds.mean()) / seconds.std())


@pytest.mark.parametrize("date_format", ["%m%d%Y", "%d%m%Y"])
def test_predict_parses_year_last_digits_as_in_training(date_format):
    cells = [int(date.strftime(date_format)) for date in DATES]
    assert_single_row_predictions_match(cells, "date", np.array([(date - DATES[0]).days / 365 for date in DATES]))


@pytest.mark.parametrize("minus", ["\u2013", "\u2014", "\u2011", "- ", "'-"])
def test_fit_accepts_minus_sign_variant(minus):
    spec, _ = fit_column(f"{minus}{value}" for value in TARGETS).model.encoding.inputs
    assert (spec.name, spec.kind) == ("x", "number")
    assert parse_numeric_column(build_table([f"{minus}1.5", "2"], "x"), "x").tolist() == [-1.5, 2]


@pytest.mark.parametrize("template", ["\u25b2{}", "[{}]", "<{}", "={}"])
def test_fit_rejects_decimals_with_unknown_symbol(template):
    with pytest.raises(InputError, match=r"row 1, column 'x': .* is not a number"):
        fit_column(map(template.format, TARGETS))


@pytest.mark.parametrize("date_format", ["'%Y-%m-%d", "#%m/%d/%Y#", "%d-%b", "%b %d"])
def test_fit_rejects_delimited_or_yearless_dates(date_format):
    with pytest.raises(InputError, match=r"column 'x': .* is not a date"):
        fit_column(date.strftime(date_format) for date in DATES)


def test_fit_rejects_two_digit_years_with_ambiguous_century():
    dates = [datetime(1960, 3, 14), datetime(1970, 3, 14), *DATES[2:]]
    with pytest.raises(InputError, match="row 1, column 'hired': '14-Mar-60' could be in either century"):
        fit_column((date.strftime("%d-%b-%y") for date in dates), "hired")
    fit_column((date.strftime("%d-%b-%Y") for date in [datetime(2060, 1, 1), *dates[1:]]), "hired")


@pytest.mark.parametrize("separator", "/-.")
def test_fit_rejects_leading_two_digit_years(separator):
    dates = [datetime(2022, 1, 1) + timedelta(days=10 * index) for index in range(len(TARGETS))]
    with pytest.raises(InputError, match="seems to have its year first"):
        fit_column(date.strftime(f"%y{separator}%m{separator}%d") for date in dates)
    fit_column(date.strftime(f"%d{separator}%m{separator}%y") for date in dates)


@pytest.mark.parametrize("placeholder", [datetime(9999, 12, 31), datetime(1, 1, 1)], ids=["max", "min"])
def test_fit_rejects_placeholder_date(placeholder):
    dates = [*DATES[1:], placeholder]
    iso_dates = [date.date().isoformat() for date in dates]
    message = f"row 80, column 'x': {iso_dates[-1]} is a placeholder for a missing date"
    for cells in iso_dates, np.array(dates, "M8[s]"):
        with pytest.raises(InputError, match=message):
            fit_column(cells)
    fit_column(iso_dates, missing=[iso_dates[-1]])


@pytest.mark.parametrize("date_format", ["%m/%d", "%d.%m.", "%d-%m %H:%M", "%Y-%j", "%GW%V%u"])
@pytest.mark.parametrize("repeat_count", [1, 3])
def test_fit_rejects_possible_dates_instead_of_dropping_column(date_format, repeat_count):
    with pytest.raises(InputError, match=r"column 'x'.*date.*--drop"):
        fit_column(TIMESTAMPS[index // repeat_count].strftime(date_format) for index in range(len(TIMESTAMPS)))


def test_fit_treats_repeated_match_scores_as_categories():
    assert fit_column(["1-1", "2-1", "1-2", "3-1", "2-2"] * 16).model.encoding.inputs[0].kind == "category"


@pytest.mark.parametrize(
    ("column_format", "invalid_cell", "cause"),
    [("%Y-%m-%d", "18:00", "is a time with no date"), ("%H:%M", f"{TIMESTAMPS[0]:%Y-%m-%d}", "has a date")],
    ids=["time-among-dates", "date-among-times"],
)
def test_column_cannot_mix_dates_with_times_of_day(column_format, invalid_cell, cause):
    cells = [timestamp.strftime(column_format) for timestamp in TIMESTAMPS]
    run = fit_column(cells)
    with pytest.raises(InputError, match=f"row 1, column 'x': the cell {cause}"):
        run.predict({"x": [invalid_cell], "other": [1]})
    with pytest.raises(InputError, match=f"row 80, column 'x': the cell {cause}"):
        fit_column([*cells[1:], invalid_cell])


def test_dates_around_unix_epoch_are_not_times_of_day():
    cells = [str(UNIX_EPOCH + timedelta(days=100 * step)) for step in range(-40, 40)]
    assert len(fit_column(cells).predict({"x": cells, "other": TARGETS})) == len(cells)


@pytest.mark.parametrize(
    "template",
    ["{a} ft {b} in", "{a} Tage 04:{b}:00", "1{a}/{b}", "POINT({a}.5 -{b}.25)", "[0.{a}, 0.{b}]", "{a}\u00b0{b}'N"],
)
def test_fit_drops_unparsed_measurements_under_their_cause(template):
    cells = [template.format(a=index, b=10 + index % 50) for index in range(len(TARGETS))]
    notes = " ".join(fit_column(cells).report["notes"])
    assert "numbers in an unsupported format: 'x'" in notes
    assert "high-cardinality" not in notes


@pytest.mark.parametrize(
    "template",
    [
        "ICD {0}.8",
        "10.1000/j.{0}",
        "{0} W 68th",
        "https://example.org/1.2/{0}",
        "P{0}M",
        "555-01{0:02}",
        "10.0.{0}.1",
        "user{0}@example.org",
        "{0} Main St",
        "paid 1.50 to {1}{2}",
        "{1}{0:07x}",
    ],
)
def test_fit_drops_identifiers_that_contain_numbers(template):
    cells = [template.format(index, chr(97 + index % 26), chr(97 + index // 26)) for index in range(len(TARGETS))]
    assert fit_column(cells).model.encoding.input_names == ["other"]
