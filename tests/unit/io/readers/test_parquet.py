"""Selecting rows of a Parquet file."""

import duckdb
import numpy as np
import pytest

from dgd_mpi.io.readers import parquet
from dgd_mpi.io.source import ReadOptions

ROW_COUNT = 100_000


@pytest.mark.parametrize("column_name", ["a", "file_row_number"])
@pytest.mark.parametrize("stride", [1, 7, 60_000])
def test_read_selected_batches_preserves_order_across_row_groups(column_name, stride, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "compute_batch_size", lambda column_count: 0)
    path = str(tmp_path / "table.parquet")
    duckdb.sql(f"SELECT 3 * range AS {column_name} FROM range({ROW_COUNT})").write_parquet(path, row_group_size=10_000)
    block_sizes = []

    def select_strided_rows(block_size):
        start = sum(block_sizes)
        block_sizes.append(block_size)
        return np.flatnonzero(np.arange(start, start + block_size) % stride == 0)

    source = parquet.ParquetFile(path, ReadOptions(thread_count=2))
    columns_by_batch, line_numbers = zip(*source.read_selected_batches([0], select_strided_rows), strict=True)
    expected_indices = np.arange(0, ROW_COUNT, stride)
    assert len(block_sizes) > 2
    assert np.array_equal(np.concatenate(line_numbers), expected_indices + 1)
    assert np.array_equal(np.concatenate([column.numbers for (column,) in columns_by_batch]), 3 * expected_indices)
