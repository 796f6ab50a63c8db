"""Columnar in-memory tables with dictionary-encoded strings, as read before type inference."""

import itertools
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dgd_mpi.errors import InputError
from dgd_mpi.io.number_format import (
    AMBIGUOUS_MISSING_MARKERS,
    MAX_INTEGER_CATEGORY,
    ParseOptions,
    compute_numeral_format,
    format_numeral,
    format_numeric_category,
    normalize_text,
)
from dgd_mpi.utils.arrays import Array

MIN_INEXACT_INTEGER = 2**53  # from this magnitude, distinct integers can round to one float64


def has_inexact_integers(numbers: Array) -> bool:
    """Return whether any of `numbers` is so large that, as a float64, it could stand for several integers."""
    return bool(np.any((numbers >= MIN_INEXACT_INTEGER) | (numbers <= -MIN_INEXACT_INTEGER)))


def _compute_rounding_error(cell: Any, value: float | None) -> float:
    """Return `cell` minus its float64 `value` if `cell` is written as an integer, and otherwise 0."""
    if value is None or not MIN_INEXACT_INTEGER <= abs(value) < MAX_INTEGER_CATEGORY:
        return 0.0
    text = str(cell).strip()
    return float(int(text) - int(value)) if re.fullmatch(r"[+-]?\d{1,100}", text) else 0.0


def _extract_numeral_format(cell: Any, value: float | None) -> int:
    """Return the format of `cell` if it is a padded numeral whose value is `value`, and otherwise 0."""
    numeral_format = compute_numeral_format(cell) if value is not None and isinstance(cell, str) else 0
    return numeral_format if numeral_format and float(cell.strip()) == value else 0


def factorize_cells(cells: Iterable[Hashable]) -> tuple[Array, list[Any]]:
    """Return an int32 code for each of `cells`, and the unique cells that the codes index, in order of appearance."""
    code_by_cell: dict[Hashable, int] = defaultdict(itertools.count().__next__)
    return np.fromiter(map(code_by_cell.__getitem__, cells), np.int32), list(code_by_cell)


def take_with_default(values: Any, codes: Array, default: Any, dtype: Any) -> Array:
    """Return `values[codes]` as an array of `dtype`, with `default` where the code is -1."""
    return np.append(np.asarray(values, dtype), np.asarray(default, dtype))[codes]


@dataclass
class Column:
    """A column in which each cell is a number, a string or missing.

    Attributes:
        numbers: float64 values with shape (row_count,); NaN for strings and missing values.
        codes: Each cell's index in `strings`, or -1, with shape (row_count,). None if the column has no strings.
        strings: The string values that `codes` index.
        is_datetime: Whether `numbers` are seconds since the Unix epoch.
        has_time_zone: Whether typed datetimes had a time zone, or None if that is unknown.
        is_duration: Whether `numbers` are the seconds of typed durations.
        rounding_errors: Each integer cell minus its value in `numbers`, and 0 for other cells, with shape (row_count,).
            They keep long identifiers distinct. None stands for all zeros.
        numeral_formats: The `compute_numeral_format` of each padded numeral, such as 042, and 0 for other cells, as
            uint16 with shape (row_count,). They keep codes with equal values distinct. None stands for all zeros.
    """

    numbers: Array
    codes: Array | None = None
    strings: list[str] = field(default_factory=list)
    is_datetime: bool = False
    has_time_zone: bool | None = None
    is_duration: bool = False
    rounding_errors: Array | None = None
    numeral_formats: Array | None = None

    @classmethod
    def from_numbers(cls, values: Array) -> "Column":
        """Build a column from a copy of `values`, which have any integer or float dtype."""
        numbers = np.array(values, np.float64)
        if values.dtype.kind == "f" or not has_inexact_integers(numbers):
            return cls(numbers)
        low_bits = values & 0xFFFF  # both parts are exact in float64
        return cls(numbers, rounding_errors=(values - low_bits).astype(np.float64) - numbers + low_bits)

    @classmethod
    def from_text(cls, cells: Iterable[str], parse_options: ParseOptions) -> "Column":
        """Parse `cells` with `parse_options`. Each unique cell is parsed once."""
        codes, unique_cells = factorize_cells(cells)
        return cls.from_codes(codes, unique_cells, parse_options)

    @classmethod
    def from_codes(
        cls,
        codes: Array,
        unique_cells: Sequence[Any],
        parse_options: ParseOptions,
        values: Sequence[float | None] | None = None,
    ) -> "Column":
        """Build a column from factorised cells.

        Args:
            codes: Each row's index in `unique_cells`, with shape (row_count,).
            unique_cells: The distinct raw cells.
            parse_options: How cells are parsed.
            values: For each unique cell, its number, NaN if it is missing, or None if it is a string. By default,
                the cells are parsed as text.
        """
        values = parse_options.parse_cells(unique_cells) if values is None else values
        numbers, rounding_errors = np.array(values, np.float64)[codes], None
        if has_inexact_integers(numbers):
            rounding_errors = np.fromiter(map(_compute_rounding_error, unique_cells, values), np.float64)[codes]
        unique_formats = np.fromiter(map(_extract_numeral_format, unique_cells, values), np.uint16)
        formats = unique_formats[codes] if unique_formats.any() else None
        is_string = np.array([value is None for value in values], bool)
        # Among numbers, a marker such as NA is missing at once, so the column costs no more than any numeric one.
        can_drop_strings = not parse_options.is_cell_independent and all(
            normalize_text(str(cell)) in AMBIGUOUS_MISSING_MARKERS
            for cell in itertools.compress(unique_cells, is_string)
        )
        if not is_string.any() or (can_drop_strings and not np.isnan(numbers).all()):
            return cls(numbers, rounding_errors=rounding_errors, numeral_formats=formats)
        code_map = np.where(is_string, np.cumsum(is_string) - 1, -1).astype(np.int32)
        strings = [str(cell).strip() for cell in itertools.compress(unique_cells, is_string)]
        return cls(numbers, code_map[codes], strings, rounding_errors=rounding_errors, numeral_formats=formats)

    @classmethod
    def concatenate(cls, columns: Sequence["Column"]) -> "Column":
        """Concatenate the rows of `columns`, merging their string dictionaries."""
        merged = replace(
            columns[0],
            numbers=np.concatenate([column.numbers for column in columns]),
            codes=None,
            is_duration=any(column.is_duration for column in columns),  # a batch of missing values has no type
        )
        if any(column.rounding_errors is not None for column in columns):
            merged.rounding_errors = np.concatenate([column.get_rounding_errors() for column in columns])
        if any(column.numeral_formats is not None for column in columns):
            merged.numeral_formats = np.concatenate([column.get_numeral_formats() for column in columns])
        merged_codes, strings = factorize_cells(string for column in columns for string in column.strings)
        if not strings:
            return merged
        codes, offset = [], 0
        for column in columns:
            code_map = merged_codes[offset : offset + len(column.strings)]
            offset += len(code_map)
            null_codes = np.full(len(column.numbers), -1, np.int32)
            codes.append(
                null_codes if column.codes is None else take_with_default(code_map, column.codes, -1, np.int32)
            )
        return replace(merged, codes=np.concatenate(codes), strings=strings, is_datetime=False)

    def take_rows(self, row_indices: Array) -> "Column":
        """Return the rows at `row_indices`, keeping only the strings that they use."""
        selected = replace(
            self,
            numbers=self.numbers[row_indices],
            rounding_errors=None if self.rounding_errors is None else self.rounding_errors[row_indices],
            numeral_formats=None if self.numeral_formats is None else self.numeral_formats[row_indices],
        )
        if self.codes is None:
            return selected
        codes = self.codes[row_indices]
        is_used = np.zeros(len(self.strings) + 1, bool)  # the last element stands for the code -1
        is_used[codes] = True
        used_codes = np.flatnonzero(is_used[:-1])
        code_map = np.empty(len(self.strings) + 1, np.int32)
        code_map[used_codes], code_map[-1] = np.arange(len(used_codes)), -1
        strings = [self.strings[code] for code in used_codes.tolist()]
        return replace(selected, codes=code_map[codes] if strings else None, strings=strings)

    def get_rounding_errors(self) -> Array:
        """Return `rounding_errors` as an array, with 0 for a number that has since been marked as missing."""
        return np.where(np.isnan(self.numbers), 0.0, 0.0 if self.rounding_errors is None else self.rounding_errors)

    def get_numeral_formats(self) -> Array:
        """Return `numeral_formats` as an array."""
        return np.zeros(len(self.numbers), np.uint16) if self.numeral_formats is None else self.numeral_formats

    def compute_missing_mask(self) -> Array:
        """Return a mask of the missing values, with shape (row_count,)."""
        is_nan = np.isnan(self.numbers)
        return is_nan if self.codes is None else is_nan & (self.codes < 0)

    def to_categorical(self) -> tuple[Array, list[str]]:
        """Return codes with shape (row_count,) and their categories, numbers included. A missing value is ""."""
        categories = [*self.strings, ""]
        codes = np.full(len(self.numbers), len(self.strings), np.int32)
        if self.codes is not None:
            np.copyto(codes, self.codes, where=self.codes >= 0)
        is_numeric = ~np.isnan(self.numbers)
        values = self.numbers if self.rounding_errors is None else self.numbers + 1j * self.rounding_errors
        unique_values, inverse_indices = np.unique(values[is_numeric], return_inverse=True)
        numerals = [
            str(int(value.real) + int(value.imag)) if value.imag else format_numeric_category(value.real)
            for value in unique_values.tolist()
        ]
        if self.numeral_formats is not None:
            keys = inverse_indices << 16 | self.numeral_formats[is_numeric]
            unique_keys, inverse_indices = np.unique(keys, return_inverse=True)
            numerals = [format_numeral(numerals[key >> 16], key & 0xFFFF) for key in unique_keys.tolist()]
        codes[is_numeric] = len(categories) + inverse_indices
        return codes, categories + numerals


@dataclass
class Table:
    """Rows of a file or an array, with their source locations for error messages.

    Attributes:
        columns: The columns by name.
        line_numbers: Each row's 1-based location in the source, with shape (row_count,).
        source_name: The file path, or a description of in-memory data.
        location_unit: What `line_numbers` counts: "line" or "row".
    """

    columns: dict[str, Column]
    line_numbers: Array
    source_name: str
    location_unit: str = "row"

    def __len__(self) -> int:
        return len(self.line_numbers)

    @classmethod
    def concatenate(cls, batches: Sequence["Table"]) -> "Table":
        """Concatenate the rows of `batches`. Their columns are removed one by one, to limit peak memory."""
        if len(batches) == 1:
            return batches[0]
        names = list(batches[0].columns)
        columns = {name: Column.concatenate([batch.columns.pop(name) for batch in batches]) for name in names}
        line_numbers = np.concatenate([batch.line_numbers for batch in batches])
        return replace(batches[0], columns=columns, line_numbers=line_numbers)

    def take_rows(self, row_indices: Array) -> "Table":
        """Return the rows at `row_indices`."""
        return replace(
            self,
            columns={name: column.take_rows(row_indices) for name, column in self.columns.items()},
            line_numbers=self.line_numbers[row_indices],
        )

    def filter_rows(self, row_mask: Array) -> "Table":
        """Return the rows where `row_mask` is true, without a copy if that is all of them."""
        return self if row_mask.all() else self.take_rows(np.flatnonzero(row_mask))

    def select_columns(self, names: Iterable[str]) -> "Table":
        """Return a table that shares the columns in `names` with this one."""
        return replace(self, columns={name: self.columns[name] for name in names})

    def split_rows(self, partitions: Sequence[Array]) -> list["Table"]:
        """Return one table for each array of ascending row indices in `partitions`.

        The columns of this table are removed one by one, to limit peak memory.
        """
        if len(partitions) == 1 and len(partitions[0]) == len(self):
            return [self]
        tables = [replace(self, columns={}, line_numbers=self.line_numbers[row_indices]) for row_indices in partitions]
        for name in list(self.columns):
            column = self.columns.pop(name)
            for table, row_indices in zip(tables, partitions, strict=True):
                table.columns[name] = column.take_rows(row_indices)
        return tables

    def make_input_error(self, row_index: int, column_name: str, message: str) -> InputError:
        """Return an error that prefixes `message` with the source location of `row_index` and with `column_name`."""
        location = f"{self.location_unit} {self.line_numbers[row_index]}"
        return InputError(f"{self.source_name}, {location}, column {column_name!r}: {message}")
