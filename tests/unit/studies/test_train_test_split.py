"""Copying a dataset into training files and a test file."""

import duckdb
import numpy as np
import pandas as pd
import pytest

import dgd_mpi
from dgd_mpi.config.settings import Settings
from dgd_mpi.studies.train_test_split import write_train_test_split

pytestmark = pytest.mark.usefixtures("skip_explanations")


@pytest.fixture
def output_directory(tmp_path):
    (tmp_path / "split").mkdir()
    return tmp_path / "split"


@pytest.mark.parametrize("site_count", [1, 2])
def test_split_copies_each_row_once_unchanged(tmp_path, output_directory, site_count):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"id": range(200), "x": rng.normal(size=200), "kind": rng.choice(['a, "b"', "é"], 200)})
    table = table.assign(when=pd.date_range("2020-01-01", periods=200, freq="7h"), unused=1.5, y=rng.normal(size=200))
    table.loc[3, "x"] = np.nan
    table[: 200 // site_count].to_csv(tmp_path / "site-0.csv", index=False, sep=";", decimal=",")
    if site_count == 2:
        table[100:].iloc[:, ::-1].to_csv(tmp_path / "site-1.csv", index=False)
    data_path = tmp_path / ("site-*.csv" if site_count == 2 else "site-0.csv")
    settings = Settings.from_keywords(data=data_path, target="y", drop="unused", simulate=2)
    overrides = write_train_test_split(settings, output_directory)

    frames = {path.name: pd.read_csv(path, parse_dates=["when"]) for path in output_directory.iterdir()}
    test_row_count = len(frames["test.csv"])
    assert len(frames) == site_count + 1
    assert 10 <= test_row_count <= 35
    combined = pd.concat(frames.values()).sort_values("id", ignore_index=True)
    pd.testing.assert_frame_equal(combined.drop(columns="unused"), table.drop(columns="unused"), check_dtype=False)
    assert dgd_mpi.run(simulate=2, features="linear", iterations=2, **overrides).report["test_rows"] == test_row_count


def test_split_preserves_parquet_timestamps(tmp_path, output_directory):
    data_path = tmp_path / "timestamps.parquet"
    query = "select timestamp '2021-03-04 05:06:07' + to_hours(i) as seen, sin(i) as y from range(100) t(i)"
    duckdb.sql(query).write_parquet(str(data_path))
    overrides = write_train_test_split(Settings.from_keywords(data=data_path, target="y", simulate=2), output_directory)
    timestamps = pd.concat(pd.read_csv(path, parse_dates=["seen"]) for path in output_directory.iterdir()).seen
    assert sorted(timestamps) == list(pd.date_range("2021-03-04 05:06:07", periods=100, freq="h"))
    model = dgd_mpi.run(simulate=2, features="linear", iterations=2, **overrides).model
    assert [column.kind for column in model.encoding.inputs] == ["date"]
