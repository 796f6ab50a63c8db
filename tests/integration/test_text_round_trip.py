"""A value that pandas, polars or a database writes as text is encoded as it is when read from Parquet."""

from datetime import time
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.table_files import encode_prediction_file, load_training_file

ROW_COUNT = 120


def sample_columns(seed):
    rng = np.random.default_rng(seed)
    microseconds = rng.integers(-(10**12), 10**12, ROW_COUNT)
    timestamps = pd.to_datetime(1_700_000_000_000_000 + 30 * microseconds, unit="us")
    clock_fields = rng.integers(0, [24, 60, 60, 10**6], (ROW_COUNT, 4)).tolist()
    return {
        "duration": pd.to_timedelta(microseconds, unit="us"),
        "whole-seconds": pd.to_timedelta(np.abs(microseconds) // 10**6, unit="s").as_unit("us"),
        "whole-days": pd.to_timedelta(rng.integers(-5, 400, ROW_COUNT), unit="D").as_unit("us"),
        "local-timestamp": timestamps,
        "zoned-timestamp": timestamps.tz_localize("UTC").tz_convert("America/St_Johns"),
        "date": timestamps.date,
        "time": [time(*fields) for fields in clock_fields],
        "boolean": rng.random(ROW_COUNT) < 0.5,
        "decimal": [Decimal(value).scaleb(-10) for value in (microseconds * (microseconds > 0)).tolist()],
        "float": rng.normal(size=ROW_COUNT) * 1e-20,
        "large-integer": 2**60 + microseconds * 10**5,
    }


def write_with_pandas(table, path):
    table.to_pandas().to_csv(path, index=False)


def write_with_python(table, path):
    pd.DataFrame(table.to_pydict(), dtype=object).map(str, na_action="ignore").to_csv(path, index=False)


def write_with_polars(table, path, duration_format="iso"):
    pl.from_arrow(table).with_columns(pl.selectors.duration().dt.to_string(duration_format)).write_csv(path)


def write_with_duckdb(table, path):
    with duckdb.connect() as connection:
        connection.execute("SET TimeZone = 'Asia/Kolkata'")
        connection.from_arrow(table).write_csv(str(path))


WRITERS = {
    "pandas": write_with_pandas,
    "python": write_with_python,
    "polars": write_with_polars,
    "polars-display": lambda table, path: write_with_polars(table, path, "polars"),
    "duckdb": write_with_duckdb,
}


def assert_files_encode_alike(paths):
    """Assert that training on either of `paths`, and then encoding either, gives the same inputs."""
    encodings = [load_training_file(path, "y").encoding for path in paths]
    assert [encoding.input_names for encoding in encodings] == [["x"], ["x"]]
    expected, *others = (encode_prediction_file(encoding, path) for encoding in encodings for path in paths)
    for encoded_inputs in others:
        np.testing.assert_allclose(encoded_inputs, expected, atol=1e-8)


def write_parquet(values, path):
    is_missing = np.arange(ROW_COUNT) % 10 == 3
    column = pa.array(values).take(pa.array(np.arange(ROW_COUNT), mask=is_missing))
    table = pa.table({"x": column, "y": np.sin(np.arange(ROW_COUNT))})
    pq.write_table(table, path)
    return table


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("value_type", sample_columns(0))
def test_text_export_encodes_like_parquet(value_type, writer, tmp_path):
    paths = tmp_path / "table.parquet", tmp_path / "table.csv"
    table = write_parquet(sample_columns(seed=list(WRITERS).index(writer))[value_type], paths[0])
    WRITERS[writer](table, paths[1])
    assert_files_encode_alike(paths)


@pytest.mark.parametrize(
    ("value_type", "format_value"),
    [
        ("boolean", lambda value: "t" if value else "f"),
        ("zoned-timestamp", lambda value: f"{value:%Y-%m-%d %H:%M:%S.%f} America/St_Johns"),
    ],
    ids=["postgresql-boolean", "trino-timestamp"],
)
def test_database_notation_encodes_like_parquet(value_type, format_value, tmp_path):
    paths = tmp_path / "table.parquet", tmp_path / "table.csv"
    frame = write_parquet(sample_columns(0)[value_type], paths[0]).to_pandas()
    frame.assign(x=frame["x"].map(format_value, na_action="ignore")).to_csv(paths[1], index=False)
    assert_files_encode_alike(paths)


def test_duration_target_is_read_as_seconds(tmp_path):
    durations = sample_columns(0)["duration"]
    pd.DataFrame({"x": np.sin(np.arange(ROW_COUNT)), "y": durations}).to_csv(tmp_path / "table.csv", index=False)
    (targets,) = load_training_file(tmp_path / "table.csv", "y").dataset.get_targets()
    np.testing.assert_allclose(targets[:, 0], durations.total_seconds(), atol=1e-6)
