"""Reading typed columns from data frames."""

from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from dgd_mpi.io.readers.frame_conversion import to_frame
from dgd_mpi.io.readers.frames import FrameSource
from dgd_mpi.io.source import ReadOptions

TIMESTAMP = datetime(2024, 1, 31, 12, tzinfo=UTC)
TYPED_TABLE = pa.table(
    {
        "integer": [1, None, 3],
        "decimal": [Decimal("1.5"), None, Decimal("2.5")],
        "aware": [TIMESTAMP.astimezone(timezone(timedelta(hours=2))), None, TIMESTAMP],
        "naive": [TIMESTAMP.replace(tzinfo=None), None, None],
        "duration": [timedelta(minutes=1), None, timedelta(0)],
        "boolean": [True, None, False],
        "string": ["x", None, "y"],
        "category": pa.array(["x", None, "y"]).dictionary_encode(),
    }
)
CONVERTERS = {
    "arrow": lambda table: table,
    "polars": pl.from_arrow,
    "pandas": lambda table: table.to_pandas(),
    "nullable-pandas": lambda table: table.to_pandas().convert_dtypes(),
    "arrow-backed-pandas": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "dict": lambda table: dict(zip(table.column_names, table.columns, strict=True)),
}


def create_source(data):
    return FrameSource("data", to_frame(data, "data"), None, ReadOptions())


@pytest.mark.parametrize("library", CONVERTERS)
def test_frame_source_preserves_nullable_values_of_each_dtype(library):
    source = create_source(CONVERTERS[library](TYPED_TABLE))
    (table,) = source.read_tables({name: index for index, name in enumerate(source.header.column_names)})
    seconds = TIMESTAMP.timestamp()
    expected_numbers = {"integer": [1, np.nan, 3], "decimal": [1.5, np.nan, 2.5], "duration": [60, np.nan, 0]}
    expected_dates = {"aware": [seconds, np.nan, seconds], "naive": [seconds, np.nan, np.nan]}
    for name, expected in (expected_numbers | expected_dates).items():
        np.testing.assert_array_equal(table.columns[name].numbers, expected, name)
        assert table.columns[name].is_datetime == (name in expected_dates)
    for name, expected in {"boolean": ["True", "False"], "string": ["x", "y"], "category": ["x", "y"]}.items():
        assert table.columns[name].strings == expected
        assert table.columns[name].compute_missing_mask().tolist() == [False, True, False]
    assert source.header.categorical_names == ("category",)


def test_frame_source_preserves_values_of_uncommon_dtypes():
    columns = {
        "bytes": pa.array([b"in", b"out"]),
        "duration": [timedelta(days=1), timedelta(seconds=2)],
        "int128": pl.Series([3, 4], dtype=pl.Int128),
    }
    (((bytes_column, duration_column, int128_column), _),) = create_source(columns).read_batches([0, 1, 2])
    assert bytes_column.strings == ["in", "out"]
    assert duration_column.numbers.tolist() == [86_400, 2]
    assert int128_column.numbers.tolist() == [3, 4]
