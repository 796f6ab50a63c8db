"""Array types, aligned allocation and block iteration."""

import math
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_CACHE_LINE_BYTES = 64


class RowMatrix(Protocol):
    """A matrix that returns dense floating-point rows on demand, such as a numpy array or a lazily encoded table."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __len__(self) -> int: ...

    def __getitem__(self, rows: Any, /) -> Array:
        """Return the rows selected by `rows`, a slice or an array of row indices."""


def allocate_aligned_zeros(shape: tuple[int, ...], dtype: Any = float) -> Array:
    """Return zeros aligned to a cache line, which BLAS reads slightly faster. `dtype` must have at least 4 bytes."""
    size = math.prod(shape)
    buffer = np.zeros(size + 16, dtype)
    offset = -buffer.ctypes.data % _CACHE_LINE_BYTES // buffer.itemsize
    return buffer[offset:][:size].reshape(shape)


def iter_block_slices(item_count: int, block_size: int) -> Iterator[slice]:
    """Return consecutive slices of at most `block_size` items that cover `range(item_count)`."""
    return (slice(start, min(start + block_size, item_count)) for start in range(0, item_count, block_size))
