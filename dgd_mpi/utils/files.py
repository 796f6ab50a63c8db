"""Atomic file writes, and CSV output that is safe against formula injection."""

import csv
import io
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

ERROR_LOG_TEMPLATE = "error-rank{}.txt"  # written to the output directory by a rank that aborts the job

# A signed number, such as the class label -1, is not a formula.
_FORMULA_PATTERN = re.compile(r"[=@\t\r]|[+-](?![\d.]+\Z)")


@contextmanager
def open_atomic(path: Path) -> Iterator[BinaryIO]:
    """Open a temporary binary file that replaces `path` once it is complete and synced to disk.

    A device or a pipe is written directly. For a symbolic link, the file that it points to is replaced.
    """
    if path.exists() and not path.is_file():
        with path.open("wb") as file:
            yield file
        return
    resolved_path = path.resolve()
    temporary_path = resolved_path.with_name(f".{resolved_path.name}.{os.getpid()}.partial")
    try:
        with temporary_path.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(resolved_path)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        temporary_path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically, in UTF-8."""
    with open_atomic(path) as file:
        file.write(text.encode())


def escape_csv_formula(value: Any) -> Any:
    """Return `value`, prefixed with an apostrophe if it is a string that a spreadsheet would evaluate as a formula."""
    return f"'{value}" if isinstance(value, str) and _FORMULA_PATTERN.match(value) else value


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """Write `rows` to `path` atomically. The header lists the keys of all rows in order of first appearance."""
    column_names = list(dict.fromkeys(name for row in rows for name in row))
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(map(escape_csv_formula, column_names))
    writer.writerows([escape_csv_formula(row.get(name)) for name in column_names] for row in rows)
    write_text(path, buffer.getvalue())
