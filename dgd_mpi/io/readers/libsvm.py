"""The reader for the sparse LIBSVM format: each line is a label, then index:value for each nonzero feature."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from dgd_mpi.errors import InputError
from dgd_mpi.io.number_format import ParseOptions
from dgd_mpi.io.readers.text import read_chunks
from dgd_mpi.io.source import Batch, Header, ReadOptions, TableSource, compute_batch_size, validate_column_count
from dgd_mpi.io.table import Column
from dgd_mpi.utils.arrays import Array, iter_block_slices

_COMMENT_OR_QID_PATTERN = re.compile(r"#.*|qid:\d+")
_LEADING_LABEL_PATTERN = re.compile(r"\s*[-+]?[\d.]+(?:[eE][-+]?\d+)?(?:\s+\d+:|\s*$)")
_LINE_PATTERN = re.compile(r"\s*[^\s:,;]+(?:\s+\d{1,9}:[^\s:,;]+)*\s*")


def is_libsvm(head_text: str) -> bool:
    """Return whether `head_text` starts with a numeric label and has a line of space-separated index:value pairs."""
    lines = [line for line in _COMMENT_OR_QID_PATTERN.sub("", head_text).split("\n") if line.strip()][:50]
    return bool(
        lines
        and _LEADING_LABEL_PATTERN.match(lines[0])
        and any(":" in line and _LINE_PATTERN.fullmatch(line) for line in lines)
    )


class LibsvmFile(TableSource):
    """The LIBSVM file at `path`. The constructor scans the whole file to find the range of feature indices."""

    location_unit = "line"

    def __init__(self, path: str, read_options: ReadOptions) -> None:
        self.path = path
        self.parse_options = ParseOptions(read_options.missing_markers, ".")
        indices = {1}
        for text, _ in read_chunks(path):
            indices.update(map(int, set(re.findall(r"\s(\d{1,9}):", _COMMENT_OR_QID_PATTERN.sub("", text)))))
        self._index_base = min(indices)
        validate_column_count(path, max(indices) + 1)
        names = ("label", *(f"feature {index}" for index in range(self._index_base, max(indices) + 1)))
        self.header = Header(path, names, has_column_names=True, target_names=("label",), is_sparse=True)

    def read_batches(self, column_indices: Sequence[int]) -> Iterator[Batch]:
        first_line = 1
        for text, _ in read_chunks(self.path):
            lines = _COMMENT_OR_QID_PATTERN.sub("", text).split("\n")
            numbered_lines = [(line_number, line) for line_number, line in enumerate(lines, first_line) if line.strip()]
            first_line += text.count("\n")
            for block in iter_block_slices(len(numbered_lines), compute_batch_size(len(self.header.column_names))):
                dense_columns = self._parse_to_dense(numbered_lines[block])
                line_numbers = np.array([line_number for line_number, _ in numbered_lines[block]])
                yield [Column(dense_columns[index]) for index in column_indices], line_numbers

    def _parse_to_dense(self, numbered_lines: list[tuple[int, str]]) -> Array:
        """Return the values with shape (column_count + 1, row_count).

        The extra last column stays zero, so that the index -1 selects a feature that this file does not contain.
        """
        dense_columns = np.zeros((len(self.header.column_names) + 1, len(numbered_lines)))
        for row_index, (line_number, line) in enumerate(numbered_lines):
            try:
                if not _LINE_PATTERN.fullmatch(line):
                    raise ValueError
                label, *indices_and_values = map(float, line.replace(":", " ").split())
            except ValueError:
                raise InputError(
                    f"{self.path}, line {line_number}: a LIBSVM line must be a number followed by index:number pairs. "
                    "Correct it."
                ) from None
            indices = indices_and_values[::2]
            if len(set(indices)) < len(indices):
                raise InputError(f"{self.path}, line {line_number}: an index occurs twice. Keep one of its values.")
            dense_columns[0, row_index] = label
            dense_columns[np.array(indices, np.intp) + (1 - self._index_base), row_index] = indices_and_values[1::2]
        return dense_columns
