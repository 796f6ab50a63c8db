"""Reading workbooks, statistical files, Arrow, JSON lines and directories of Parquet files."""

import gzip
import shutil
import sys
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import xlsxwriter

from dgd_mpi.errors import InputError
from dgd_mpi.io.conversion import parse_date_column, parse_numeric_column
from dgd_mpi.io.readers.format_detection import open_source
from dgd_mpi.io.row_filter import read_full_table
from dgd_mpi.io.source import ReadOptions

from support.format_writers import WRITER_BY_FORMAT
from support.processes import FIXTURES_DIRECTORY
from support.table_files import NUMERIC_TABLE, decode_categories, write_file

FRAME = pd.DataFrame(
    {
        "size": [1.5, np.nan, -3.25, 12],
        "city": ["Oslo", "New York", None, "Oslo"],
        "sold": pd.to_datetime(["2024-01-31 18:00", None, "1999-12-31 00:00", "2024-02-01 06:30"]),
    }
)
STORED_WORKBOOK_FORMATS = ["xls", "xlsb", "ods"]


def read_path(path):
    source = open_source(str(path), ReadOptions())
    column_indices = {name.lower(): index for index, name in enumerate(source.header.column_names)}
    return source.header, read_full_table(source, column_indices)


def write_sheets(path, **rows_by_sheet):
    """Write each sheet's rows, starting in its second column."""
    with xlsxwriter.Workbook(path) as workbook:
        for name, rows in rows_by_sheet.items():
            sheet = workbook.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index, 1, row)
    return path


def write_frame(format_name, path):
    """Write `FRAME`. The stored workbooks contain it too, as written by xlwt, pyxlsbwriter and odfpy."""
    if format_name in STORED_WORKBOOK_FORMATS:
        shutil.copy(FIXTURES_DIRECTORY / "workbooks" / f"table.{format_name}", path)
    else:
        WRITER_BY_FORMAT[format_name](FRAME, path)


@pytest.mark.parametrize("format_name", [*WRITER_BY_FORMAT, *STORED_WORKBOOK_FORMATS])
def test_open_source_preserves_values_of_each_format(format_name, tmp_path):
    write_frame(format_name, tmp_path / "table")
    _, table = read_path(tmp_path / "table")
    assert list(table.columns) == ["size", "city", "sold"]
    np.testing.assert_array_equal(table.columns["size"].numbers, FRAME["size"])
    assert decode_categories(table.columns["city"]) == ["Oslo", "New York", "", "Oslo"]
    expected_seconds = (FRAME["sold"] - datetime.fromtimestamp(0, UTC).replace(tzinfo=None)).dt.total_seconds()
    np.testing.assert_array_equal(parse_date_column(table, "sold", None), expected_seconds)
    (raw_cells,) = open_source(str(tmp_path / "table"), ReadOptions()).read_raw_cells([0, 1])
    assert raw_cells == [["1.5", "", "-3.25", "12"], ["Oslo", "New York", "", "Oslo"]]


@pytest.mark.parametrize(
    ("format_name", "module_name", "description"),
    [
        ("xlsx", "python_calamine", "a spreadsheet workbook"),
        ("stata-114", "pyreadstat", "a Stata file"),
        ("spss", "pyreadstat", "an SPSS file"),
        ("sas", "pyreadstat", "a SAS file"),
    ],
)
def test_missing_library_error_names_format_with_extra(format_name, module_name, description, tmp_path, monkeypatch):
    WRITER_BY_FORMAT[format_name](FRAME, tmp_path / "table")
    monkeypatch.setitem(sys.modules, module_name, None)
    with pytest.raises(InputError, match=rf"table is {description}, which needs the extra.*dgd-mpi\[formats\]"):
        read_path(tmp_path / "table")


@pytest.mark.parametrize(
    "format_name", ["xlsx", *STORED_WORKBOOK_FORMATS, "stata-118", "spss", "sas", "arrow", "arrow-stream"]
)
def test_open_source_rejects_truncated_file(format_name, tmp_path):
    path = tmp_path / "table"
    write_frame(format_name, path)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(InputError, match=r"Cannot read .*table"):
        read_path(path)


def test_workbook_header_is_found_below_title(tmp_path):
    rows = [[], ["Prices in\n2024"], [], ["a", 2020, "c"], *NUMERIC_TABLE[:10], [], *NUMERIC_TABLE[10:]]
    header, table = read_path(write_sheets(tmp_path / "book.xlsx", empty=[], prices=rows, codes=[["x"]]))
    assert header.column_names == ("a", "2020", "c")
    np.testing.assert_array_equal(np.column_stack([column.numbers for column in table.columns.values()]), NUMERIC_TABLE)
    assert table.line_numbers.tolist() == [*range(5, 15), *range(16, 36)]
    assert "Skipped 1 line(s)" in header.notes[0]
    assert header.notes[-1].endswith(f"only the sheet 'prices' of {tmp_path / 'book.xlsx'}, not 'codes'.")


def test_workbook_without_header_keeps_first_row(tmp_path):
    header, table = read_path(write_sheets(tmp_path / "book.xlsx", prices=NUMERIC_TABLE))
    assert (header.has_column_names, len(table)) == (False, len(NUMERIC_TABLE))


@pytest.mark.parametrize(
    ("last_row", "message"),
    [(NUMERIC_TABLE.sum(axis=0), "line 32: the last row contains totals"), ([1, "big", 3], "line 32, column 'b'")],
    ids=["totals", "string"],
)
def test_workbook_error_gives_sheet_row(last_row, message, tmp_path):
    path = write_sheets(tmp_path / "book.xlsx", prices=[["a", "b", "c"], *NUMERIC_TABLE, last_row])
    with pytest.raises(InputError, match=message):
        parse_numeric_column(read_path(path)[1], "b")


def test_value_labels_replace_codes(tmp_path):
    pyreadstat.write_sav(
        pd.DataFrame({"smoker": [1, 2, np.nan], "age": [41, 99, 98]}),
        tmp_path / "survey.sav",
        variable_value_labels={"smoker": {1: "yes", 2: "no"}, "age": {99: "refused"}},
        missing_ranges={"age": [98]},
    )
    header, table = read_path(tmp_path / "survey.sav")
    assert header.categorical_names == ("smoker",)
    assert decode_categories(table.columns["smoker"]) == ["yes", "no", ""]
    assert decode_categories(table.columns["age"]) == ["41", "refused", ""]


def test_json_lines_may_omit_keys(tmp_path):
    content = gzip.compress(b'{"a": 1, "b": true}\n\n{"c": "x", "a": null}\n')
    _, table = read_path(write_file(tmp_path, content))
    assert {name: decode_categories(column) for name, column in table.columns.items()} == {
        "a": ["1", ""],
        "b": ["True", ""],
        "c": ["", "x"],
    }
    assert table.line_numbers.tolist() == [1, 3]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"a": 1}\n\n{"a": \n', "line 3: this is not a complete JSON object"),
        ('{"a": 1}\n[2]\n', "line 2: this is not a complete JSON object"),
        ('{\n "a": 1\n}\n', "line 1: .*only as JSON lines"),
        ('{"a": 1}\n{"a": {"b": 2}}\n', "line 2, column 'a': the cell is a list or a record"),
        ('[{"a": 1}]', "a JSON array"),
    ],
    ids=["truncated", "array-line", "indented", "nested", "array"],
)
def test_invalid_json_error_gives_cause(content, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read_path(write_file(tmp_path, content))


def test_parquet_directory_has_columns_of_all_files(tmp_path):
    for site, columns in {"north": {"a": [1]}, "south": {"a": [2.5], "b": [3]}}.items():
        (tmp_path / f"site={site}").mkdir()
        pd.DataFrame(columns).to_parquet(tmp_path / f"site={site}" / "part.parquet")
    _, table = read_path(tmp_path)
    assert {name: decode_categories(column) for name, column in table.columns.items()} == {
        "a": ["1", "2.5"],
        "site": ["north", "south"],
        "b": ["", "3"],
    }


def test_open_source_rejects_delta_table(tmp_path):
    WRITER_BY_FORMAT["parquet-directory"](FRAME, tmp_path / "table")
    (tmp_path / "table" / "_delta_log").mkdir()
    with pytest.raises(InputError, match="is a Delta table"):
        read_path(tmp_path / "table")
