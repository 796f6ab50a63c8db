"""The interface of all table readers: a header, and batches of rows."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dgd_mpi.errors import InputError, mark_confidential
from dgd_mpi.io.number_format import ParseOptions, normalize_text
from dgd_mpi.io.table import Column, Table
from dgd_mpi.utils.arrays import Array

MAX_COLUMNS = 10_000
BATCH_CELL_COUNT = 2_000_000

Batch = tuple[list[Column], Array]  # the requested columns, and each row's 1-based line or row number
# Takes the record count of the next block, and returns the indices within that block of the records to parse.
RecordSelector = Callable[[int], Array]


class FullScanRequired(Exception):
    """The record boundaries of a file cannot be found without parsing every record."""


@dataclass(frozen=True)
class ReadOptions:
    """Options common to all readers.

    Attributes:
        missing_markers: Missing-value markers in addition to the defaults.
        decimal_mark: "." or ",", or None to detect it.
        default_decimal_mark: The mark to use if none is specified or detected.
        thread_count: The number of threads that decode Parquet.
        uses_raw_parquet_types: Whether to read Parquet as models of formats 1 and 2 learnt it: durations and periods
            as their stored integers, and lists, records and binary cells as DuckDB's text.
        header_names: If the first line of a text file has all of these, it is the header, whatever the rows hold.
        is_cell_independent: As in `ParseOptions`.
    """

    missing_markers: tuple[str, ...] = ()
    decimal_mark: str | None = None
    default_decimal_mark: str | None = None
    thread_count: int = 1
    uses_raw_parquet_types: bool = False
    header_names: tuple[str, ...] = ()
    is_cell_independent: bool = False


@dataclass(frozen=True)
class Header:
    """The metadata of a table, which is all that other agents receive before column selection.

    Attributes:
        source_name: The file path, or a description of in-memory data.
        column_names: Unique names, in column order.
        has_column_names: False if the names are generated, in which case columns are matched by position.
        target_names: The columns that the format itself marks as targets.
        categorical_names: The columns that the format itself marks as categorical.
        has_trailing_separator: Whether all sampled rows end in a separator, so that the last column may be spurious.
        is_sparse: Whether an absent column means all zeros.
        decimal_mark: The specified or detected decimal mark, if any.
        notes: Messages for the user about how the table was read.
        weight_column: The column that contains a Python caller's `sample_weight`.
    """

    source_name: str
    column_names: tuple[str, ...]
    has_column_names: bool
    target_names: tuple[str, ...] = ()
    categorical_names: tuple[str, ...] = ()
    has_trailing_separator: bool = False
    is_sparse: bool = False
    decimal_mark: str | None = None
    notes: tuple[str, ...] = ()
    weight_column: str | None = None

    def __post_init__(self) -> None:
        validate_column_count(self.source_name, len(self.column_names))
        for name, count in Counter(self.column_names).items():
            if count > 1:
                quoted_name = mark_confidential(repr(name))  # a header with duplicate names may really be a data row
                raise InputError(
                    f"{self.source_name} has {count} columns named {quoted_name}. Give each a unique name."
                )


def validate_column_count(source_name: str, column_count: int) -> None:
    """Raise an InputError that names `source_name` if `column_count` exceeds `MAX_COLUMNS`."""
    if column_count > MAX_COLUMNS:
        raise InputError(
            f"{source_name} has {column_count:,} columns, and the limit is {MAX_COLUMNS:,}. Remove some columns."
        )


def normalize_column_names(raw_names: Sequence[str]) -> tuple[str, ...]:
    """Strip whitespace from `raw_names`, and replace each empty name with "column <1-based position>"."""
    return tuple(name.strip() or f"column {position}" for position, name in enumerate(raw_names, 1))


def make_unique_name(name: str, existing_names: Sequence[str]) -> str:
    """Append underscores to `name` until it differs from all `existing_names`, ignoring case."""
    normalized_names = set(map(normalize_text, existing_names))
    while normalize_text(name) in normalized_names:
        name += "_"
    return name


def compute_batch_size(column_count: int) -> int:
    """Return the number of rows per batch when `column_count` columns are read."""
    return max(2048, BATCH_CELL_COUNT // max(column_count, 8))


class TableSource(ABC):
    """A table that can be read repeatedly, in batches. A subclass must implement `read_batches`.

    The `*_batches` methods take the 0-based `column_indices` to read. The `*_tables` methods take
    `column_index_by_name`, name the columns by its keys, and replace numeric missing-value markers with NaN.

    Attributes:
        header: The table's metadata.
        parse_options: The table's decimal mark and missing-value markers.
        location_unit: What the row locations count: "line" or "row".
    """

    header: Header
    parse_options: ParseOptions
    location_unit = "row"

    @abstractmethod
    def read_batches(self, column_indices: Sequence[int]) -> Iterator[Batch]:
        """Yield all rows in order."""

    def read_head_batches(self, column_indices: Sequence[int]) -> Iterator[Batch]:
        """Yield the same rows as `read_batches`, in batches sized for a caller that needs only the first rows."""
        return self.read_batches(column_indices)

    def read_selected_batches(self, column_indices: Sequence[int], select_records: RecordSelector) -> Iterator[Batch]:
        """Yield at least one batch, with one row for each record that `select_records` selects.

        Only `read_batches` is guaranteed to report the correct location of an invalid record.

        Raises:
            FullScanRequired: The source cannot skip records without parsing them.
        """
        raise FullScanRequired

    def read_raw_cells(self, column_indices: Sequence[int]) -> Iterator[list[list[str]]]:
        """Yield all rows as unparsed text, with one list of cells per column in each batch."""
        for columns, _ in self.read_batches(column_indices):
            categorical_columns = (column.to_categorical() for column in columns)
            yield [[categories[code] for code in codes.tolist()] for codes, categories in categorical_columns]

    def read_tables(self, column_index_by_name: Mapping[str, int]) -> Iterator[Table]:
        """Yield the non-empty batches of `read_batches` as tables."""
        batches = self.read_batches(list(column_index_by_name.values()))
        return filter(len, self._build_tables(column_index_by_name, batches))

    def read_head_tables(self, column_index_by_name: Mapping[str, int]) -> Iterator[Table]:
        """Yield the non-empty batches of `read_head_batches` as tables."""
        batches = self.read_head_batches(list(column_index_by_name.values()))
        return filter(len, self._build_tables(column_index_by_name, batches))

    def read_selected_tables(
        self, column_index_by_name: Mapping[str, int], select_records: RecordSelector
    ) -> Iterator[Table]:
        """Yield the batches of `read_selected_batches` as tables, including empty ones."""
        batches = self.read_selected_batches(list(column_index_by_name.values()), select_records)
        return self._build_tables(column_index_by_name, batches)

    def _build_tables(self, column_index_by_name: Mapping[str, int], batches: Iterator[Batch]) -> Iterator[Table]:
        for columns, line_numbers in batches:
            if self.parse_options.missing_numbers:
                for column in columns:
                    if not column.is_datetime:
                        is_missing = np.isin(column.numbers, self.parse_options.missing_numbers)
                        column.numbers = np.where(is_missing, np.nan, column.numbers)
            column_by_name = dict(zip(column_index_by_name, columns, strict=True))
            yield Table(column_by_name, line_numbers, self.header.source_name, self.location_unit)
