"""The two-column layout of the summary: a label, then wrapped text."""

import textwrap
from collections.abc import Iterable, Iterator

from dgd_mpi.utils.formatting import sanitize_text

MAX_LINE_WIDTH = 110
LABEL_WIDTH = 11


def format_entry(label: str, text: str) -> str:
    """Return `text` wrapped and indented beside `label`, without control characters."""
    return textwrap.fill(
        sanitize_text(text),
        MAX_LINE_WIDTH,
        initial_indent=label.ljust(LABEL_WIDTH),
        subsequent_indent=" " * LABEL_WIDTH,
        break_on_hyphens=False,  # a flag stays whole
    )


def label_first_line(label: str, lines: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yield `(label, line)` for the first of `lines`, and `("", line)` for the others."""
    for index, line in enumerate(lines):
        yield "" if index else label, line
