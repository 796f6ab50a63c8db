"""The reader for CSV, TSV and whitespace-aligned text."""

import csv
import itertools
import re
from collections.abc import Iterator, Sequence

import numpy as np

from dgd_mpi.io.number_format import ParseOptions, detect_decimal_mark
from dgd_mpi.io.readers.layout import Layout, collapse_whitespace, make_cell_length_error
from dgd_mpi.io.readers.records import RecordBlock, read_selected_records
from dgd_mpi.io.readers.text import CHUNK_CHARACTERS, read_chunks
from dgd_mpi.io.source import (
    Batch,
    FullScanRequired,
    Header,
    ReadOptions,
    RecordSelector,
    TableSource,
    normalize_column_names,
)

SAMPLE_CELL_COUNT = 5000
HEAD_CHUNK_SCALE = 0.1  # the chunk size for reading only the first rows, relative to CHUNK_CHARACTERS


class DelimitedFile(TableSource):
    """The delimited text file at `path`, with the given `layout`, parsed according to `read_options`."""

    location_unit = "line"

    def __init__(self, path: str, layout: Layout, read_options: ReadOptions) -> None:
        from dgd_mpi.io.readers.csv_parser import CsvParser

        self.path, self.layout = path, layout
        self._parser = CsvParser(path, layout.separator, layout.column_count)
        sample_rows = layout.sample_rows[: max(10, SAMPLE_CELL_COUNT // layout.column_count)]
        decimal_mark = read_options.decimal_mark or detect_decimal_mark(itertools.chain.from_iterable(sample_rows))
        if decimal_mark is None and layout.separator != read_options.default_decimal_mark:
            decimal_mark = read_options.default_decimal_mark
        # The locales that separate cells with semicolons use the point as a thousands separator.
        self.parse_options = ParseOptions(
            read_options.missing_markers,
            decimal_mark,
            is_point_ambiguous=layout.separator == ";",
            is_cell_independent=read_options.is_cell_independent,
        )
        self.header = Header(
            path,
            normalize_column_names(layout.column_names or [""] * layout.column_count),
            has_column_names=layout.column_names is not None,
            has_trailing_separator=not any(row[-1].strip() for row in layout.sample_rows),
            decimal_mark=decimal_mark,
            notes=layout.format_notes(path),
        )

    @property
    def _chunk_scale(self) -> int:
        """The chunk size relative to `CHUNK_CHARACTERS`. It grows with the column count, as the cost per chunk does."""
        return min(4, 1 + self.layout.column_count // 2000)

    def read_batches(self, column_indices: Sequence[int]) -> Iterator[Batch]:
        return self._read_scaled_batches(column_indices, self._chunk_scale)

    def read_head_batches(self, column_indices: Sequence[int]) -> Iterator[Batch]:
        return self._read_scaled_batches(column_indices, HEAD_CHUNK_SCALE)

    def _read_csv_chunks(self, chunk_scale: float) -> Iterator[tuple[str, int]]:
        """Yield the CSV text and the first line number of each chunk."""
        first_line = self.layout.skip_line_count + 1
        for text, is_last in read_chunks(self.path, self.layout.skip_line_count, chunk_scale):
            text = self._to_csv(text, first_line)
            if is_last:
                text = _strip_trailing_blank_rows(text, self.layout.separator)
            yield text, first_line
            first_line += text.count("\n")

    def _read_scaled_batches(self, column_indices: Sequence[int], chunk_scale: float) -> Iterator[Batch]:
        for text, first_line in self._read_csv_chunks(chunk_scale):
            yield self._parse_chunk(text, column_indices, first_line)

    def read_raw_cells(self, column_indices: Sequence[int]) -> Iterator[list[list[str]]]:
        separator, separator_regex, is_padded = self.layout.separator, re.escape(self.layout.separator), None
        for text, first_line in self._read_csv_chunks(self._chunk_scale):
            if is_padded is None:  # a space after every separator is padding, not part of a cell
                is_padded = f"{separator} " in text and not re.search(rf"{separator_regex}[^\s{separator_regex}]", text)
            cells, _ = self._parser.split_cells(
                self._parser.strip_initial_spaces(text) if is_padded else text, first_line
            )
            yield [cells.column(index).to_pylist() for index in column_indices]

    def read_selected_batches(self, column_indices: Sequence[int], select_records: RecordSelector) -> Iterator[Batch]:
        pending_blocks, pending_byte_count = [RecordBlock(b"", np.zeros(0, int))], 0
        for block in read_selected_records(
            self.path, self.layout.skip_line_count, self.layout.separator, select_records
        ):
            if pending_byte_count >= self._chunk_scale * CHUNK_CHARACTERS:
                yield self._parse_records(pending_blocks, column_indices)
                pending_blocks, pending_byte_count = [], 0
            pending_blocks.append(block)
            pending_byte_count += len(block.raw_bytes)
        yield self._parse_records(pending_blocks, column_indices)

    def _parse_records(self, blocks: Sequence[RecordBlock], column_indices: Sequence[int]) -> Batch:
        """Parse `blocks` as one chunk. Raise FullScanRequired unless each record yields exactly one row."""
        raw_bytes = b"".join(block.raw_bytes for block in blocks)
        line_numbers = np.concatenate([block.line_numbers for block in blocks])
        try:
            text = self._to_csv((raw_bytes.replace(b"\r\n", b"\n") if b"\r" in raw_bytes else raw_bytes).decode(), 1)
        except UnicodeDecodeError:
            raise FullScanRequired from None
        columns, chunk_line_numbers = self._parse_chunk(text, column_indices, 1)
        if len(chunk_line_numbers) != len(line_numbers):
            raise FullScanRequired
        return columns, line_numbers

    def _parse_chunk(self, text: str, column_indices: Sequence[int], first_line: int) -> Batch:
        """Parse the columns `column_indices` of `text`, whose first record is on `first_line`."""
        from dgd_mpi.io.readers.cell_conversion import convert_cells

        cells, line_numbers = self._parser.split_cells(text, first_line)
        columns = convert_cells(cells.select(column_indices), self.parse_options)
        for column in columns:
            if len(longest := max(column.strings, key=len, default="")) > csv.field_size_limit():
                row_index = np.argmax(column.codes == column.strings.index(longest))
                raise make_cell_length_error(self.path, line_numbers[row_index])
        return columns, line_numbers

    def _to_csv(self, text: str, first_line: int) -> str:
        """Rewrite `text`, line for line, as CSV. Overrides use `first_line` in errors."""
        return collapse_whitespace(text) if self.layout.separator == " " else text


def _strip_trailing_blank_rows(text: str, separator: str) -> str:
    """Remove the blank and separator-only lines that spreadsheets export below a table, and terminate the last row."""
    content_length = len(text.rstrip(f" \t\n\x1a{separator}"))
    newline_offset = text.find("\n", content_length)
    return "" if not content_length else text + "\n" if newline_offset < 0 else text[: newline_offset + 1]
