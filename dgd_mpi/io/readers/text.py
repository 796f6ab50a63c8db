"""Streaming of UTF-8 text from a file that may be compressed, in chunks of complete lines."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import PurePosixPath
from typing import Any, TextIO

import numpy as np

from dgd_mpi.errors import InputError

CHUNK_CHARACTERS = 4_000_000
HEAD_CHARACTERS = 64_000
MIN_HEAD_LINES = 50  # read even if they exceed HEAD_CHARACTERS
MAX_LINE_LENGTH = 1_000_000
MAX_COMMENT_CHARACTERS = 1_000_000  # in the comments above the table
MAX_BLANK_LINES = 5_000_000  # in excess of one per non-blank line

# A double dash, or any punctuation that cannot start a number, a currency amount, a quoted cell or a missing value.
_COMMENT_PREFIX_PATTERN = re.compile(r""" *(?:[^\w\s"+\-.,|?($€£¥₹\u2212]|--)""")
_ESCAPED_BYTE_PATTERN = re.compile(r"[\udc80-\udcff]")
_BLANK_LINE_PATTERN = re.compile(r"\n[ \t]*\n")


def has_comment_prefix(line: str) -> bool:
    """Return whether `line` starts like a comment, for example with #, % or //."""
    return bool(_COMMENT_PREFIX_PATTERN.match(line))


@contextmanager
def translate_read_errors(path: str) -> Iterator[None]:
    """Convert I/O, decompression and decoding errors into an InputError that names `path`."""
    try:
        yield
    except UnicodeDecodeError:
        raise InputError(
            f"{path}, line {_find_first_undecodable_line(path)}: this is not UTF-8 text. "
            "Save the file as UTF-8 ('CSV UTF-8' in a spreadsheet)."
        ) from None
    except FileNotFoundError:
        raise InputError(f"There is no file {path}. Check the path.") from None
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None


def _find_first_undecodable_line(path: str) -> int:
    """Return the line number of the first invalid byte, by reading the file again.

    The decoder reads ahead in blocks, so its exception does not give a position in the file.
    """
    line_number = 1
    with open_text(path, errors="surrogateescape") as stream:
        while text := stream.read(HEAD_CHARACTERS):
            if match := _ESCAPED_BYTE_PATTERN.search(text):
                return line_number + text.count("\n", 0, match.start())
            line_number += text.count("\n")
    return line_number


def _open_single_zip_member(path: str, archive: zipfile.ZipFile) -> Any:
    """Open the only file in `archive`, ignoring directories and hidden files."""
    names = [
        name for name in archive.namelist() if not name.endswith("/") and not PurePosixPath(name).name.startswith(".")
    ]
    if len(names) != 1:
        raise InputError(f"{path} contains {len(names)} files, not one table. Extract it and name the file to read.")
    try:
        return archive.open(names[0])
    except RuntimeError as error:  # the member is encrypted, or its compression method is unsupported
        raise InputError(f"Cannot read {path}: {error}. Extract it first.") from None


@contextmanager
def open_bytes(path: str) -> Iterator[Any]:
    """Open `path` as a binary stream, decompressing gzip, bzip2, xz or zip as its magic number indicates."""
    with translate_read_errors(path), ExitStack() as stack:
        stream: Any = stack.enter_context(open(path, "rb"))
        magic = stream.peek(10)
        if magic.startswith(b"\x1f\x8b"):
            stream = gzip.GzipFile(fileobj=stream)
        elif magic.startswith(b"BZh") and magic[4:10] == b"1AY&SY":
            stream = bz2.BZ2File(stream)
        elif magic.startswith(b"\xfd7zXZ"):
            stream = stack.enter_context(lzma.open(stream))
        elif magic.startswith(b"PK\x03\x04"):
            stream = _open_single_zip_member(path, stack.enter_context(zipfile.ZipFile(stream)))
        yield stream


@contextmanager
def open_text(path: str, errors: str = "strict") -> Iterator[TextIO]:
    """Open `path` as decompressed UTF-8 text, without any byte order mark. `errors` is the codec's error handler."""
    with open_bytes(path) as stream, io.TextIOWrapper(stream, encoding="utf-8-sig", errors=errors) as text_stream:
        yield text_stream


def _read_bounded_line(path: str, stream: TextIO) -> str:
    line = stream.readline(MAX_LINE_LENGTH)
    if len(line) == MAX_LINE_LENGTH:
        raise InputError(
            f"{path} has a line that exceeds the limit of {MAX_LINE_LENGTH:,} characters. Check that it is a table."
        )
    return line


def _read_to_record_end(path: str, stream: TextIO, text: str) -> str:
    """Return `text` extended from `stream` to the end of its last line, and of any quoted cell still open there."""
    fragments = [text, _read_bounded_line(path, stream)]
    quote_count = sum(fragment.count('"') for fragment in fragments if '"' in fragment)
    added_length = 0
    # The length is bounded because a literal quote, such as an inch mark, also leaves the count odd.
    while quote_count % 2 and added_length < MAX_LINE_LENGTH and fragments[-1]:
        fragments.append(_read_bounded_line(path, stream))
        quote_count += fragments[-1].count('"')
        added_length += len(fragments[-1])
    return "".join(fragments)


def read_head(path: str) -> str:
    """Return the leading comments and the first records of `path`, for format and layout detection."""
    with open_text(path) as stream:
        comment_lines, comment_length = [], 0
        while (line := _read_bounded_line(path, stream)) and (line.isspace() or has_comment_prefix(line)):
            if (comment_length := comment_length + len(line)) > MAX_COMMENT_CHARACTERS:
                break
            comment_lines.append(line)
        table_text = line + "".join(_read_bounded_line(path, stream) for _ in range(MIN_HEAD_LINES))
        table_text += stream.read(max(0, HEAD_CHARACTERS - len(table_text)))
        text = "".join(comment_lines) + _read_to_record_end(path, stream, table_text)
    if "\0" in text[:4]:
        raise InputError(
            f"{path}, line 1: this is not UTF-8 text or a supported binary format. Save it as CSV or Parquet."
        )
    return text


def _count_excess_blank_lines(text: str) -> int:
    """Return the number of blank lines minus the number of non-blank lines, or 0 if no line is blank."""
    if not _BLANK_LINE_PATTERN.search(text):
        return 0
    is_newline = np.frombuffer(text.encode().translate(None, b" \t"), np.uint8) == ord("\n")
    return int(2 * np.count_nonzero(is_newline[1:] & is_newline[:-1]) - np.count_nonzero(is_newline))


def read_chunks(path: str, skip_line_count: int = 0, chunk_scale: float = 1) -> Iterator[tuple[str, bool]]:
    """Yield (text, is_last) for each chunk of complete records in a file.

    Args:
        path: The file, which may be compressed.
        skip_line_count: The number of initial lines to skip.
        chunk_scale: The chunk size relative to `CHUNK_CHARACTERS`.
    """
    with open_text(path) as stream:
        for _ in range(skip_line_count):
            stream.readline()
        lookahead, blank_line_count = stream.read(1), 0
        while lookahead:
            text = _read_to_record_end(path, stream, lookahead + stream.read(int(chunk_scale * CHUNK_CHARACTERS)))
            if (blank_line_count := blank_line_count + _count_excess_blank_lines(text)) > MAX_BLANK_LINES:
                raise InputError(f"{path} exceeds the limit of {MAX_BLANK_LINES:,} blank lines. Delete them.")
            lookahead = stream.read(1)
            yield text, not lookahead
