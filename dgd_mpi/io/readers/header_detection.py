"""Heuristics that find the header of a delimited text file, below any comments and title lines."""

import itertools
from collections import Counter
from typing import NamedTuple

from dgd_mpi.io.dates import has_date_shape, is_date_or_time
from dgd_mpi.io.number_format import (
    BOOLEAN_VALUES,
    NUMERIC_MISSING_MARKERS,
    ParseOptions,
    has_unit,
    is_numeric_text,
    normalize_text,
    parse_number,
)

MAX_TITLE_LINES = 200  # not counting the leading comment lines
YEAR_RANGE = range(1800, 2101)
MIN_NUMERIC_HEADER_LENGTH = 6  # this many monotonic numbers are column names, such as wavelengths, not a coincidence


class Record(NamedTuple):
    """One CSV record, which spans several lines if a quoted cell contains line breaks."""

    line_number: int  # 1-based, of its first line
    cells: list[str]
    has_comment_prefix: bool
    has_space_after_separator: bool  # as in prose

    @property
    def next_line_number(self) -> int:
        return self.line_number + 1 + sum(cell.count("\n") for cell in self.cells)

    @property
    def nonempty_cell_count(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


def _find_first_non_comment(records: list[Record]) -> int:
    """Return the index after the leading comments. If every record has a comment prefix, none is a comment."""
    return next((index for index, record in enumerate(records) if not record.has_comment_prefix), 0)


def select_body_records(records: list[Record]) -> list[Record]:
    """Return up to 60 of the last `records` of a file's head. They are data rows, because any preamble comes first."""
    return records[(_find_first_non_comment(records) + len(records)) // 2 :][-60:]


class HeaderDetector:
    """A classifier of records. A header is a record with strings in the value columns.

    A value column is one in which the sampled data rows are mostly numbers, booleans, quantities or dates.

    Args:
        records: The non-blank records at the head of the file.
        column_count: The number of columns in the table.
        parse_options: Supplies the missing-value markers.
    """

    def __init__(self, records: list[Record], column_count: int, parse_options: ParseOptions) -> None:
        self.records, self.column_count = records, column_count
        self.first_non_comment_index = _find_first_non_comment(records)
        self.missing_markers = parse_options.missing_markers | NUMERIC_MISSING_MARKERS
        self.sample_rows = [
            record.cells for record in select_body_records(records) if len(record.cells) == column_count
        ][-10:]
        self.value_column_types: dict[int, str] = {}  # index of a value column -> its most frequent cell type
        for column_index, cells in enumerate(zip(*self.sample_rows, strict=True)):
            type_counts = Counter(map(self.classify_cell, cells))
            column_type = max(("number", "other value"), key=type_counts.__getitem__)
            if type_counts["number"] + type_counts["other value"] >= max(type_counts["string"], 1):
                self.value_column_types[column_index] = column_type

    def classify_cell(self, cell: str) -> str:
        """Return the type of `cell`: "missing", "number", "other value" (a boolean, quantity or date) or "string"."""
        text = normalize_text(cell)
        if text in self.missing_markers:
            return "missing"
        if is_numeric_text(text):
            return "number"
        is_other_value = text in BOOLEAN_VALUES or has_unit(text) or is_date_or_time(text) or has_date_shape(text)
        return "other value" if is_other_value else "string"

    def _count_strings_and_values(self, cells: list[str]) -> tuple[int, int]:
        """Count the strings and values in the value columns. Above numbers, "2020 sales" or "true" is a string."""
        type_pairs = [
            (self.classify_cell(cells[index]), column_type) for index, column_type in self.value_column_types.items()
        ]
        string_count = sum(
            cell_type == "string" or (cell_type, column_type) == ("other value", "number")
            for cell_type, column_type in type_pairs
        )
        return string_count, sum(cell_type != "missing" for cell_type, _ in type_pairs) - string_count

    def is_header(self, cells: list[str]) -> bool:
        """Return whether `cells`, which must have at least `column_count` elements, could be the column names."""
        if len(cells) > 2 and not "".join(cells[1:]).strip():
            return False  # a title line
        if not self.value_column_types:
            return 2 * self._count_repeated_cells(cells) <= len(cells)
        string_count, value_count = self._count_strings_and_values(cells)
        if not value_count:
            return string_count > 0
        # This may be a data row with an invalid cell. As a header, that row would be lost and disclosed to other sites.
        if self._count_repeated_cells(cells):
            return False
        return string_count > value_count or self._is_numeric_header(cells, has_string=string_count > 0)

    def _count_repeated_cells(self, cells: list[str]) -> int:
        """Count the `cells` in string columns that also occur in the same column of another record."""
        rows = [record.cells for record in self.records if len(record.cells) == self.column_count]
        other_rows = [row for row in rows if row is not cells and (row != cells or not self.value_column_types)]
        string_column_indices = [
            index
            for index in range(self.column_count)
            if index not in self.value_column_types and (cells[index].strip() or not self.value_column_types)
        ]
        return sum(any(row[index] == cells[index] for row in other_rows) for index in string_column_indices)

    def _is_numeric_header(self, cells: list[str], has_string: bool) -> bool:
        """Return whether the numbers in `cells` are column names, such as years, wavelengths or pandas's 0, 1, 2.

        `has_string` is whether `cells` also has a string in a value column.
        """
        numeric_indices = [index for index in self.value_column_types if _parse_numeric_cell(cells[index]) is not None]
        numbers, *body_rows = (
            [value for index in numeric_indices if (value := _parse_numeric_cell(row[index])) is not None]
            for row in [cells, *(row for row in self.sample_rows if row is not cells)]
        )
        steps = _compute_differences(numbers)
        body_values = list(itertools.chain.from_iterable(body_rows))
        are_distinct_years = len(set(numbers)) == len(numbers) >= 3 and all(map(_is_year, numbers))
        if are_distinct_years and body_values and not any(map(_is_year, body_values)):
            return True  # in any order, and also if written as 2019.0
        if not numbers or not (all(step > 0 for step in steps) or all(step < 0 for step in steps)):
            return False
        are_integers = all(cells[index].strip().isdigit() for index in numeric_indices)
        are_years = are_integers and all(map(_is_year, numbers))
        are_indices = are_integers and numbers == list(range(len(numbers)))
        if has_string:
            return (
                are_years
                or are_indices
                or len(numbers) >= MIN_NUMERIC_HEADER_LENGTH
                or (are_integers and len(steps) > 1 and len(set(steps)) == 1)
            )
        if are_indices:
            return len(numbers) >= 3 and not all(cell.isdigit() for cell in self.records[-1].cells)
        # Without a string as evidence, the numbers must differ in pattern or range from the data rows.
        if not body_values or not are_integers:
            return False
        if len(set(steps)) == 1 and len(numbers) >= (3 if are_years else MIN_NUMERIC_HEADER_LENGTH):
            return steps not in map(_compute_differences, body_rows)
        is_in_body_range = min(body_values) <= numbers[0] <= max(body_values)
        differs_from_body = not is_in_body_range or not all(value.is_integer() for value in body_values)
        return (
            are_years
            and not any(map(_is_year, body_values))
            and (differs_from_body or steps in ([1], [-1]) or len(steps) > 1)
        )

    def is_sparse(self, cells: list[str]) -> bool:
        """Return whether `cells` may not belong to the table, because of its length or too many empty cells."""
        nonempty_cells = [cell for cell in cells if cell.strip()]
        is_key_value_pair = len(cells) > 2 and not "".join(cells[2:]).strip()
        if not self._matches_column_count(cells):
            return True
        is_mostly_empty = 2 * len(nonempty_cells) <= self.column_count or is_key_value_pair
        return is_mostly_empty and not is_numeric_text(normalize_text(nonempty_cells[0]))

    def is_data_row(self, cells: list[str]) -> bool:
        """Return whether `cells` is a data row, even if it has a comment prefix, as #ff0000 or ticket #12 does."""
        if not self._matches_column_count(cells):
            return False
        string_count, value_count = self._count_strings_and_values(cells)
        return not self.value_column_types or (value_count > 0 and not string_count)

    def is_units_row(self, cells: list[str]) -> bool:
        """Return whether `cells` has strings but no values in the value columns, or consists only of dashes."""
        cell_types = {self.classify_cell(cells[index]) for index in self.value_column_types}
        return cell_types - {"missing"} == {"string"} or set(cells) == {"-"}

    def _matches_column_count(self, cells: list[str]) -> bool:
        """Return whether `cells` has `column_count` elements, ignoring extra empty ones at the end."""
        return len(cells) >= self.column_count and not "".join(cells[self.column_count :]).strip()

    def find_header_index(self) -> int | None:
        """Return the index in `records` of the first candidate header above the data that is not preamble, or None."""
        header_index = None
        for index, record in enumerate(self.records[: self.first_non_comment_index + MAX_TITLE_LINES]):
            is_candidate = (
                self._matches_column_count(record.cells)
                and self.is_header(record.cells)
                and not self._is_inside_comment_block(index)
            )
            if is_candidate and (header_index is None or self._is_better_candidate(index, header_index)):
                header_index = index
            # Without value columns every record could be a data row, unless it is a leading comment.
            precedes_data = (
                is_candidate
                if self.value_column_types
                else record.has_comment_prefix and index < self.first_non_comment_index
            )
            if not precedes_data and not self.is_sparse(record.cells) and self.is_data_row(record.cells):
                break
        return header_index

    def _is_inside_comment_block(self, index: int) -> bool:
        """Return whether record `index` and the next are both comments. Only the last of a block can be the header."""
        record, *next_records = self.records[index : index + 2]
        return record.has_comment_prefix and any(
            next_record.has_comment_prefix and not self.is_data_row(next_record.cells) for next_record in next_records
        )

    def _is_better_candidate(self, later_index: int, earlier_index: int) -> bool:
        """Return whether the earlier candidate is preamble: sparse, commented, spaced like prose, or above a gap."""
        earlier, later = self.records[earlier_index], self.records[later_index]
        if later.nonempty_cell_count > earlier.nonempty_cell_count and self.is_sparse(earlier.cells):
            return True
        has_gap_below = [
            record.next_line_number < next_record.line_number or not self._matches_column_count(next_record.cells)
            for record, next_record in itertools.pairwise(self.records[earlier_index : later_index + 2])
        ]
        is_preamble = (
            earlier.has_comment_prefix
            or (earlier.has_space_after_separator and not later.has_space_after_separator)
            or (any(has_gap_below[:-1]) and not has_gap_below[-1])
        )
        return (
            is_preamble
            and later.nonempty_cell_count >= self.column_count - 1
            and bool(self.value_column_types or earlier.has_comment_prefix)
        )


def _parse_numeric_cell(cell: str) -> float | None:
    return parse_number(normalize_text(cell), ".")


def _compute_differences(numbers: list[float]) -> list[float]:
    return [current - previous for previous, current in itertools.pairwise(numbers)]


def _is_year(value: float) -> bool:
    return value.is_integer() and int(value) in YEAR_RANGE
