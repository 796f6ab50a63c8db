"""The rates of the two units of a GPU that limit a fused kernel product."""

import torch
import triton
import triton.language as tl
from triton.testing import do_bench

BLOCK_SIZE, BLOCK_COUNT, CHAIN_LENGTH = 1024, 16_384, 512
MATRIX_SIZE = 8192


@triton.jit
def _repeat_exp2(pointer: tl.tensor, block_size: tl.constexpr, chain_length: tl.constexpr) -> None:
    pointers = pointer + tl.program_id(0) * block_size + tl.arange(0, block_size)
    values = tl.load(pointers)
    for _ in range(chain_length):
        values = tl.exp2(-values)
    tl.store(pointers, values)


def measure_special_function_rate() -> float:
    """Return the exponentials per second of a kernel that does nothing else."""
    values = torch.rand(BLOCK_COUNT * BLOCK_SIZE, device="cuda")
    milliseconds = do_bench(lambda: _repeat_exp2[BLOCK_COUNT,](values, BLOCK_SIZE, CHAIN_LENGTH), return_mode="median")
    return 1e3 * len(values) * CHAIN_LENGTH / milliseconds


def measure_tf32_multiply_add_rate() -> float:
    """Return the multiply-adds per second of a large matrix product on the tensor cores."""
    left, right = torch.randn(2, MATRIX_SIZE, MATRIX_SIZE, device="cuda")
    torch.set_float32_matmul_precision("high")
    milliseconds = do_bench(lambda: left @ right.T, return_mode="median")
    torch.set_float32_matmul_precision("highest")
    return 1e3 * MATRIX_SIZE**3 / milliseconds
