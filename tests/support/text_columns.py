"""Sample dates, and helpers that pass one column of cells through type inference and conversion."""

from datetime import datetime, timedelta

import numpy as np

from dgd_mpi.io.conversion import parse_date_column
from dgd_mpi.io.number_format import ParseOptions
from dgd_mpi.io.table import Column, Table
from dgd_mpi.io.type_inference import TYPE_COUNT_KEYS, count_cell_types, infer_column_kind, infer_date_order

UNIX_EPOCH = datetime(1970, 1, 1)
SPREADSHEET_EPOCH = datetime(1899, 12, 30)
TIMESTAMPS = [
    datetime(2021, 1, 1) + timedelta(seconds=int(offset)) for offset in np.random.default_rng(0).integers(0, 10**8, 80)
]
DATES = [timestamp.replace(hour=0, minute=0, second=0) for timestamp in TIMESTAMPS]


def to_unix_seconds(timestamp):
    return (timestamp - UNIX_EPOCH).total_seconds()


def build_table(cells, column_name):
    column = Column.from_text(map(str, cells), ParseOptions())
    return Table({column_name: column}, np.arange(len(cells)) + 1, "table")


def _count_types(cells, column_name):
    type_counts = count_cell_types(build_table(cells, column_name).columns[column_name])
    assert set(type_counts) <= set(TYPE_COUNT_KEYS)
    assert all(type(count) is int for count in type_counts.values())
    return type_counts


def infer_kind(cells, column_name):
    return infer_column_kind(_count_types(cells, column_name))


def parse_inferred_dates(cells, column_name):
    """Assert that `cells` are inferred to be dates, and return them as Unix seconds."""
    type_counts = _count_types(cells, column_name)
    assert infer_column_kind(type_counts) == "date"
    date_order = infer_date_order({column_name: type_counts})
    return parse_date_column(build_table(cells, column_name), column_name, date_order).tolist()
