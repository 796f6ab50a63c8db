"""Fixed-point encoding of floats as integer multiples of 2^scale_exponent, a scale that all agents share."""

import math

import numpy as np

from dgd_mpi.utils.arrays import Array, iter_block_slices

HEADROOM_BITS = 2  # bits of a word beyond the magnitude of a sum: one for the sign, one for accumulated rounding
BLOCK_ENTRY_COUNT = 1 << 14  # a block of this size fits in the CPU cache
_MAX_FLOAT_EXPONENT = 1024  # every finite float64 is below 2^1024


def _scale_by_power_of_two(values: Array, exponent: int) -> Array:
    """Return values * 2^exponent. Multiplication is faster than ldexp, but requires 2^exponent to be a normal float."""
    return values * 2.0**exponent if abs(exponent) < _MAX_FLOAT_EXPONENT - 1 else np.ldexp(values, exponent)


def compute_max_magnitudes(local_values: Array) -> Array:
    """Return the maximum absolute value of each row of `local_values`, or NaN for a row with a non-finite entry."""
    magnitudes = np.maximum(local_values.max(axis=1), -local_values.min(axis=1))
    return np.where(np.isfinite(magnitudes), magnitudes, np.nan)


def select_scale_exponent(magnitude_sum: float, agent_count: int, word_dtype: np.dtype) -> float:
    """Return the smallest scale exponent at which no sum overflows, or NaN if an entry is not finite.

    Args:
        magnitude_sum: The sum of `compute_max_magnitudes` over all agents. It is infinite if that sum overflowed.
        agent_count: The number of agents in the network.
        word_dtype: The integer dtype of the encoded values.
    """
    if math.isnan(magnitude_sum):
        return math.nan
    sum_exponent = (
        _MAX_FLOAT_EXPONENT + agent_count.bit_length() if math.isinf(magnitude_sum) else math.frexp(magnitude_sum)[1]
    )
    return sum_exponent - (8 * word_dtype.itemsize - HEADROOM_BITS)


def encode_fixed_point(local_values: Array, scale_exponent: int, precision_bits: int, out: Array) -> Array:
    """Round `local_values` to multiples of 2^scale_exponent, and write the integer multipliers to `out`.

    Args:
        local_values: Finite floats, with shape (local_agent_count, entry_count).
        scale_exponent: The result of `select_scale_exponent`.
        precision_bits: The number of significant bits that an entry should keep; 0 disables the check.
        out: An integer array with the shape of `local_values`.

    Returns:
        For each local agent, whether an entry was rounded inexactly to fewer than `precision_bits` bits.
    """
    has_precision_loss = np.zeros(len(local_values), bool)
    for rows in iter_block_slices(len(local_values), max(1, BLOCK_ENTRY_COUNT // local_values.shape[1])):
        for columns in iter_block_slices(local_values.shape[1], BLOCK_ENTRY_COUNT):
            block = local_values[rows, columns].astype(float, copy=False)
            multiples = _scale_by_power_of_two(block, -scale_exponent)
            out[rows, columns] = np.rint(multiples, out=multiples)
            if precision_bits and (is_small := np.abs(multiples) < 2.0**precision_bits).any():
                is_inexact = _scale_by_power_of_two(multiples, scale_exponent) != block
                has_precision_loss[rows] |= (is_small & is_inexact).any(axis=1)
    return has_precision_loss


def decode_fixed_point(multiples: Array, scale_exponent: int) -> None:
    """Multiply the 1-D float array `multiples` by 2^scale_exponent, in place."""
    for block in iter_block_slices(len(multiples), BLOCK_ENTRY_COUNT):
        multiples[block] = _scale_by_power_of_two(multiples[block], scale_exponent)


def find_low_precision_indices(sums: Array, scale_exponent: int, precision_bits: int) -> Array:
    """Return the indices of the decoded `sums` that have fewer than `precision_bits` bits at `scale_exponent`."""
    return np.flatnonzero(np.abs(_scale_by_power_of_two(sums, -scale_exponent)) < 2.0**precision_bits)
