"""Conversion of Arrow columns of text cells to `Column`s. Importing this module loads pyarrow.

Arrow converts the cells that are plain numbers. `ParseOptions` converts each distinct other cell once.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute

from dgd_mpi.io.number_format import ParseOptions, compute_numeral_format
from dgd_mpi.io.readers.csv_parser import MEMORY_POOL
from dgd_mpi.io.table import MIN_INEXACT_INTEGER, Column
from dgd_mpi.utils.arrays import Array, iter_block_slices

BLOCK_CELL_COUNT = 250_000  # short columns are converted together, because each call of Arrow has a fixed cost
# Maps a cell to its shape, such as -10.11 for -20.35. The shape of a number has the same syntax and the same zeros.
_SHAPE_TRANSLATION_TABLE = bytes(
    byte if byte in b"0+-.,eE \t" else ord("1" if byte in b"123456789" else "x") for byte in range(256)
)


def _compute(function_name: str, *arguments: Any) -> Any:
    return getattr(pyarrow.compute, function_name)(*arguments, memory_pool=MEMORY_POOL)


# These functions exchange buffers with NumPy, because Arrow's own conversions import pandas.
def _filter_cells(cells: pa.Array, mask: Array) -> pa.Array:
    bitmap = pa.py_buffer(np.packbits(mask, bitorder="little"))
    return _compute("filter", cells, pa.Array.from_buffers(pa.bool_(), len(mask), [None, bitmap]))


def _factorize_cells(cells: pa.Array) -> tuple[Array, list[str]]:
    encoded = _compute("dictionary_encode", cells)
    return np.from_dlpack(encoded.indices), encoded.dictionary.to_pylist()


def _parse_plain_numbers(cells: pa.Array, parse_options: ParseOptions) -> tuple[Array, Array]:
    """Return the value of each plain number among `cells`, with NaN for other cells, and `Column.numeral_formats`.

    Arrow's cast fails as a whole on one invalid cell, so the cells are validated first, once for each distinct shape.
    """
    _, offsets, characters = cells.buffers()
    shape_characters = pa.py_buffer(characters.to_pybytes().translate(_SHAPE_TRANSLATION_TABLE))
    codes, shapes = _factorize_cells(pa.Array.from_buffers(cells.type, len(cells), [None, offsets, shape_characters]))
    is_plain_shape = list(map(parse_options.is_plain_number, shapes))
    formats = [
        is_plain and compute_numeral_format(shape) for shape, is_plain in zip(shapes, is_plain_shape, strict=True)
    ]
    is_plain = np.array(is_plain_shape)[codes]
    plain_cells = _compute("ascii_trim", _filter_cells(cells, is_plain), "+ \t")
    if parse_options.decimal_mark == ",":
        plain_cells = _compute("replace_substring", plain_cells, ",", ".")
    numbers = np.full(len(cells), np.nan)
    numbers[is_plain] = np.from_dlpack(_compute("cast", plain_cells, pa.float64()))
    return numbers, np.array(formats, np.uint16)[codes]


def _convert_block(block: pa.Table, parse_options: ParseOptions) -> Iterator[Column]:
    """Yield the `Column` of each column of `block`."""
    cells = pa.concat_arrays([chunk for column in block.columns for chunk in column.chunks], MEMORY_POOL)
    numbers, formats = _parse_plain_numbers(cells, parse_options)
    is_exact_number = np.abs(numbers) < MIN_INEXACT_INTEGER
    for rows in iter_block_slices(len(cells), len(block)):
        column, is_converted = Column(numbers[rows].copy()), is_exact_number[rows]
        if not is_converted.all():
            other_codes, unique_cells = _factorize_cells(_filter_cells(cells[rows], ~is_converted))
            codes = np.full(len(block), len(unique_cells), np.int32)
            codes[~is_converted] = other_codes
            unique_cells += ["0"] * int(is_converted.any())  # the placeholder for the converted cells
            column = Column.from_codes(codes, unique_cells, parse_options)
            np.copyto(column.numbers, numbers[rows], where=is_converted)
        if formats[rows].any():
            column.numeral_formats = formats[rows] | column.get_numeral_formats()
        yield column


def convert_cells(cells: pa.Table, parse_options: ParseOptions) -> list[Column]:
    """Return `Column.from_text` of each column of `cells`, which is a table of strings."""
    if not len(cells):
        return [Column(np.zeros(0)) for _ in range(cells.num_columns)]
    blocks = iter_block_slices(cells.num_columns, max(1, BLOCK_CELL_COUNT // len(cells)))
    return [
        column
        for block in blocks
        for column in _convert_block(cells.select(range(block.start, block.stop)), parse_options)
    ]
