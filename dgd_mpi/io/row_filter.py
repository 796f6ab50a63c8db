"""Row filtering for training and test data: unlabelled and zero-weight rows are dropped, a totals row is rejected."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dgd_mpi.errors import InputError
from dgd_mpi.io.column_selection import format_name_list
from dgd_mpi.io.conversion import compute_labelled_mask, parse_weight_column
from dgd_mpi.io.memory import enforce_memory_limit
from dgd_mpi.io.number_format import normalize_text
from dgd_mpi.io.source import TableSource
from dgd_mpi.io.table import Table
from dgd_mpi.utils.arrays import Array

_TOTALS_ROW_PATTERN = re.compile(r"((grand|sub) ?)?totals?:?|(sum|summe|gesamt):?")
MIN_ROWS_ABOVE_TOTALS = 5


@dataclass(frozen=True)
class RowFilter:
    """A filter that keeps the rows with every target and a positive weight.

    Attributes:
        target_names: The target columns.
        is_classification: Whether the target contains class labels, in which case a string such as None is a label.
        weight_column: The column of sample weights, if any.
    """

    target_names: Sequence[str]
    is_classification: bool
    weight_column: str | None = None

    def compute_row_mask(self, table: Table) -> tuple[Array, int]:
        """Return a mask with shape (row_count,) of the rows of `table` to keep, and the count of unlabelled rows."""
        row_mask = compute_labelled_mask(table, self.target_names, self.is_classification)
        unlabelled_count = len(table) - int(row_mask.sum())
        if self.weight_column:
            weight_table = table.select_columns([self.weight_column]).filter_rows(row_mask)
            row_mask[row_mask] = parse_weight_column(weight_table, self.weight_column) > 0
        return row_mask, unlabelled_count

    def filter_table(self, table: Table) -> tuple[Table, int]:
        """Return the rows of `table` to keep, and the count of unlabelled rows. Raise InputError if none is kept."""
        row_mask, unlabelled_count = self.compute_row_mask(table)
        if not row_mask.any():
            raise self.make_no_rows_error(
                table.source_name, len(table) > unlabelled_count, self.find_present_targets(table)
            )
        return table.filter_rows(row_mask), unlabelled_count

    def find_present_targets(self, table: Table) -> Array:
        """Return a mask with shape (target_count,) of the targets that have a value in some row of `table`."""
        return np.array(
            [compute_labelled_mask(table, [name], self.is_classification).any() for name in self.target_names]
        )

    def make_no_rows_error(self, source_name: str, has_zero_weight_rows: bool, is_target_present: Array) -> InputError:
        """Return the error for a source with no rows left.

        Args:
            source_name: The name of the source.
            has_zero_weight_rows: Whether some row has every target, in which case the weights are the cause.
            is_target_present: The result of `find_present_targets` for the whole source.
        """
        if has_zero_weight_rows:
            return InputError(
                f"{source_name}, column {self.weight_column!r}: every weight is zero. Give some rows a positive weight."
            )
        if absent_names := list(itertools.compress(self.target_names, ~is_target_present)):
            return InputError(
                f"{source_name} has no row with a value for the target {format_name_list(absent_names)} (all NaN)."
            )
        return InputError(
            f"{source_name} has no row with a value for every target ({format_name_list(self.target_names)}). "
            "Train a separate model for each target."
        )


class LabelledRowReader:
    """An iterable over the batches of a source, without unlabelled and zero-weight rows.

    Iteration raises InputError at the end if no row was kept.

    Args:
        source: The table to read.
        column_index_by_name: The source index of each column to read.
        target_names: As in `RowFilter`.
        is_classification: As in `RowFilter`.
        weight_column: As in `RowFilter`.

    Attributes:
        unlabelled_row_count: The rows dropped for a missing target since iteration last started.
    """

    def __init__(
        self,
        source: TableSource,
        column_index_by_name: Mapping[str, int],
        target_names: Sequence[str],
        is_classification: bool,
        weight_column: str | None = None,
    ) -> None:
        self.source = source
        self.column_index_by_name = column_index_by_name
        self.row_filter = RowFilter(target_names, is_classification, weight_column)
        self.unlabelled_row_count = 0

    def __iter__(self) -> Iterator[Table]:
        self.unlabelled_row_count = row_count = kept_row_count = 0
        source_name = self.source.header.source_name
        is_target_present = np.zeros(len(self.row_filter.target_names), bool)
        for table in enforce_memory_limit(read_validated_tables(self.source, self.column_index_by_name), source_name):
            row_mask, unlabelled_count = self.row_filter.compute_row_mask(table)
            row_count += len(table)
            kept_row_count += int(row_mask.sum())
            self.unlabelled_row_count += unlabelled_count
            if row_mask.any():
                yield table.filter_rows(row_mask)
            else:
                is_target_present |= self.row_filter.find_present_targets(table)
        if not kept_row_count:
            raise self.row_filter.make_no_rows_error(
                source_name, row_count > self.unlabelled_row_count, is_target_present
            )


def read_full_table(source: TableSource, column_index_by_name: Mapping[str, int]) -> Table:
    """Read the columns `column_index_by_name` of `source` into one validated table, within the memory limit."""
    return Table.concatenate(
        list(enforce_memory_limit(read_validated_tables(source, column_index_by_name), source.header.source_name))
    )


def read_validated_tables(
    source: TableSource, column_index_by_name: Mapping[str, int], known_categories: Container[str] = ()
) -> Iterator[Table]:
    """Yield the batches of a source, and validate it after the last one.

    Args:
        source: The table to read.
        column_index_by_name: The source index of each column to read.
        known_categories: Normalised categories that never indicate a totals row, even if one is "total".

    Raises:
        InputError: The source has no rows, or its last row contains totals.
    """
    row_count = 0
    column_sums: dict[str, float] = defaultdict(float)
    totals_line_number = None
    for table in source.read_tables(column_index_by_name):
        row_count += len(table)
        if source.location_unit == "line":  # typed files and arrays are not spreadsheet exports
            for name, column in table.columns.items():
                with np.errstate(all="ignore"):
                    column_sums[name] += float(np.nansum(column.numbers))
            has_totals_row = row_count > MIN_ROWS_ABOVE_TOTALS and (
                _has_totals_keyword(table, known_categories) or _has_column_sums_row(table, column_sums, row_count)
            )
            totals_line_number = table.line_numbers[-1] if has_totals_row else None
        yield table
    source_name = source.header.source_name
    if totals_line_number:
        raise InputError(
            f"{source_name}, line {totals_line_number}: the last row contains totals, not a sample. Delete it."
        )
    if not row_count:
        raise InputError(f"{source_name} has no rows of data.")


def has_possible_footer_row(table: Table) -> bool:
    """Return whether the last row of `table` could be a spreadsheet footer: totals, or only separators.

    `table` is a subset of a file's rows, so only a full scan can confirm a true result.
    """
    if table.location_unit != "line":
        return False
    columns = table.columns.values()
    numeric_columns = [column.numbers for column in columns if np.isfinite(column.numbers[-1]) and column.numbers[-1]]
    last_is_largest_count = sum(not np.any(np.abs(numbers[:-1]) >= abs(numbers[-1])) for numbers in numeric_columns)
    is_blank = all(column.take_rows(np.array([-1])).compute_missing_mask()[0] for column in columns)
    return is_blank or 2 * last_is_largest_count > len(numeric_columns) or _has_totals_keyword(table, ())


def _has_totals_keyword(table: Table, known_categories: Container[str]) -> bool:
    """Return whether the last row has a string such as "Total" that occurs nowhere else in its column."""
    for column in table.columns.values():
        if column.codes is not None and (code := column.codes[-1]) >= 0:
            normalized_text = normalize_text(column.strings[code])
            if (
                _TOTALS_ROW_PATTERN.fullmatch(normalized_text)
                and normalized_text not in known_categories
                and np.count_nonzero(column.codes == code) == 1
            ):
                return True
    return False


def _has_column_sums_row(table: Table, column_sums: Mapping[str, float], row_count: int) -> bool:
    """Return whether most nonzero numbers in the last row equal the sum of the rows above, beyond coincidence.

    `column_sums` and `row_count` cover all batches so far, including the last row.
    """
    number_count = match_count = 0
    for name, column in table.columns.items():
        last_value = float(column.numbers[-1])
        if math.isfinite(last_value) and last_value:
            number_count += 1
            if abs(column_sums[name] - 2 * last_value) <= 1e-4 * abs(last_value):
                match_count += not np.any(np.abs(column.numbers[:-1]) >= abs(last_value))
    return 2 * match_count > number_count and (match_count > 1 or row_count > 4 * MIN_ROWS_ABOVE_TOTALS)
