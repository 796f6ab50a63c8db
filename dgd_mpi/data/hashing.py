"""Deterministic 64-bit hashes of cells and rows.

Equal content has the same hash at every site. The hashes of a site's private table never leave that site.
"""

import hashlib
from collections.abc import Iterable

import numpy as np

from dgd_mpi.io.number_format import AMBIGUOUS_MISSING_MARKERS, BOOLEAN_VALUES, normalize_text
from dgd_mpi.io.table import Column, Table, take_with_default
from dgd_mpi.utils.arrays import Array

_GOLDEN_RATIO_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2^64 divided by the golden ratio


def hash_uint64(values: Array, salt: int = 0) -> Array:
    """Return uint64 hashes of the integers `values`. Each `salt` selects a different xorshift-multiply bijection."""
    hashes = values.astype(np.uint64) + np.uint64((salt + 1) * int(_GOLDEN_RATIO_MULTIPLIER) % 2**64)
    for _ in range(3):
        hashes ^= hashes >> np.uint64(32)
        hashes *= _GOLDEN_RATIO_MULTIPLIER
    return hashes


def _to_canonical_bits(numbers: Array) -> Array:
    """Return the bit patterns of `numbers`, with one pattern for all NaNs and one for both signed zeros."""
    return np.where(np.isnan(numbers), np.nan, numbers + 0.0).view(np.uint64)


def _hash_string(text: str) -> int:
    normalized = normalize_text(text)
    # A numeric batch parses these strings as 0, 1 or NaN, and a hash must not depend on the batch.
    if normalized in BOOLEAN_VALUES or normalized in AMBIGUOUS_MISSING_MARKERS:
        return int(_to_canonical_bits(np.array([BOOLEAN_VALUES.get(normalized, np.nan)]))[0])
    return int.from_bytes(hashlib.blake2b(normalized.encode(errors="replace"), digest_size=8).digest())


def hash_cells(column: Column) -> Array:
    """Return a uint64 hash of each cell of `column`, with shape (row_count,)."""
    number_hashes = _to_canonical_bits(column.numbers)
    if column.rounding_errors is not None:
        errors = column.get_rounding_errors()
        number_hashes = np.where(errors == 0, number_hashes, number_hashes ^ hash_uint64(_to_canonical_bits(errors)))
    if column.codes is None:
        return number_hashes
    string_hashes = take_with_default(list(map(_hash_string, column.strings)), column.codes, 0, np.uint64)
    return np.where(column.codes < 0, number_hashes, string_hashes)


def hash_rows(table: Table, column_names: Iterable[str]) -> Array:
    """Return a uint64 hash of each row of `table` over `column_names`, in that order, with shape (row_count,)."""
    hashes = np.zeros(len(table), np.uint64)
    for name in column_names:
        hashes ^= hash_cells(table.columns[name])
        hashes ^= hashes >> np.uint64(32)
        hashes *= _GOLDEN_RATIO_MULTIPLIER
    return hashes
