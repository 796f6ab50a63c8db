"""Splitting of CSV text into cells with Arrow's parser. Importing this module loads pyarrow.

The code around the parser adds what it lacks: line numbers, errors for invalid quoting, and tolerance of spaces before
a quote and of extra separators at the end of a row.
"""

import itertools
import re

import numpy as np
import pyarrow as pa
import pyarrow.csv

from dgd_mpi.errors import InputError, mark_confidential
from dgd_mpi.io.readers.layout import make_quote_error
from dgd_mpi.utils.arrays import Array

# Arrow's default pool reserves 1 GB of address space, and the system's allocator fragments on wide tables.
MEMORY_POOL = pa.jemalloc_memory_pool() if "jemalloc" in pa.supported_memory_backends() else pa.default_memory_pool()
# Before Python 3.11.5, a possessive group keeps the input of a failed iteration unless its last branch is (?!).
_QUOTED_REGEX = r'"(?:[^"]++|""|(?!))*+"'
_ASCII_SEPARATOR = "\x1f"  # replaces a separator that is not ASCII, which Arrow does not accept


class CsvParser:
    """A parser for chunks of the file `path`, whose rows have `column_count` cells between `separator`s."""

    def __init__(self, path: str, separator: str, column_count: int) -> None:
        self.path, self.separator, self.column_count = path, separator, column_count
        boundaries = rf"{re.escape(separator)}\n"
        self._cell_start_regex = rf"(?<![^{boundaries}])"
        # A quote opens a cell that ends with the closing quote, or else is a literal inside a cell, as an inch mark is.
        quote_regex = rf'{self._cell_start_regex}{_QUOTED_REGEX}(?=[{boundaries}])|(?<=[^{boundaries}])"'
        self._valid_prefix_pattern = re.compile(rf'(?:[^"]++|{quote_regex}|(?!))*+')
        self._record_pattern = re.compile(rf'((?:[^"\n]++|{quote_regex}|(?!))*+)\n')

    def strip_initial_spaces(self, text: str) -> str:
        """Return `text` without the spaces at the start of each cell that are outside quotes."""
        return re.sub(rf"{self._cell_start_regex}(?: +({_QUOTED_REGEX})?|({_QUOTED_REGEX}))", r"\1\2", text)

    def split_cells(self, text: str, first_line: int) -> tuple[pa.Table, Array]:
        """Return the cells of `text` as a table of strings, and the line number of each row.

        Args:
            text: Complete records, each terminated by a newline.
            first_line: The line number of the first record.

        Raises:
            InputError: A quoted cell is not terminated correctly, or a row has a wrong number of cells.
        """
        if '"' in text:
            if ' "' in text and re.search(rf'{self._cell_start_regex} +"', text):
                text = self.strip_initial_spaces(text)
            if (prefix := self._valid_prefix_pattern.match(text)) and prefix.end() < len(text):
                raise make_quote_error(self.path, first_line + text.count("\n", 0, prefix.end()))
        table, cell_count_by_invalid_record = self._parse_text(text)
        if len(table) == text.count("\n"):
            return table, np.arange(first_line, first_line + len(table))
        records = self._record_pattern.findall(text)
        line_counts = np.fromiter(map(str.count, records, itertools.repeat("\n")), np.int64) + 1
        line_numbers = first_line + np.cumsum(line_counts) - line_counts
        if cell_count_by_invalid_record:
            for index, record in enumerate(records):
                if cell_count := cell_count_by_invalid_record.get(record):
                    records[index] = self._remove_extra_cells(record, cell_count, line_numbers[index])
            table, _ = self._parse_text("\n".join([*records, ""]))
        return table, line_numbers if self.column_count == 1 else line_numbers[np.fromiter(map(bool, records), bool)]

    def _parse_text(self, text: str) -> tuple[pa.Table, dict[str, int]]:
        """Return the rows of `text` that have `column_count` cells, and the cell count of each other record."""
        cell_count_by_invalid_record, delimiter = {}, self.separator
        if not delimiter.isascii():
            delimiter, pattern = _ASCII_SEPARATOR, rf"({self._cell_start_regex}{_QUOTED_REGEX})|{self.separator}"
            text = re.sub(pattern, lambda match: match[1] or delimiter, text)

        def skip_invalid_row(row: pyarrow.csv.InvalidRow) -> str:
            cell_count_by_invalid_record[row.text.replace(delimiter, self.separator)] = row.actual_columns
            return "skip"

        names = list(map(str, range(self.column_count)))
        raw_bytes = text.encode() or b"\n"  # Arrow rejects empty input
        table = pyarrow.csv.read_csv(
            pa.py_buffer(raw_bytes),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(raw_bytes), column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                ignore_empty_lines=self.column_count > 1 or not text,  # in a single column, they are missing values
                invalid_row_handler=skip_invalid_row,
            ),
            pyarrow.csv.ConvertOptions(check_utf8=False, column_types=dict(zip(names, itertools.repeat(pa.string())))),
            MEMORY_POOL,
        )
        return table, cell_count_by_invalid_record

    def _remove_extra_cells(self, record: str, cell_count: int, line_number: int) -> str:
        """Return `record` without its extra empty cells, or "" if all are empty. Reject any other wrong length."""
        is_empty = [cell.strip() in ("", '""') for cell in record.split(self.separator)]
        if all(is_empty):
            return ""
        extra_count = cell_count - self.column_count
        if extra_count > 0 and all(is_empty[-extra_count:]):
            return record.rsplit(self.separator, extra_count)[0]
        raise InputError(
            f"{self.path}, line {line_number}: {cell_count} cell(s) where the table has {self.column_count}, in the "
            f"line that starts {mark_confidential(repr(record[:20]))}. Correct or delete the line, and quote any cell "
            f"that contains {self.separator!r}."
        )
