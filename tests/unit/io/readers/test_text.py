"""The limits on cell length and blank lines in text files."""

import gzip

import pytest

from dgd_mpi.errors import InputError
from dgd_mpi.io.readers import text

from support.table_files import format_numeric_rows, read_content

ROWS = format_numeric_rows()
LONG_CELL = "x" * 140_000
CELL_LIMIT_MESSAGE = "a cell exceeds the limit of 131,072 characters"
OVERSIZED_FILES = {
    "long-name": (f"{LONG_CELL},b,c\n{ROWS}", f"line 1: {CELL_LIMIT_MESSAGE}"),
    "long-first-cell": (f"a,b,c\n{LONG_CELL},1,2\n{ROWS}", f"line 2: {CELL_LIMIT_MESSAGE}"),
    "long-last-cell": (f"a,b,c\n{ROWS}1,2,{LONG_CELL}\n", f"line 32: {CELL_LIMIT_MESSAGE}"),
    "unterminated-quote": (f'a,b,c\n{ROWS}"{ROWS * 400}', "line 32: a quoted cell is not terminated"),
    "empty-lines": (gzip.compress((f"a,b,c\n{ROWS}" + "\n" * 6_000_000).encode()), "5,000,000 blank lines"),
    "whitespace-lines": (gzip.compress(b"1 1:2\n" + b" \n" * 9_000_000), "5,000,000 blank lines"),
}


@pytest.mark.parametrize("case", OVERSIZED_FILES)
def test_text_reader_reports_exceeded_limit(case, tmp_path):
    content, message = OVERSIZED_FILES[case]
    with pytest.raises(InputError, match=message):
        read_content(tmp_path, content)


def test_blank_line_limit_ignores_double_spacing(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "MAX_BLANK_LINES", 5)
    _, table = read_content(tmp_path, f"a,b,c\n{ROWS}".replace("\n", "\n\n"))
    assert len(table) == 30
