"""A plain PyTorch version of the algorithm of Rudi, Carratino and Rosasco (2017), from a CSV file to a saved model.

It is not the Falkon library. The landmarks are random rows, the kernel is Gaussian, and the passes are in float32.

    python -m benchmarks.baselines.nystroem_cg MODEL TRAINING_CSV TARGET --gamma G [--test TEST_CSV]
"""

import argparse
import json
from collections.abc import Iterator

import pandas as pd
import torch
from torch import Tensor

# A block stays in the cache of a CPU, and hides the launches on a GPU.
BLOCK_VALUE_COUNTS = {"cpu": 1 << 20, "cuda": 1 << 26}
MAX_DECAY_EXPONENT = 40  # avoids subnormal numbers, which are slow on a CPU
JITTER = 1e-7  # times the landmark count; a factorisation that fails is repeated with ten times as much


def iter_kernel_blocks(rows: Tensor, landmarks: Tensor) -> Iterator[Tensor]:
    """Yield exp(-|row - landmark|^2) for consecutive blocks of `rows`. One matrix product gives the exponents."""
    row_norms, landmark_norms = (points.square().sum(1, keepdim=True) for points in (rows, landmarks))
    left = torch.hstack([rows, row_norms, torch.ones_like(row_norms)])
    right = torch.hstack([2 * landmarks, -torch.ones_like(landmark_norms), -landmark_norms]).T.contiguous()
    for block in left.split(max(256, BLOCK_VALUE_COUNTS[rows.device.type] // len(landmarks))):
        yield (block @ right).clamp_(-MAX_DECAY_EXPONENT, 0).exp_()


def factorize_with_jitter(matrix: Tensor, jitter: float) -> Tensor:
    """Return the lower Cholesky factor of `matrix`, whose diagonal is raised in place by at least `jitter`."""
    while True:
        matrix.diagonal().add_(jitter)
        factor, failed_order = torch.linalg.cholesky_ex(matrix)
        if not failed_order:
            return factor
        jitter *= 10


def iter_coefficients(
    rows: Tensor, targets: Tensor, landmarks: Tensor, penalty: float, stores_kernel: bool
) -> Iterator[Tensor]:
    """Yield the landmarks' coefficients after each step of preconditioned conjugate gradients."""
    outer = factorize_with_jitter(torch.vstack(list(iter_kernel_blocks(landmarks, landmarks))), JITTER * len(landmarks))
    inner = factorize_with_jitter(outer.T @ outer / len(landmarks), penalty)
    stored_blocks = list(iter_kernel_blocks(rows, landmarks)) if stores_kernel else None

    def solve(factor: Tensor, vector: Tensor, transposed: bool = False) -> Tensor:
        return torch.linalg.solve_triangular(factor.T if transposed else factor, vector[:, None], upper=transposed)[
            :, 0
        ]

    def sum_gradients(coefficients: Tensor | None) -> Tensor:
        """Return K'K `coefficients`, or K'y for None, divided by the row count and after the outer factor."""
        gradient, start = torch.zeros(len(landmarks), device=rows.device, dtype=torch.float64), 0
        for block in stored_blocks or iter_kernel_blocks(rows, landmarks):
            gradient += (targets[start : start + len(block)] if coefficients is None else block @ coefficients) @ block
            start += len(block)
        return solve(outer, gradient.float() / len(rows))

    direction = residual = solve(inner, sum_gradients(None))
    coefficients = torch.zeros_like(residual)
    while True:
        whitened_direction = solve(inner, direction, transposed=True)
        raw_direction = solve(outer, whitened_direction, transposed=True)
        product = solve(inner, sum_gradients(raw_direction) + penalty * whitened_direction)
        squared_norm = residual @ residual
        step_size = squared_norm / (direction @ product)
        coefficients, residual = coefficients + step_size * raw_direction, residual - step_size * product
        direction = residual + (residual @ residual) / squared_norm * direction
        yield coefficients


def main() -> None:
    parser = argparse.ArgumentParser()
    for name in "model", "data", "target":
        parser.add_argument(name)
    parser.add_argument("--gamma", type=float, required=True)
    parser.add_argument("--penalty", type=float, default=1e-7)
    parser.add_argument("--n-features", type=int, default=4096)
    parser.add_argument("--iterations", type=int, default=20)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--store", action="store_true", help="keep the kernel matrix instead of recomputing it")
    parser.add_argument("--test", help="print the RMSE on this file after each iteration")
    arguments = parser.parse_args()

    frame = pd.read_csv(arguments.data)
    mean, std = frame.mean(), frame.std(ddof=0)

    def standardize(table: pd.DataFrame) -> tuple[Tensor, Tensor]:
        table = (table - mean) / std
        columns = table.drop(columns=arguments.target) * arguments.gamma**0.5, table[arguments.target]
        inputs, targets = (torch.tensor(values.to_numpy("float32"), device=arguments.device) for values in columns)
        return inputs, targets

    rows, targets = standardize(frame)
    landmarks = rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[: arguments.n_features]]
    steps = iter_coefficients(rows, targets, landmarks, arguments.penalty, arguments.store)
    history = torch.stack([next(steps) for _ in range(arguments.iterations)], dim=1)
    torch.save((landmarks, history[:, -1].clone(), mean.tolist(), std.tolist()), arguments.model)
    if arguments.test:
        test_rows, test_targets = standardize(pd.read_csv(arguments.test))
        errors = (
            torch.vstack([block @ history for block in iter_kernel_blocks(test_rows, landmarks)])
            - test_targets[:, None]
        )
        print(json.dumps({"rmse": (std[arguments.target] * errors.square().mean(0).sqrt()).tolist()}))


if __name__ == "__main__":
    main()
