"""The passes over rows of kernel models on the CPU, with numpy and BLAS."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import DTypeLike

from dgd_mpi.backend.base import GramProduct, LossDerivative, RowBlock, RowPasses, Symv
from dgd_mpi.backend.blas import get_blas_routine
from dgd_mpi.backend.kernel_profiles import KERNEL_PROFILES, apply_matern_with_derivative
from dgd_mpi.backend.operators import BlockOperator, FactoredFeatures, FeatureOperator
from dgd_mpi.utils.arrays import Array, iter_block_slices

TILE_VALUE_COUNT = 1 << 16  # a tile of this size stays in the cache of one core
MIN_BLAS_FEATURE_COUNT = 128  # with fewer features, numpy's products cost less than importing scipy's BLAS
MAX_SYMV_TARGET_COUNT = 8  # up to this many targets, one symv per target is faster than a matrix product


def _iter_product_tiles(
    left_factor: Array, right_factor: Array, dtype: DTypeLike, tile_width: int
) -> Iterator[tuple[slice, Array]]:
    """Yield tiles whose first columns hold `left_factor @ right_factor` and whose other columns are zero."""
    left_factor, right_factor = left_factor.astype(dtype, copy=False), right_factor.astype(dtype, copy=False)
    inner_size, product_width = right_factor.shape
    # BLAS repacks `right_factor` for every tile. With many input columns, only tall tiles amortise that cost.
    tile_height = max(32, TILE_VALUE_COUNT // tile_width, 2 * inner_size)
    buffer = np.empty((min(tile_height, len(left_factor)), tile_width), dtype)
    for rows in iter_block_slices(len(left_factor), tile_height):
        tile = buffer[: rows.stop - rows.start]
        np.matmul(left_factor[rows], right_factor, out=tile[:, :product_width])
        tile[:, product_width:] = 0
        yield rows, tile


class CpuRowPasses(RowPasses):
    """Applies elementwise functions to whole tiles, spare columns included: numpy is fastest on contiguous memory."""

    def bind_feature_operator(
        self, features: FactoredFeatures, precision: str, stores_tiles: bool = False
    ) -> FeatureOperator:
        from dgd_mpi.backend.cpu_operators import CpuFeatureOperator

        return CpuFeatureOperator(features, precision, stores_tiles)

    def bind_block_operator(self, matrices: Array) -> BlockOperator:
        from dgd_mpi.backend.cpu_operators import CpuBlockOperator

        return CpuBlockOperator(matrices)

    def iter_kernel_tiles(
        self, kernel: str, left_factor: Array, right_factor: Array, dtype: DTypeLike, tile_width: int
    ) -> Iterator[tuple[slice, Array]]:
        apply_profile = KERNEL_PROFILES[kernel]
        for rows, tile in _iter_product_tiles(left_factor, right_factor, dtype, tile_width):
            apply_profile(tile)
            yield rows, tile

    def iter_fourier_tiles(
        self, left_factor: Array, right_factor: Array, dtype: DTypeLike, tile_width: int
    ) -> Iterator[tuple[slice, Array]]:
        for rows, tile in _iter_product_tiles(left_factor, right_factor, dtype, tile_width):
            np.cos(tile, out=tile)
            tile *= (2 / right_factor.shape[1]) ** 0.5
            yield rows, tile

    def iter_matern_derivative_tiles(
        self, left_factor: Array, right_factor: Array, dtype: DTypeLike
    ) -> Iterator[tuple[slice, Array, Array]]:
        for rows, tile in _iter_product_tiles(left_factor, right_factor, dtype, right_factor.shape[1]):
            derivative_tile = apply_matern_with_derivative(tile)
            yield rows, tile, derivative_tile

    def multiply_rows(self, rows: Array, coefficients: Array) -> Array:
        return rows @ coefficients

    def compute_cross_products(self, left_rows: Array, right_rows: Array) -> Array:
        return left_rows.T @ right_rows

    def accumulate_gram_matrix(self, rows: Array, gram_matrix: Array) -> None:
        if rows.shape[1] < MIN_BLAS_FEATURE_COUNT:
            gram_matrix += rows.T @ rows
        else:
            get_blas_routine("syrk", rows)(1.0, rows.T, beta=1.0, c=gram_matrix, lower=True, overwrite_c=True)

    def whiten_rows(self, factor: Array, rows: Array) -> None:
        if len(rows):
            trsm = get_blas_routine("trsm", rows)
            trsm(1.0, factor.astype(rows.dtype, copy=False), rows.T, lower=True, overwrite_b=True)

    def sum_row_gradients(
        self, coefficients: Array, row_blocks: Sequence[Sequence[RowBlock]], loss_derivative: LossDerivative
    ) -> Array:
        gradients = np.zeros(coefficients.shape)
        for agent_coefficients, gradient, agent_blocks in zip(coefficients, gradients, row_blocks, strict=True):
            coefficient_columns = agent_coefficients.T
            for features, targets, weights in agent_blocks:
                derivatives = loss_derivative(features.dot(coefficient_columns), targets)
                if weights is not None:
                    derivatives = derivatives * weights
                gradient += derivatives.astype(features.dtype, copy=False).T.dot(features)
        return gradients

    def bind_gram_product(self, gram_matrices: Array, target_count: int) -> GramProduct:
        agent_count, feature_count, _ = gram_matrices.shape
        symv = self.bind_symv(gram_matrices[0]) if target_count <= MAX_SYMV_TARGET_COUNT else None
        if symv is None:
            coefficient_shape = agent_count, target_count, feature_count

            def add_matrix_products(vectors: Array, scale: float, out: Array) -> None:
                out += scale * (vectors.reshape(coefficient_shape) @ gram_matrices).reshape(vectors.shape)

            return add_matrix_products

        # For each agent and target: the matrix in Fortran order, and the offset of its vector in the flat arrays.
        matrices = (matrix.T for matrix in gram_matrices for _ in range(target_count))
        operands = [(matrix, index * feature_count) for index, matrix in enumerate(matrices)]

        def add_vector_products(vectors: Array, scale: float, out: Array) -> None:
            flat_vectors, flat_out = vectors.ravel(), out.ravel()
            for matrix, offset in operands:
                # The arguments are positional because keywords cost a microsecond per call.
                symv(scale, matrix, flat_vectors, 1.0, flat_out, offset, 1, offset, 1, 1, 1)

        return add_vector_products

    def bind_symv(self, matrix: Array) -> Symv | None:
        return get_blas_routine("symv", matrix) if len(matrix) >= MIN_BLAS_FEATURE_COUNT else None
