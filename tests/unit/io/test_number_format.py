"""Parsing numbers with locale-specific separators and signs."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dgd_mpi.io.number_format import ParseOptions, detect_decimal_mark

property_settings = settings(derandomize=True, deadline=None, max_examples=30, database=None)


@pytest.mark.parametrize("negative_template", ["-{}", "\u2212{}", "({})", "( {} )", "{}-"])
@property_settings
@given(st.integers(-(10**13), 10**13), st.sampled_from([",.", ".,", " ,", "'.", "\u00a0,"]), st.booleans())
def test_parse_cell_round_trips_currency_amount(negative_template, cents, separators, is_grouped):
    digits = f"{abs(cents) / 100:{',' * is_grouped}.2f}".translate(str.maketrans(",.", separators))
    cell = negative_template.format(digits) if cents < 0 else digits
    assert ParseOptions(decimal_mark=detect_decimal_mark([cell])).parse_cell(cell) == cents / 100


@property_settings
@given(st.floats(allow_nan=False), st.sampled_from(["{!r}", "{:.17e}", "{:+.17G}"]))
def test_parse_cell_round_trips_float(value, template):
    assert ParseOptions().parse_cell(template.format(value)) == value


@pytest.mark.parametrize("cell", ["(-12)", "-12-", "(12", "12)", "(1)(2)", "1-2", "()"])
def test_parse_cell_rejects_ambiguous_sign(cell):
    assert ParseOptions().parse_cell(cell) is None
