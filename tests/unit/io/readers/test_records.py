"""Selecting records of a delimited file without parsing the others."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dgd_mpi.errors import InputError
from dgd_mpi.io.readers import records
from dgd_mpi.io.readers.delimited import DelimitedFile
from dgd_mpi.io.readers.layout import Layout
from dgd_mpi.io.source import FullScanRequired, ReadOptions
from dgd_mpi.io.table import Table

IRREGULARLY_QUOTED_CELLS = ['5"', ' "i\nj"']
CELLS = ["a", "1", "", " b", '"c,d"', '"e\nf"', '"g""h"', '""', '"\n"', *IRREGULARLY_QUOTED_CELLS, '"k\r\nl"']
LINE_ENDINGS = ["\n", "\n", "\r\n", "\n\n", "\r"]
COLUMN_INDICES = {"n": 0, "text": 1}


def open_file(path):
    return DelimitedFile(str(path), Layout(",", list(COLUMN_INDICES), 2, 1, 0, []), ReadOptions())


def collect_rows(batches):
    table = Table.concatenate(list(batches))
    codes, categories = table.columns["text"].to_categorical()
    return list(zip(table.line_numbers.tolist(), table.columns["n"].numbers, np.array(categories)[codes], strict=True))


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    rows=st.lists(st.tuples(st.sampled_from(CELLS), st.sampled_from(LINE_ENDINGS)), max_size=8),
    block_bytes=st.integers(1, 40),
)
def test_selected_records_match_full_scan_unless_irregular(tmp_path_factory, rows, block_bytes):
    path = tmp_path_factory.getbasetemp() / "records.csv"
    lines = "".join(f"{index},{cell}{line_ending}" for index, (cell, line_ending) in enumerate(rows))
    path.write_bytes(f"n,text\n0,z\n{lines}".encode())
    scanned_count = 0

    def select_even_records(record_count):
        nonlocal scanned_count
        indices = np.arange(scanned_count % 2, record_count, 2)
        scanned_count += record_count
        return indices

    all_rows = collect_rows(open_file(path).read_tables(COLUMN_INDICES))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(records, "BLOCK_BYTES", block_bytes)
        try:
            selected_rows = collect_rows(open_file(path).read_selected_tables(COLUMN_INDICES, select_even_records))
        except (FullScanRequired, InputError):
            assert any(cell in IRREGULARLY_QUOTED_CELLS or line_ending == "\r" for cell, line_ending in rows)
        else:
            assert (selected_rows, scanned_count) == (all_rows[::2], len(all_rows))
