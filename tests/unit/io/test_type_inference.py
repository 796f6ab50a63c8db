"""Inferring the kind of a column of text cells."""

import pytest

from dgd_mpi.errors import InputError

from support.text_columns import TIMESTAMPS, infer_kind, parse_inferred_dates

UNSUPPORTED_DATE_COLUMNS = {
    "german": "%d. März %Y %H:%M",
    "japanese": "%Y年%m月%d日",
    "french-time": "%Y-%m-%d %Hh%M",
}


@pytest.mark.parametrize("case", UNSUPPORTED_DATE_COLUMNS)
def test_unsupported_date_format_is_rejected_unless_categorical(case):
    cells = [timestamp.strftime(UNSUPPORTED_DATE_COLUMNS[case]) for timestamp in TIMESTAMPS]
    with pytest.raises(InputError, match=r"row 1.*2024-01-31.*--drop"):
        parse_inferred_dates(cells * 3, "x")
    assert infer_kind(cells[:3] * 40, "x") == "category"


@pytest.mark.parametrize(
    "template",
    ["{n} Main St", "{n} {word} Hill Rd", "{n} {word}", "{n}, rue {word}", "INV-2022-03-{n:04}", "2022-03-14-{n:04}",
     "rang {word} on 2022-03-14 about order {n}"],
)  # fmt: skip
def test_text_containing_numbers_is_identifier(template):
    words = ["Broadway", "Kingsway", "Strand", "Cheapside", "Piccadilly"]
    cells = [template.format(n=number, word=words[number % 5]) for number in range(1, 90)]
    assert infer_kind(cells, "x") == "identifier"
