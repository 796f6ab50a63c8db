"""Exact summation of floats in a long accumulator: an integer wide enough to hold any float64.

A sum needs no scale and is rounded only once. Each entry of an array occupies one slot of a big integer. From its
least significant bit, a slot holds three fields:

1. The number of summands that are +inf or NaN.
2. The number of summands that are -inf or NaN.
3. The value in multiples of the smallest subnormal float, plus an offset that makes it positive.
"""

import math
import secrets
from contextlib import suppress

import numpy as np

from dgd_mpi.utils.arrays import Array

SLOT_BYTES = 272
_FRACTION_BITS, _VALUE_BITS = 1074, 2098  # the range of float64: bits below the binary point, and bits in total
_COUNT_BITS = 24  # each field has the headroom to sum over 2^24 agents
_FIXED_POINT_ONE, _VALUE_OFFSET, _COUNT_MODULUS = 1 << _FRACTION_BITS, 1 << _VALUE_BITS, 1 << _COUNT_BITS


def _encode_slot(value: float) -> int:
    if math.isfinite(value):
        numerator, denominator = value.as_integer_ratio()
        scaled_value = numerator << (_FRACTION_BITS + 1 - denominator.bit_length())
        return (scaled_value + _VALUE_OFFSET) << 2 * _COUNT_BITS
    # A random value field hides the sum of the finite summands, which may come from a single agent.
    random_field = secrets.randbits(_VALUE_BITS) << 2 * _COUNT_BITS
    return random_field + (value != math.inf) * _COUNT_MODULUS + (value != -math.inf)


def _decode_slot(slot: int, agent_count: int) -> float:
    negative_inf_count, positive_inf_count = divmod(slot & (_COUNT_MODULUS * _COUNT_MODULUS - 1), _COUNT_MODULUS)
    if positive_inf_count or negative_inf_count:
        return math.nan if positive_inf_count and negative_inf_count else math.inf if positive_inf_count else -math.inf
    scaled_sum = (slot >> 2 * _COUNT_BITS) - agent_count * _VALUE_OFFSET
    try:
        return scaled_sum / _FIXED_POINT_ONE
    except OverflowError:
        return math.inf if scaled_sum > 0 else -math.inf


def encode_floats(values: Array) -> int:
    """Return the 1-D array `values` as one big integer, with `SLOT_BYTES` bytes for each entry."""
    return int.from_bytes(
        b"".join(_encode_slot(value).to_bytes(SLOT_BYTES, "little") for value in values.tolist()), "little"
    )


def serialize_integer(number: int, byte_count: int) -> Array:
    """Return the `byte_count` least significant bytes of `number` as a little-endian uint8 array."""
    return np.frombuffer((number & ((1 << 8 * byte_count) - 1)).to_bytes(byte_count, "little"), np.uint8)


def add_messages(first: Array, second: Array) -> Array:
    """Return the sum of the serialised integers `first` and `second`, wrapping around at their common length."""
    return serialize_integer(int.from_bytes(first.data, "little") + int.from_bytes(second.data, "little"), len(first))


def decode_floats(message: Array, agent_count: int) -> Array:
    """Return the correctly rounded floats in `message`, the serialised sum of `agent_count` encoded arrays."""
    return np.array(
        [_decode_slot(int.from_bytes(slot.data, "little"), agent_count) for slot in message.reshape(-1, SLOT_BYTES)]
    )


def sum_columns_exactly(local_values: Array) -> Array:
    """Return the correctly rounded column sums of `local_values`, which has shape (agent_count, entry_count).

    The result equals that of encoding each row, adding and decoding, but is faster to compute.
    """

    def sum_column(column: list[float]) -> float:
        with suppress(OverflowError, ValueError):
            if math.isfinite(column_sum := math.fsum(column)):
                return column_sum + 0.0  # the integer encoding has no negative zero
        return _decode_slot(sum(map(_encode_slot, column)), len(column))

    return np.array([sum_column(column.tolist()) for column in local_values.T])
