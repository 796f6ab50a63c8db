"""The PyTorch back end: the operators and their factorisations run on a device, and all else on the host."""

import os
import shutil
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec

import numpy as np
import torch
from torch import Tensor

from dgd_mpi.backend.cpu import CpuBackend
from dgd_mpi.backend.kernel_profiles import MAX_DECAY_EXPONENT
from dgd_mpi.backend.operators import BlockOperator, FactoredFeatures, FeatureOperator, RowDerivative
from dgd_mpi.utils.arrays import Array, iter_block_slices

TILE_VALUE_COUNT = 1 << 25  # enough work to hide the launch of each of a tile's operations
MAX_FUSED_OUTPUT_COUNT = 8  # the fused product rebuilds the kernel for each output, so tiles are faster with more


def _copy_to_device(array: Array, precision: str, device: torch.device) -> Tensor:
    return torch.from_numpy(np.require(array, precision, ["C", "W"])).to(device)


def _supports_fused_products(device: torch.device) -> bool:
    """Return whether the GPU `device` has TF32 tensor cores, and Triton has the C compiler that it requires."""
    has_compiler = any(map(shutil.which, (os.environ.get("CC", "gcc"), "clang")))
    return bool(torch.cuda.get_device_capability(device) >= (8, 0) and find_spec("triton") and has_compiler)


def _apply_profile(profile: str, argument: Tensor) -> Tensor:
    """Return `profile` of the tile `argument`, which it overwrites."""
    if profile == "cosine":
        return argument.cos_()
    if profile == "polynomial":
        return argument.pow_(3)
    if profile == "gaussian":
        return argument.clamp_(-MAX_DECAY_EXPONENT, 0).exp_()
    distance = argument.clamp_(-(MAX_DECAY_EXPONENT**2), 0).neg_().sqrt_()
    decay = distance.neg().exp_()
    return decay if profile == "laplace" else decay.addcmul_(distance, decay)


class TorchFeatureOperator(FeatureOperator):
    """Builds tiles from PyTorch's own operations. It serves every device and precision."""

    def __init__(self, features: FactoredFeatures, precision: str, device: torch.device) -> None:
        self._precision, self._device = precision, device
        self._profile, self._scale = features.profile, features.scale
        self._row_count, self._kernel_count = features.row_count, features.kernel_feature_count
        self._tile_height = max(1, TILE_VALUE_COUNT // max(features.feature_count, 1))
        self._left_factor, self._right_factor, self._dense_features = map(
            self._upload, (features.left_factor, features.right_factor, features.dense_features)
        )

    def _upload(self, array: Array) -> Tensor:
        return _copy_to_device(array, self._precision, self._device)

    def _create_sums(self, *shape: int) -> Tensor:
        return torch.zeros(shape, dtype=torch.float64, device=self._device)

    def _iter_tiles(self) -> Iterator[tuple[slice, Tensor]]:
        for rows in iter_block_slices(self._row_count, self._tile_height):
            kernel_tile = _apply_profile(self._profile, self._left_factor[rows] @ self._right_factor)
            yield rows, torch.hstack([kernel_tile.mul_(self._scale), self._dense_features[rows]])

    def multiply(self, coefficients: Array) -> Array:
        weights, scores = self._upload(coefficients), self._create_sums(self._row_count, coefficients.shape[1])
        for rows, tile in self._iter_tiles():
            scores[rows] = tile @ weights
        return scores.cpu().numpy()

    def sum_gradients(self, coefficients: Array, compute_derivatives: RowDerivative) -> Array:
        weights, gradients = self._upload(coefficients), self._create_sums(*coefficients.shape)
        for rows, tile in self._iter_tiles():
            derivatives = compute_derivatives(rows, (tile @ weights).cpu().numpy())
            gradients += tile.T.double() @ _copy_to_device(derivatives, "float64", self._device)
        return gradients.cpu().numpy()

    def compute_gram_matrix(self, weights: Array | None = None) -> Array:
        feature_count = self._kernel_count + self._dense_features.shape[1]
        gram_matrix = self._create_sums(feature_count, feature_count)
        for rows, tile in self._iter_tiles():
            gram_matrix += tile.T @ (tile if weights is None else tile * self._upload(weights[rows, None]))
        return gram_matrix.cpu().numpy().T


class FusedFeatureOperator(TorchFeatureOperator):
    """Never writes a float32 kernel value to the GPU's memory. A gradient computes each twice, which costs less."""

    def __init__(self, features: FactoredFeatures, precision: str, device: torch.device) -> None:
        from dgd_mpi.backend import triton_products  # only PyTorch's CUDA builds install Triton

        super().__init__(features, precision, device)
        self._multiply_kernel_matrix = partial(triton_products.multiply_kernel_matrix, features.profile)
        self._row_factor, self._column_factor = triton_products.split_factors(self._left_factor, self._right_factor)

    def _multiply_kernel(self, row_factor: Tensor, column_factor: Tensor, vectors: Tensor) -> Tensor:
        with torch.cuda.device_of(vectors):
            products = [self._multiply_kernel_matrix(row_factor, column_factor, vector) for vector in vectors.T]
        return self._scale * torch.stack(products, dim=1)

    def multiply(self, coefficients: Array) -> Array:
        if coefficients.shape[1] > MAX_FUSED_OUTPUT_COUNT:
            return super().multiply(coefficients)
        weights = self._upload(coefficients)
        scores = self._multiply_kernel(self._row_factor, self._column_factor, weights[: self._kernel_count])
        return (scores + self._dense_features @ weights[self._kernel_count :]).cpu().numpy()

    def sum_gradients(self, coefficients: Array, compute_derivatives: RowDerivative) -> Array:
        if coefficients.shape[1] > MAX_FUSED_OUTPUT_COUNT:
            return super().sum_gradients(coefficients, compute_derivatives)
        scores = self.multiply(coefficients)
        derivatives = _copy_to_device(compute_derivatives(slice(0, self._row_count), scores), "float64", self._device)
        kernel_gradients = self._multiply_kernel(self._column_factor, self._row_factor, derivatives)
        return torch.vstack([kernel_gradients, self._dense_features.T.double() @ derivatives]).cpu().numpy()


class TorchBlockOperator(BlockOperator):
    """Multiplies by a copy of `matrices` on `device`."""

    def __init__(self, matrices: Array, device: torch.device) -> None:
        self._device = device
        self._matrices = _copy_to_device(matrices, matrices.dtype.name, device).double()

    def multiply(self, vectors: Array) -> Array:
        return (self._matrices @ _copy_to_device(vectors, "float64", self._device)).cpu().numpy()

    def multiply_transposed(self, vectors: Array) -> Array:
        return (self._matrices.mT @ _copy_to_device(vectors, "float64", self._device)).cpu().numpy()


class TorchBackend(CpuBackend):
    """Runs the recomputed passes, the block basis and its factorisations on `device`, such as "cuda:0" or "cpu".

    The search and the trees work on small samples or on bytes, and stay on the host.
    """

    is_accelerated = True

    def __init__(self, device: str) -> None:
        self._device = torch.device(device)
        self._can_fuse = self._device.type == "cuda" and _supports_fused_products(self._device)

    def bind_feature_operator(
        self, features: FactoredFeatures, precision: str, stores_tiles: bool = False
    ) -> FeatureOperator:
        has_kernel_values = features.row_count and features.kernel_feature_count
        is_fused = self._can_fuse and precision == "float32" and has_kernel_values
        return (FusedFeatureOperator if is_fused else TorchFeatureOperator)(features, precision, self._device)

    def bind_block_operator(self, matrices: Array) -> BlockOperator:
        return TorchBlockOperator(matrices, self._device)

    def invert_cholesky_factor(self, matrix: Array, row_count: int) -> Array:
        factor, failed_order = torch.linalg.cholesky_ex(_copy_to_device(matrix, matrix.dtype.name, self._device))
        if failed_order:
            raise np.linalg.LinAlgError(f"the leading minor of order {int(failed_order)} is not positive definite")
        unit_rows = torch.eye(len(matrix), dtype=factor.dtype, device=self._device)[len(matrix) - row_count :]
        return torch.linalg.solve_triangular(factor, unit_rows, upper=False, left=False).cpu().numpy()
