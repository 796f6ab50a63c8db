"""The fused GPU kernel: the product of a vector and a kernel matrix whose values exist only in registers.

The tensor cores multiply the factors. They keep 11 bits of an operand, so each factor is split into a high and a low
part, and the three significant products of the parts are one product with three times the inner size.
"""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

COLUMNS_PER_PROGRAM = 4096  # splitting the sums gives a product with few rows enough programs to fill the GPU
BLOCK_ROWS = 128
MAX_NARROW_INNER_SIZE = 64  # up to this size, after the split, the profile costs more than the product
_LOG2_E = tl.constexpr(math.log2(math.e))
_LOW_BIT_COUNT = 13  # of a float32 mantissa, which the tensor cores ignore


@triton.jit
def _apply_profile(argument: tl.tensor, profile: tl.constexpr) -> tl.tensor:
    if profile == "cosine":
        values = tl.cos(argument)
    elif profile == "polynomial":
        values = argument * argument * argument
    elif profile == "gaussian":
        values = tl.exp2(tl.minimum(argument, 0.0) * _LOG2_E)
    else:
        distance = tl.sqrt(tl.maximum(-argument, 0.0))
        values = tl.exp2(distance * -_LOG2_E)
        if profile == "matern":
            values += distance * values
    return values


@triton.jit(do_not_specialize=["row_count", "column_count"])
def _sum_kernel_products(
    row_factor: tl.tensor,
    column_factor: tl.tensor,
    vector: tl.tensor,
    partial_sums: tl.tensor,
    row_count: tl.int64,
    column_count: tl.int64,
    profile: tl.constexpr,
    inner_size: tl.constexpr,
    columns_per_program: tl.constexpr,
    block_rows: tl.constexpr,
    block_columns: tl.constexpr,
    block_inner: tl.constexpr,
) -> None:
    rows = tl.program_id(0).to(tl.int64) * block_rows + tl.arange(0, block_rows)
    first_column = tl.program_id(1).to(tl.int64) * columns_per_program
    inner = tl.arange(0, block_inner)
    row_pointers, row_mask = row_factor + rows[:, None] * inner_size + inner[None, :], rows[:, None] < row_count
    sums = tl.zeros((block_rows,), tl.float64)
    for start in range(first_column, tl.minimum(first_column + columns_per_program, column_count), block_columns):
        columns = start + tl.arange(0, block_columns)
        column_pointers = column_factor + columns[None, :] * inner_size + inner[:, None]
        column_mask = columns < column_count
        argument = tl.zeros((block_rows, block_columns), tl.float32)
        for offset in range(0, inner_size, block_inner):
            row_block = tl.load(row_pointers + offset, row_mask, 0.0)
            column_block = tl.load(column_pointers + offset, column_mask[None, :], 0.0)
            argument = tl.dot(row_block, column_block, argument, input_precision="tf32")
        terms = _apply_profile(argument, profile) * tl.load(vector + columns, column_mask, 0.0)[None, :]
        sums += tl.sum(terms, 1).to(tl.float64)
    tl.store(partial_sums + tl.program_id(1).to(tl.int64) * row_count + rows, sums, rows < row_count)


def _get_block_inner(inner_size: int) -> int:
    return max(16, triton.next_power_of_2(inner_size)) if inner_size <= MAX_NARROW_INNER_SIZE else 32


def _split_mantissas(factor: Tensor) -> tuple[Tensor, Tensor]:
    """Return the float32 `factor` rounded to the precision of the tensor cores, and the remainder."""
    high = ((factor.view(torch.int32) + (1 << _LOW_BIT_COUNT - 1)) & -(1 << _LOW_BIT_COUNT)).view(torch.float32)
    return high, factor - high


def split_factors(left_factor: Tensor, right_factor: Tensor) -> tuple[Tensor, Tensor]:
    """Return A and B for `multiply_kernel_matrix`, such that `A @ B.T` is `left_factor @ right_factor`."""
    (left_high, left_low), (right_high, right_low) = _split_mantissas(left_factor), _split_mantissas(right_factor.T)
    inner_size = 3 * len(right_factor)
    padding = 0, -inner_size % _get_block_inner(inner_size)
    return (
        torch.nn.functional.pad(torch.hstack([left_low, left_high, left_high]), padding).contiguous(),
        torch.nn.functional.pad(torch.hstack([right_high, right_low, right_high]), padding).contiguous(),
    )


def multiply_kernel_matrix(profile: str, row_factor: Tensor, column_factor: Tensor, vector: Tensor) -> Tensor:
    """Return `profile(row_factor @ column_factor.T) @ vector` in float64, on the current GPU.

    The factors are the results of `split_factors`, in either order. The terms have the precision of `vector`.
    """
    (row_count, inner_size), column_count = row_factor.shape, len(column_factor)
    grid = triton.cdiv(row_count, BLOCK_ROWS), triton.cdiv(column_count, COLUMNS_PER_PROGRAM)
    partial_sums = vector.new_empty((grid[1], row_count), dtype=torch.float64)
    block_shape = BLOCK_ROWS, 64 if inner_size <= MAX_NARROW_INNER_SIZE else 128, _get_block_inner(inner_size)
    tensors = row_factor, column_factor, vector.contiguous(), partial_sums
    _sum_kernel_products[grid](
        *tensors, row_count, column_count, profile, inner_size, COLUMNS_PER_PROGRAM, *block_shape
    )
    return partial_sums.sum(dim=0)
