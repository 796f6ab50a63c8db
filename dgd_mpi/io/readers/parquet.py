"""The Parquet reader. DuckDB decodes the columns, which are then converted as those of a data frame are."""

import base64
import glob
import json
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dgd_mpi.errors import InputError, mark_confidential
from dgd_mpi.io.number_format import ParseOptions
from dgd_mpi.io.readers.duckdb_queries import QueryError, quote_sql_literal, run_query
from dgd_mpi.io.readers.typed_source import TypedSource
from dgd_mpi.io.source import (
    Batch,
    FullScanRequired,
    Header,
    ReadOptions,
    RecordSelector,
    compute_batch_size,
    normalize_column_names,
)
from dgd_mpi.io.table import has_inexact_integers
from dgd_mpi.utils.arrays import Array, iter_block_slices

# The SQL that gives a column the dtype that it has in a data frame, for each pattern of DuckDB types.
_EXPRESSION_BY_TYPE_PATTERN = {
    r"U?(TINY|SMALL|BIG)INT|U?INTEGER|BOOLEAN": "{}",
    r"FLOAT|DOUBLE|DECIMAL\(\d+, ?[1-9]\d*\)|DECIMAL\((\d|1[0-5]), ?0\)": "coalesce({}::DOUBLE, 'nan')",
    r"DECIMAL\(1[6-8], ?0\)": "{}::BIGINT",  # too many digits for a double; wider ones are read as text
    r"DATE|TIME[A-Z_ ]*": "make_timestamp(epoch_us({}))",
    r"INTERVAL": "to_microseconds((1e6 * epoch({}))::BIGINT)",
}
_OBJECT_TYPE_PATTERN = re.compile(r"BLOB|.*\]|(STRUCT|MAP)\(.*", re.DOTALL)  # bytes, lists and records
_NUMPY_TIME_UNITS = {"SECOND": "s", "MILLI": "ms", "MICRO": "us", "NANO": "ns"}
# The NumPy unit that counts from 1970 as each frequency of a pandas period does. Quarters have none.
_NUMPY_UNIT_BY_FREQUENCY = {"Y": "Y", "A": "Y", "M": "M", "D": "D", "min": "m", "T": "m", "s": "s", "S": "s"}
ROW_NUMBER_COLUMN = "file_row_number"  # DuckDB's virtual column of 0-based row indices
MIN_BATCH_ROWS = 32_768  # a row group is decoded again for every batch that overlaps it


def _build_text_expression(column_index: int) -> str:
    return f"coalesce(#{column_index + 1}::VARCHAR, '')"


def _fill_missing_values(array: Any) -> Array:
    """Return a result column of DuckDB, which is masked if it has NULLs, with NaN, NaT or None in their place."""
    if type(array) is np.ndarray:
        return array
    if array.dtype.kind in "Mm":
        return np.where(array.mask, np.array("NaT", array.dtype), array.data)
    if array.dtype.kind in "iu" and not has_inexact_integers(array.filled(0)):
        return np.where(array.mask, np.nan, array.data)
    return np.where(array.mask, np.array(None), array.data.astype(object))


def _get_period_frequency(field: Any) -> str | None:
    """Return the frequency of the Arrow `field` without its multiple or anchor, if it is a pandas period."""
    metadata = dict(field.metadata or {})
    if metadata.get(b"ARROW:extension:name") != b"pandas.period":
        return None
    return str(json.loads(metadata[b"ARROW:extension:metadata"])["freq"]).lstrip("0123456789").partition("-")[0]


def _format_periods(ordinals: Array, frequency: str) -> Array:
    """Return pandas's text for the periods with `ordinals`, which are NaN if missing.

    Weeks and business days have no text that is a date, so their `ordinals` are returned.
    """
    is_missing = np.isnan(ordinals)
    integers = np.where(is_missing, 0, ordinals).astype(np.int64)
    if frequency in ("h", "H"):
        frequency, integers = "min", 60 * integers
    if frequency == "Q":
        cells = np.array([f"{1970 + ordinal // 4}Q{ordinal % 4 + 1}" for ordinal in integers.tolist()], str)
    elif unit := _NUMPY_UNIT_BY_FREQUENCY.get(frequency):
        cells = integers.astype(f"M8[{unit}]").astype(str)
    else:
        return ordinals
    return np.where(is_missing, "", cells)


class ParquetFile(TypedSource):
    """The Parquet file at `path`, whose string columns are parsed according to `read_options`."""

    def __init__(self, path: str, read_options: ReadOptions) -> None:
        self.path, self.thread_count = path, read_options.thread_count
        self.parse_options = ParseOptions(
            read_options.missing_markers,
            read_options.decimal_mark or read_options.default_decimal_mark,
            is_cell_independent=read_options.is_cell_independent,
        )
        self._path_literal = quote_sql_literal(glob.escape(os.path.abspath(path)))
        names, self._column_types = self._run_query(
            f"SELECT column_name, column_type FROM (DESCRIBE FROM {self._build_table_expression()})"
        )
        self.zoned_indices = [index for index, name in enumerate(self._column_types) if name.endswith("WITH TIME ZONE")]
        self._has_row_number_conflict = any(name.lower() == ROW_NUMBER_COLUMN for name in names)
        column_names, notes = normalize_column_names(names), []
        self._duration_dtypes: dict[int, str] = {}  # by column index
        self._period_frequencies: dict[int, str] = {}  # by column index
        self._uses_raw_types = read_options.uses_raw_parquet_types
        categorical_names = []
        try:
            arrow_fields = [] if self._uses_raw_types else self._read_arrow_fields()
        except (ValueError, RuntimeError):
            arrow_fields = []
            notes.append(f"Cannot decode the Arrow schema in {path}, so any duration in it is read as an integer.")
        for index, field in enumerate(arrow_fields if len(arrow_fields) == len(names) else []):
            if field.type.name == "DURATION" and self._column_types[index] == "BIGINT":
                self._duration_dtypes[index] = f"m8[{_NUMPY_TIME_UNITS[field.unit.name]}]"
            elif frequency := _get_period_frequency(field):
                self._period_frequencies[index] = frequency
            elif field.type.name == "DICTIONARY":
                categorical_names.append(column_names[index])
        self.header = Header(
            path, column_names, has_column_names=True, categorical_names=tuple(categorical_names), notes=tuple(notes)
        )

    def _read_arrow_fields(self) -> list[Any]:
        """Return the fields of the Arrow schema that pandas, polars and Arrow store in the metadata, if there is one.

        Parquet has no duration, period or categorical type, so only this schema identifies them.
        """
        (encoded_schemas,) = self._run_query(
            f"SELECT value::VARCHAR FROM parquet_kv_metadata({self._path_literal}) WHERE key = 'ARROW:schema'"
        )
        if not len(encoded_schemas):
            return []
        import nanoarrow

        with nanoarrow.ArrayStream.from_readable(base64.b64decode(encoded_schemas[0])) as stream:
            return list(stream.schema.fields)

    def _build_table_expression(self, extra_options: str = "") -> str:
        return f"read_parquet({self._path_literal}, hive_partitioning = false{extra_options})"

    def _run_query(self, sql: str) -> list[Any]:
        try:
            return run_query(sql, self.thread_count)
        except QueryError as error:
            raise InputError(f"Cannot read {self.path} as Parquet: {mark_confidential(str(error))}") from None

    def _build_column_expression(self, column_index: int) -> str:
        """Return the SQL that reads a column. A type without an entry in the table of expressions is read as text."""
        if _OBJECT_TYPE_PATTERN.fullmatch(self._column_types[column_index]):
            return _build_text_expression(column_index) if self._uses_raw_types else f"#{column_index + 1}"
        for type_pattern, expression in _EXPRESSION_BY_TYPE_PATTERN.items():
            if re.fullmatch(type_pattern, self._column_types[column_index], re.DOTALL):
                return expression.format(f"#{column_index + 1}")
        return _build_text_expression(column_index)

    def _restore_dtype(self, array: Any, column_index: int) -> Array:
        dtype = self._duration_dtypes.get(column_index)
        values = _fill_missing_values(array if dtype is None else array.view(dtype))
        frequency = self._period_frequencies.get(column_index)
        return _format_periods(values, frequency) if frequency else values

    def read_batches(self, column_indices: Sequence[int]) -> Iterator[Batch]:
        return self._query_batches(column_indices, self._count_rows(), np.arange)

    def read_selected_batches(self, column_indices: Sequence[int], select_records: RecordSelector) -> Iterator[Batch]:
        if not (row_count := self._count_rows()):
            raise FullScanRequired
        return self._query_batches(column_indices, row_count, select_records)

    def read_raw_cells(self, column_indices: Sequence[int]) -> Iterator[list[list[str]]]:
        expressions = [_build_text_expression(index) for index in column_indices]
        for _, arrays in self._query_blocks(expressions, self._count_rows(), np.arange):
            yield [array.tolist() for array in arrays]

    def _count_rows(self) -> int:
        return int(self._run_query(f"SELECT count(*) FROM {self._build_table_expression()}")[0][0])

    def _build_from_clause(self, block: slice, selected_indices: Array) -> str:
        """Return the SQL after FROM for the rows `selected_indices` of `block`. DuckDB does not convert the others."""
        block_size = block.stop - block.start
        if self._has_row_number_conflict:  # slower, because all earlier rows are decoded too
            row_number = "dgd_mpi_row"
            relation = f"(SELECT *, row_number() OVER () - 1 AS {row_number} FROM {self._build_table_expression()})"
        else:
            row_number, relation = ROW_NUMBER_COLUMN, self._build_table_expression(f", {ROW_NUMBER_COLUMN} = true")
        sql = f"{relation} WHERE {row_number} >= {block.start} AND {row_number} < {block.stop}"
        if len(selected_indices) == block_size:
            return sql
        bitmap = np.full(block_size, b"0")
        bitmap[selected_indices] = b"1"
        # Predicates are evaluated in any order, so the bit index must also be valid for rows outside the block.
        bit_index = f"least(greatest({row_number} - {block.start}, 0), {block_size - 1})::INTEGER"
        return f"{sql} AND get_bit('{bitmap.tobytes().decode()}'::BIT, {bit_index}) = 1"

    def _query_blocks(
        self, expressions: Sequence[str], row_count: int, select_records: RecordSelector
    ) -> Iterator[tuple[Array, list[Any]]]:
        """Yield, for each block, the 0-based file indices of the selected rows and one array per SQL expression."""
        select_list = ", ".join(f"{expression} AS c{index}" for index, expression in enumerate(expressions))
        for block in iter_block_slices(row_count, max(MIN_BATCH_ROWS, compute_batch_size(len(expressions)))):
            selected_indices = select_records(block.stop - block.start)
            sql = f"SELECT {select_list} FROM {self._build_from_clause(block, selected_indices)}"
            yield block.start + selected_indices, self._run_query(sql)

    def _query_batches(
        self, column_indices: Sequence[int], row_count: int, select_records: RecordSelector
    ) -> Iterator[Batch]:
        expressions = list(map(self._build_column_expression, column_indices))
        for row_indices, arrays in self._query_blocks(expressions, row_count, select_records):
            yield self._build_batch(
                list(map(self._restore_dtype, arrays, column_indices)), column_indices, row_indices + 1
            )
