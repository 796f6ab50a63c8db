"""The reader of delimited text agrees with the csv module and with the parser of single cells."""

import csv
import io
import itertools

import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st

from dgd_mpi.errors import InputError
from dgd_mpi.io.conversion import encode_categories
from dgd_mpi.io.readers import delimited
from dgd_mpi.io.readers.csv_parser import CsvParser
from dgd_mpi.io.readers.format_detection import open_source
from dgd_mpi.io.readers.layout import Layout
from dgd_mpi.io.source import ReadOptions
from dgd_mpi.io.table import Column

from support.table_files import decode_categories, read_content, write_file

NUMERIC_CELLS = st.floats().map(repr) | st.integers(-99, 9999).map(str) | st.sampled_from(["", "NA", "1.234", "1,5"])
NUMERAL_PARTS = ["", " ", "+", "-0"], ["", "0", "042", "7", str(2**53 + 1)], ["", ".", ".0", ".250", ",5"], ["", "e-07"]
NUMERAL_CELLS = st.sampled_from(list(map("".join, itertools.product(*NUMERAL_PARTS))))
MALFORMED_CELLS = st.text("0123456789.,+-_eE xfn()", max_size=5) | st.text("ab ,;\t\"'#\\é", max_size=5)


def decode_strings(column):
    return [] if column.codes is None else [column.strings[code] if code >= 0 else None for code in column.codes]


@settings(derandomize=True, deadline=None, max_examples=100, database=None)
@example(rows=[("1", "2024_01", "a_b")], separator=",", decimal_mark=None, quoting=csv.QUOTE_MINIMAL)
@example(rows=[("1", "2", "a_b")], separator=",", decimal_mark=None, quoting=csv.QUOTE_MINIMAL)
@example(rows=[("1", "1.250", "a")], separator=";", decimal_mark=None, quoting=csv.QUOTE_MINIMAL)
@given(
    st.lists(
        st.tuples(NUMERIC_CELLS | NUMERAL_CELLS, NUMERIC_CELLS | MALFORMED_CELLS, MALFORMED_CELLS),
        min_size=1,
        max_size=3,
    ),
    st.sampled_from(",;\t"),
    st.sampled_from([None, ".", ","]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_columns_match_csv_module(tmp_path_factory, rows, separator, decimal_mark, quoting):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=separator, quoting=quoting, lineterminator="\n").writerows([*rows, "111"])
    path = tmp_path_factory.getbasetemp() / "property.csv"
    path.write_text(buffer.getvalue())
    cells_by_column = list(zip(*csv.reader(io.StringIO(buffer.getvalue()), delimiter=separator), strict=True))
    layout = Layout(separator, None, 3, 0, 0, [("1", "1", "text")])
    source = delimited.DelimitedFile(str(path), layout, ReadOptions(decimal_mark=decimal_mark))
    ((columns, _),) = source.read_batches(range(3))
    parse_options = source.parse_options
    for column, cells in zip(columns, cells_by_column, strict=True):
        np.testing.assert_equal(parse_options.parse_cells(cells), list(map(parse_options.parse_cell, cells)))
        expected = Column.from_text(cells, parse_options)
        np.testing.assert_array_equal(column.numbers, expected.numbers)
        assert decode_strings(column) == decode_strings(expected)
        assert decode_categories(column) == decode_categories(expected)


def parse_with_csv_module(text, separator, column_count):
    """Return the line number and the cells of each row of `text`, or None if it is invalid."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    rows, line_number = [], 1
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if len(cells) == column_count or any(cells) or column_count == 1:
                cells = cells or [""]
                if len(cells) < column_count or any(cells[column_count:]):
                    return None
                rows.append((line_number, cells[:column_count]))
            line_number = reader.line_num + 1
    except csv.Error:
        return None
    return rows


CELLS = ["a", "", " ", "é", '5"', '""', '"b,§"', ' "c\nd"', '"e, ""f"""', '"g\n\n,,\nh"', '"i', '"j"k']


@settings(derandomize=True, deadline=None, max_examples=100, database=None)
@given(
    st.lists(st.lists(st.sampled_from(CELLS), max_size=4), max_size=4), st.sampled_from(",§"), st.sampled_from([1, 2])
)
def test_irregular_rows_match_csv_module(rows, separator, column_count):
    text = "".join(separator.join(row) + "\n" for row in rows)
    expected = parse_with_csv_module(text, separator, column_count)
    try:
        table, line_numbers = CsvParser("table", separator, column_count).split_cells(text, 1)
    except InputError:
        assert expected is None
    else:
        cells_by_row = [[cell.strip() for cell in row.values()] for row in table.to_pylist()]
        assert list(zip(line_numbers.tolist(), cells_by_row, strict=True)) == expected


def test_numerals_keep_their_zeros_without_strings_in_column(tmp_path):
    numerals = ["042", "42", "00", "1.10", "01.5", "0.000010", "100.250", "0001234567890123456789"]
    _, table = read_content(tmp_path, "code,y\n" + "".join(f"{numeral},1.5\n" for numeral in numerals))
    assert decode_categories(table.columns["code"]) == numerals
    assert table.columns["y"].numeral_formats is None


def test_column_of_empty_cells_is_missing(tmp_path):
    source = open_source(str(write_file(tmp_path, "a,b,c\n1,,2\n3,,4\n")), ReadOptions())
    (((column,), _),) = source.read_batches([1])
    assert column.compute_missing_mask().tolist() == [True, True]


def test_na_marker_is_missing_only_in_numeric_column(tmp_path):
    _, table = read_content(tmp_path, "x,noise\n" + "NA,1\nEU,NA\n,null\nnull,2\n" * 10)
    assert encode_categories(table, "x", ["NA", "EU", "", "null"]).tolist() == [0, 1, 2, 3] * 10
    assert table.columns["noise"].codes is None
    np.testing.assert_array_equal(table.columns["noise"].numbers, [1, np.nan, np.nan, 2] * 10)
