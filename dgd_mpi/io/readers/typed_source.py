"""The conversion of typed arrays to columns, which data frames and all typed file formats share."""

import math
import numbers
from collections.abc import Collection, Hashable, Sequence
from datetime import timedelta
from decimal import Decimal
from typing import Any

import numpy as np

from dgd_mpi.errors import InputError
from dgd_mpi.io.source import Batch, TableSource
from dgd_mpi.io.table import Column, factorize_cells
from dgd_mpi.utils.arrays import Array


class TypedSource(TableSource):
    """A source whose cells have types, so that only its strings are parsed.

    Attributes:
        zoned_indices: The indices of the columns whose datetimes had a time zone, and were converted to UTC.
    """

    zoned_indices: Collection[int] = ()

    def _build_batch(self, arrays: Sequence[Array], column_indices: Sequence[int], locations: Array) -> Batch:
        """Convert `arrays`, one for each of `column_indices`. `locations` are their 1-based row or line numbers."""
        columns = [
            self._convert_column(values, index, locations) for values, index in zip(arrays, column_indices, strict=True)
        ]
        return columns, locations

    def _convert_column(self, values: Array, column_index: int, locations: Array) -> Column:
        """Convert `values` according to their dtype. Datetimes and durations become seconds."""
        dtype_kind = values.dtype.kind
        if dtype_kind in "fiu":
            return Column.from_numbers(values)
        if dtype_kind == "b":
            return Column(np.full(len(values), np.nan), values.astype(np.int32), ["False", "True"])
        if dtype_kind in "Mm":
            microseconds = values.astype(f"{dtype_kind}8[us]")
            seconds = np.where(np.isnat(microseconds), np.nan, microseconds.astype(np.int64) / 1e6)
            if dtype_kind == "m":
                return Column(seconds, is_duration=True)
            return Column(seconds, is_datetime=True, has_time_zone=column_index in self.zoned_indices)
        cells = values.tolist()
        cell_types = set(map(type, cells))
        if nested_types := set(filter(_is_nested_type, cell_types)):
            row_index = next(index for index, cell in enumerate(cells) if type(cell) in nested_types)
            raise InputError(
                f"{self.header.source_name}, {self.location_unit} {locations[row_index]}, "
                f"column {self.header.column_names[column_index]!r}: the cell is a list or a record, but each cell "
                "must be a string, a date or a number. Give each element its own column, or --drop the column."
            )
        if any(
            issubclass(cell_type, bytes | bytearray) or not issubclass(cell_type, Hashable) for cell_type in cell_types
        ):
            cells = list(map(_to_hashable_cell, cells))
        codes, unique_cells = factorize_cells(cells)
        if cell_types <= {str}:
            return Column.from_codes(codes, unique_cells, self.parse_options)
        if self.parse_options.is_cell_independent:
            # Equal cells, such as True and 1, can differ in value or text, and the first would stand for them all.
            codes, _ = factorize_cells(zip(map(type, cells), map(str, cells), strict=True))
            unique_cells = [cells[index] for index in np.unique(codes, return_index=True)[1]]
        column = Column.from_codes(codes, unique_cells, self.parse_options, list(map(self._convert_cell, unique_cells)))
        column.is_duration = any(issubclass(cell_type, timedelta) for cell_type in cell_types)
        return column

    def _convert_cell(self, cell: Any) -> float | None:
        """Return the numeric value of a Python object, NaN if it is missing, or None to keep it as a string."""
        if cell is None:
            return math.nan
        if isinstance(cell, timedelta):
            return cell.total_seconds()
        if not isinstance(cell, str | bool) and isinstance(cell, numbers.Real | Decimal):
            return float(cell)
        return self.parse_options.parse_cell(str(cell))  # pandas's missing values convert to "<NA>" and "NaT"


def _is_nested_type(cell_type: type) -> bool:
    return issubclass(cell_type, Collection) and not issubclass(cell_type, str | bytes | bytearray)


def _to_hashable_cell(cell: Any) -> Any:
    """Return bytes as UTF-8 text with escapes for invalid bytes, and any other unhashable object as its text."""
    if isinstance(cell, bytes | bytearray):
        return cell.decode(errors="backslashreplace")
    return cell if isinstance(cell, Hashable) else str(cell)
