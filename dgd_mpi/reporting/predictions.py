"""CSV output of predictions, and the check that keeps it from overwriting a run's files."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import IO

import numpy as np

from dgd_mpi.io.number_format import normalize_text
from dgd_mpi.io.output_directory import (
    CHECKPOINT_FILE,
    MODEL_FILE,
    PREVIOUS_CHECKPOINT_FILE,
    REPORT_FILE,
    RESULT_FILES,
    SAVE_MARKER_FILE,
)
from dgd_mpi.io.source import make_unique_name
from dgd_mpi.models.model import Model
from dgd_mpi.utils.arrays import RowMatrix
from dgd_mpi.utils.files import escape_csv_formula

_RUN_MARKER_FILES = MODEL_FILE, REPORT_FILE, CHECKPOINT_FILE, PREVIOUS_CHECKPOINT_FILE, SAVE_MARKER_FILE
_ZIP_MAGIC_BYTES = b"PK\x03\x04"  # the start of every .npz file, and of no CSV file
_QUOTING_PATTERN = re.compile(r'[",;\t\r\n]')  # a spreadsheet may also split fields at a semicolon or a tab
_NON_WORD_PREFIX_PATTERN = re.compile(r"\0[^\w\0]")  # in NUL-separated fields, one that may start a formula


def is_run_artifact(path: Path) -> bool:
    """Return whether `path` is a reserved filename in a run's directory, or a model or checkpoint under any name."""
    for candidate in path, path.resolve():
        is_reserved = candidate.name.lower() in (*RESULT_FILES, *_RUN_MARKER_FILES)
        if is_reserved and any(candidate.with_name(filename).exists() for filename in _RUN_MARKER_FILES):
            return True
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_ZIP_MAGIC_BYTES)) == _ZIP_MAGIC_BYTES


def _escape_csv_field(text: str) -> str:
    """Return `text` quoted for CSV, and escaped so that a spreadsheet does not evaluate it as a formula."""
    text = escape_csv_formula(text)
    return '"' + text.replace('"', '""') + '"' if _QUOTING_PATTERN.search(text) else text


def _escape_csv_fields(texts: Sequence[str]) -> Sequence[str]:
    """Escape each of `texts`. One search of their concatenation detects the common case that none needs it."""
    joined = "\0" + "\0".join(texts)
    if _QUOTING_PATTERN.search(joined) or _NON_WORD_PREFIX_PATTERN.search(joined):
        return list(map(_escape_csv_field, texts))
    return texts


@dataclass(frozen=True, eq=False)
class PredictionWriter:
    """Writes the passthrough columns, the predictions, and then the class probabilities or the interval bounds.

    Attributes:
        model: The model that predicts.
        includes_probabilities: Whether to write a probability column for each class.
        interval_level: The nominal coverage of the prediction intervals, or None to write none.
        passthrough_columns: The names of the input columns that are copied to the output.
        passthrough_rows: The values of those columns, with one tuple for each input row.
    """

    model: Model
    includes_probabilities: bool = False
    interval_level: float | None = None
    passthrough_columns: Sequence[str] = ()
    passthrough_rows: Iterator[tuple[str, ...]] = field(default_factory=lambda: iter(()))

    def _format_header(self) -> str:
        """Return the header line. A passthrough column that clashes with an output column gets a suffix."""
        output_names = list(self.model.target_names)
        if self.includes_probabilities:
            output_names += [f"P({label})" for label in self.model.classes or ()]
        if self.interval_level is not None:
            output_names += [f"{target}_{bound}" for target in self.model.target_names for bound in ("lower", "upper")]
        passthrough_names = list(self.passthrough_columns)
        for index, name in enumerate(passthrough_names):
            if normalize_text(name) in map(normalize_text, output_names):
                passthrough_names[index] = make_unique_name(f"{name}_actual", [*output_names, *passthrough_names])
        return ",".join(map(_escape_csv_field, passthrough_names + output_names))

    def _format_columns(self, batch: RowMatrix) -> list[Iterable[str]]:
        """Return the CSV fields for the encoded rows in `batch`, column by column."""
        model, scores = self.model, self.model.scores(batch)
        text_columns: list[Iterable[str]] = list(
            map(_escape_csv_fields, zip(*islice(self.passthrough_rows, len(batch)), strict=True))
        )
        if model.classes:
            probabilities = model.scores_to_probabilities(scores)
            escaped_labels = np.array(list(map(_escape_csv_field, model.classes)), object)
            text_columns.append(escaped_labels[probabilities.argmax(axis=1)])
            numeric_columns = list(probabilities.T) if self.includes_probabilities else []
        else:
            numeric_columns = list(model.predictions(scores).T)
        if self.interval_level is not None:
            lower, upper = model.compute_interval_bounds(batch, scores, self.interval_level)
            numeric_columns += [bound for bounds in zip(lower.T, upper.T, strict=True) for bound in bounds]
        return text_columns + [map(repr, column.tolist()) for column in numeric_columns]

    def write_csv(self, batches: Iterable[RowMatrix], file: IO[bytes]) -> int:
        """Write the header and a line for each encoded row in `batches` to `file`, and return the row count."""
        file.write((self._format_header() + "\n").encode())
        row_count = 0
        for batch in filter(len, batches):
            columns = self._format_columns(batch)
            lines = columns[0] if len(columns) == 1 else map(",".join, zip(*columns, strict=True))
            file.write(("\n".join(lines) + "\n").encode())
            row_count += len(batch)
        return row_count
