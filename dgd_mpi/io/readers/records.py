"""A byte-level scan for the record boundaries of a delimited file, so that each rank parses only its partition."""

import codecs
from collections.abc import Iterator
from io import BufferedIOBase
from typing import NamedTuple

import numpy as np

from dgd_mpi.io.readers.text import MAX_BLANK_LINES, MAX_LINE_LENGTH, open_bytes
from dgd_mpi.io.source import FullScanRequired, RecordSelector
from dgd_mpi.utils.arrays import Array

BLOCK_BYTES = 1 << 20  # small enough to stay in the CPU cache while it is scanned
NEWLINE, CARRIAGE_RETURN, QUOTE = b'\n\r"'


class RecordBlock(NamedTuple):
    """Consecutive selected records, unparsed."""

    raw_bytes: bytes  # complete records, each with its line terminator
    line_numbers: Array  # the 1-based first line of each record, with shape (record_count,)


class _LineBuffer:
    """A reusable read buffer over a stream. `line_bytes` is a view of the complete lines that it contains."""

    def __init__(self, stream: BufferedIOBase) -> None:
        self._stream, self._byte_count = stream, 0
        self.buffer = bytearray(MAX_LINE_LENGTH + BLOCK_BYTES + 1)
        self.line_bytes = np.frombuffer(self.buffer, np.uint8, 0)

    def read_next_block(self, consumed_byte_count: int) -> bool:
        """Discard the first `consumed_byte_count` bytes, read a block, and return False at the end of the stream.

        An unterminated last line is given a newline.
        """
        retained_count = self._byte_count - consumed_byte_count
        if retained_count >= MAX_LINE_LENGTH:
            raise FullScanRequired
        self.buffer[:retained_count] = self.buffer[consumed_byte_count : self._byte_count]
        read_count = self._stream.readinto(memoryview(self.buffer)[retained_count : retained_count + BLOCK_BYTES])
        if not read_count and retained_count:
            if self.buffer[retained_count - 1] == NEWLINE:  # the file ends inside a quoted cell
                raise FullScanRequired
            self.buffer[retained_count], read_count = NEWLINE, 1
        self._byte_count = retained_count + read_count
        self.line_bytes = np.frombuffer(self.buffer, np.uint8, self.buffer.rfind(NEWLINE, 0, self._byte_count) + 1)
        return bool(read_count)

    def has_byte(self, byte_value: int) -> bool:
        return self.buffer.find(byte_value, 0, len(self.line_bytes)) >= 0


def _find_record_ends(line_buffer: _LineBuffer, newline_offsets: Array, separator: str) -> Array:
    """Return the indices in `newline_offsets` of the newlines that end a record, which are those outside quotes.

    Quote parity is reliable only if every odd-numbered quote opens a cell or completes an escaped quote. A literal
    quote, such as an inch mark, does neither and requires a full scan.
    """
    if not line_buffer.has_byte(QUOTE):
        return np.arange(len(newline_offsets))
    quote_offsets = np.flatnonzero(line_buffer.line_bytes == QUOTE)
    record_end_indices = np.flatnonzero(np.searchsorted(quote_offsets, newline_offsets) % 2 == 0)
    opening_offsets = quote_offsets[::2]
    preceding_bytes = line_buffer.line_bytes[opening_offsets[opening_offsets > 0] - 1]
    has_quoted_newline = len(record_end_indices) < len(newline_offsets)
    if has_quoted_newline and not np.isin(preceding_bytes, [NEWLINE, QUOTE, *separator.encode()]).all():
        raise FullScanRequired
    return record_end_indices


def _validate_line_endings(line_buffer: _LineBuffer, newline_offsets: Array) -> None:
    """Require a full scan if a carriage return is not followed by a newline, because it then ends a line too."""
    if line_buffer.has_byte(CARRIAGE_RETURN):
        is_carriage_return = line_buffer.line_bytes == CARRIAGE_RETURN
        if np.count_nonzero(is_carriage_return) != np.count_nonzero(is_carriage_return[newline_offsets - 1]):
            raise FullScanRequired


def _skip_lines(stream: BufferedIOBase, line_count: int) -> None:
    """Advance `stream` past any byte order mark and `line_count` lines."""
    if stream.read(len(codecs.BOM_UTF8)) != codecs.BOM_UTF8:
        stream.seek(0)
    skipped_bytes = b"".join(stream.readline(MAX_LINE_LENGTH) for _ in range(line_count))
    if skipped_bytes.count(b"\n") != line_count or skipped_bytes.count(b"\r") != skipped_bytes.count(b"\r\n"):
        raise FullScanRequired


def read_selected_records(
    path: str, skip_line_count: int, separator: str, select_records: RecordSelector
) -> Iterator[RecordBlock]:
    """Yield the selected records of a delimited file, block by block. Empty lines are not records.

    Args:
        path: The file, which may be compressed.
        skip_line_count: The number of lines before the first record.
        separator: The cell separator.
        select_records: Called once per block.

    Raises:
        FullScanRequired: The record boundaries are ambiguous, or a line-length or blank-line limit is exceeded.
    """
    with open_bytes(path) as stream:
        _skip_lines(stream, skip_line_count)
        line_buffer, next_line_number = _LineBuffer(stream), skip_line_count + 1
        blank_line_count = consumed_byte_count = 0
        while line_buffer.read_next_block(consumed_byte_count):
            newline_offsets = np.flatnonzero(line_buffer.line_bytes == NEWLINE)
            _validate_line_endings(line_buffer, newline_offsets)
            record_end_indices = _find_record_ends(line_buffer, newline_offsets, separator)
            # Both have one element per record, and one more for the start of the next block.
            offsets = np.append(0, newline_offsets[record_end_indices] + 1)
            line_numbers = np.append(0, record_end_indices + 1) + next_line_number
            lengths = np.diff(offsets)
            nonblank_indices = np.flatnonzero(lengths > 1 + (line_buffer.line_bytes[offsets[:-1]] == CARRIAGE_RETURN))
            next_line_number, consumed_byte_count = line_numbers[-1], int(offsets[-1])
            blank_line_count += len(lengths) - len(nonblank_indices)
            if lengths.max(initial=0) >= MAX_LINE_LENGTH or blank_line_count > MAX_BLANK_LINES:
                raise FullScanRequired
            selected_indices = nonblank_indices[select_records(len(nonblank_indices))]
            spans = map(slice, offsets[selected_indices].tolist(), offsets[selected_indices + 1].tolist())
            yield RecordBlock(b"".join(map(line_buffer.buffer.__getitem__, spans)), line_numbers[selected_indices])
