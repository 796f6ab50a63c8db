"""A Parquet file and the data frame that it was written from give the same columns."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dgd_mpi.data.hashing import hash_cells
from dgd_mpi.errors import InputError
from dgd_mpi.io.conversion import encode_categories, parse_numeric_column
from dgd_mpi.io.readers.format_detection import open_source
from dgd_mpi.io.readers.frame_conversion import to_frame
from dgd_mpi.io.readers.frames import FrameSource
from dgd_mpi.io.row_filter import read_full_table
from dgd_mpi.io.source import ReadOptions
from dgd_mpi.io.table import Table

from support.table_files import read_content

# For each library: the conversion from an Arrow table, and the Parquet writer.
LIBRARIES = {
    "arrow": (lambda table: table, pq.write_table),
    "pandas": (lambda table: table.to_pandas(integer_object_nulls=True), lambda frame, path: frame.to_parquet(path)),
    "polars": (pl.from_arrow, pl.DataFrame.write_parquet),
}
DURATIONS = [timedelta(hours=2), None, timedelta(seconds=-3)]
TIMESTAMP = datetime(2024, 1, 31, 12, tzinfo=UTC)
# For each column: its cells, and the categories that they should give.
COLUMNS = {
    **{
        f"duration-{unit}": (pa.array(DURATIONS, pa.duration(unit)), ["7200", "", "-3"])
        for unit in ("s", "ms", "us", "ns")
    },
    "integer": ([1, None, 3], ["1", "", "3"]),
    "decimal": ([Decimal("1.5"), None, Decimal(2)], ["1.5", "", "2"]),
    "timestamp": ([TIMESTAMP, None, TIMESTAMP], ["1706702400", "", "1706702400"]),
    "boolean": ([True, None, False], ["True", "", "False"]),
    "bytes": (["é".encode(), None, b"\xff"], ["é", "", "\\xff"]),
    "category": (pa.array(["x", None, "y"]).dictionary_encode(), ["x", "", "y"]),
}
LARGE_INTEGERS = [2**60 + 1, 2**60, 2**60 + 2, 7, 2**60 + 1]


def open_frame_with_file(columns, library, directory):
    convert_table, write_parquet = LIBRARIES[library]
    frame = convert_table(pa.table(columns))
    write_parquet(frame, directory / "table.parquet")
    file_source = open_source(str(directory / "table.parquet"), ReadOptions())
    return FrameSource("data", to_frame(frame, "data"), None, ReadOptions()), file_source


def decode_categories(column):
    codes, categories = column.to_categorical()
    return [categories[code] for code in codes]


def assert_distinct_integers(table, integers):
    table = Table.concatenate([table.take_rows(np.array([0, 1])), table.take_rows(np.arange(2, len(table)))])
    assert decode_categories(table.columns["a"]) == ["" if value is None else str(value) for value in integers]
    assert len(set(hash_cells(table.columns["a"]))) == len(set(integers))
    np.testing.assert_array_equal(parse_numeric_column(table, "a"), np.array(integers, float))


@pytest.mark.parametrize("library", LIBRARIES)
def test_parquet_file_matches_frame(library, tmp_path):
    for source in open_frame_with_file({name: cells for name, (cells, _) in COLUMNS.items()}, library, tmp_path):
        table = read_full_table(source, {name: index for index, name in enumerate(COLUMNS)})
        for name, (_, expected) in COLUMNS.items():
            assert decode_categories(table.columns[name]) == expected, name
            assert table.columns[name].is_datetime == (name == "timestamp")
        assert source.header.categorical_names == ("category",)


def test_parquet_date_is_seconds_since_epoch(tmp_path):
    for source in open_frame_with_file({"a": [date(1969, 12, 31), None]}, "arrow", tmp_path):
        column = read_full_table(source, {"a": 0}).columns["a"]
        assert (decode_categories(column), column.is_datetime) == (["-86400", ""], True)


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("integers", [LARGE_INTEGERS, [*LARGE_INTEGERS, None]], ids=["complete", "nullable"])
@pytest.mark.parametrize("arrow_type", [pa.int64(), pa.uint64(), pa.decimal128(20, 0)], ids=str)
def test_large_typed_integers_stay_distinct(library, integers, arrow_type, tmp_path):
    for source in open_frame_with_file({"a": pa.array(integers, arrow_type)}, library, tmp_path):
        assert_distinct_integers(read_full_table(source, {"a": 0}), integers)


@pytest.mark.parametrize("other_cell", ["1", '"1"'], ids=["unquoted", "quoted"])
def test_large_integers_in_text_stay_distinct(other_cell, tmp_path):
    integers = [*LARGE_INTEGERS, -(2**53) - 1, -(2**53), 10**30 + 1, 10**30]
    _, table = read_content(tmp_path, "a,b\n" + "".join(f"{value},{other_cell}\n" for value in integers))
    assert_distinct_integers(table, integers)


@pytest.mark.parametrize(
    ("categories", "expected"),
    [([str(2**60), str(2**60 + 1), "7"], [1, 0, -1, 2, 1]), ([repr(2.0**60), "7"], [0, 0, 0, 1, 0])],
    ids=["exact", "rounded-by-format-2"],
)
def test_large_integers_match_stored_categories(categories, expected, tmp_path):
    _, table = read_content(tmp_path, "a\n" + "".join(f"{value}\n" for value in LARGE_INTEGERS))
    assert encode_categories(table, "a", categories).tolist() == expected


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize(
    "cells",
    [[None, [1.0, 2.0]], [None, {"x": 1}], pa.array([None, [1, 2]], pa.list_(pa.int8(), 2))],
    ids=["list", "struct", "array"],
)
def test_nested_column_is_rejected_only_if_read(library, cells, tmp_path):
    for source in open_frame_with_file({"a": cells, "b": [1, 2]}, library, tmp_path):
        assert read_full_table(source, {"b": 1}).columns["b"].numbers.tolist() == [1, 2]
        with pytest.raises(InputError, match=r"row 2, column 'a': the cell is a list or a record.*--drop"):
            read_full_table(source, {"a": 0})
