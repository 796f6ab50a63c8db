"""Loading of rows for prediction, with the encoding of the training data."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from dgd_mpi.config.data import ParseSettings
from dgd_mpi.io.column_selection import resolve_column_name
from dgd_mpi.io.readers.format_detection import open_source
from dgd_mpi.io.readers.frame_conversion import to_frame
from dgd_mpi.io.readers.frames import FrameSource
from dgd_mpi.io.row_filter import read_validated_tables
from dgd_mpi.io.table import Table
from dgd_mpi.loading.labelled_table import read_labelled_shard
from dgd_mpi.preprocessing.column_matching import create_read_options, find_column_indices, resolve_date_order
from dgd_mpi.preprocessing.encoding import ColumnObserver, Encoding
from dgd_mpi.preprocessing.input_spec import KnownCategories
from dgd_mpi.utils.arrays import Array, RowMatrix


def encode_array(encoding: Encoding, data: Any, observer: ColumnObserver | None = None) -> RowMatrix:
    """Encode in-memory rows as a matrix of shape (row_count, encoded_column_count).

    Args:
        encoding: The encoding of the training data.
        data: A data frame, whose columns match by name, or an array of the training columns in order, without targets.
        observer: Passed to `Encoding.encode_table`.
    """
    source = FrameSource("The data", to_frame(data, "The data"), None, create_read_options(encoding, ParseSettings()))
    column_indices = find_column_indices(source.header, encoding, is_file=False)
    tables = list(source.read_tables(column_indices))
    if not tables:
        return np.empty((0, encoding.encoded_column_count))
    table = Table.concatenate(tables)
    return resolve_date_order(encoding, table).encode_table(table, observer)


def encode_file(
    encoding: Encoding,
    path: str,
    parse_settings: ParseSettings | None = None,
    thread_count: int = 1,
    observer: ColumnObserver | None = None,
) -> Iterator[RowMatrix]:
    """Yield every row of a file in order, in encoded batches of shape (batch_size, encoded_column_count).

    Args:
        encoding: The encoding of the training data.
        path: The file to read.
        parse_settings: Overrides the parse settings of training.
        thread_count: The number of threads that decode Parquet.
        observer: Passed to `Encoding.encode_table`.
    """
    parse_settings = parse_settings or ParseSettings()
    source = open_source(path, create_read_options(encoding, parse_settings, thread_count))
    encoding = replace(encoding, date_order=parse_settings.date_order or encoding.date_order)
    column_indices = find_column_indices(source.header, encoding)
    for table in read_validated_tables(source, column_indices, KnownCategories(encoding.inputs)):
        encoding = resolve_date_order(encoding, table)
        yield encoding.encode_table(table, observer)


def read_passthrough_columns(
    encoding: Encoding,
    path: str,
    requested_columns: Sequence[str],
    parse_settings: ParseSettings,
    thread_count: int = 1,
) -> tuple[list[str], Iterator[tuple[str, ...]]]:
    """Read the columns that --keep copies to the output, without parsing their values.

    `requested_columns` holds column names or 1-based numbers. The other arguments are those of `encode_file`.

    Returns:
        The distinct column names, and a tuple of raw cells for each row that `encode_file` yields.
    """
    source = open_source(path, create_read_options(encoding, parse_settings, thread_count))
    names = list(dict.fromkeys(resolve_column_name(column, source.header, "--keep") for column in requested_columns))
    batches = source.read_raw_cells([source.header.column_names.index(name) for name in names])
    return names, chain.from_iterable(zip(*batch, strict=True) for batch in batches)


def load_labelled_file(encoding: Encoding, path: str) -> tuple[RowMatrix, Array]:
    """Read the rows of `path` that have a target, and encode them with `encoding`.

    Returns:
        Inputs of shape (row_count, encoded_column_count) and targets of shape (row_count, output_count).
    """
    shard = read_labelled_shard(encoding, path)
    return shard.inputs, shard.targets
