"""Dense linear algebra on the CPU, with LAPACK."""

import math

import numpy as np

from dgd_mpi.backend.base import LinearAlgebra
from dgd_mpi.backend.blas import get_blas_routine, get_lapack_routine
from dgd_mpi.utils.arrays import Array, iter_block_slices

_MIRROR_BLOCK_SIZE = 64  # rows that are transposed at once, so that they stay in the cache
_STRICT_UPPER_MASK = ~np.tri(_MIRROR_BLOCK_SIZE, dtype=bool)


class CpuLinearAlgebra(LinearAlgebra):
    """Uses numpy where it has the operation, and scipy's wrappers for triangular and in-place operations."""

    def factorize_cholesky(self, matrix: Array) -> Array:
        potrf = get_lapack_routine("potrf", matrix)
        # The transpose of a symmetric matrix in C order is the same matrix in Fortran order, which needs no copy.
        factor, info = potrf(matrix if matrix.flags.f_contiguous else matrix.T, lower=True, overwrite_a=True)
        if info:
            raise np.linalg.LinAlgError(f"the leading minor of order {info} is not positive definite")
        return factor

    def factorize_small_cholesky(self, matrix: Array) -> Array:
        return np.linalg.cholesky(matrix)

    def invert_cholesky_factor(self, matrix: Array, row_count: int) -> Array:
        inverse, _ = get_lapack_routine("trtri", matrix)(self.factorize_cholesky(matrix), lower=True, overwrite_c=True)
        return inverse[len(inverse) - row_count :]

    def is_positive_definite(self, matrix: Array) -> bool:
        _, info = get_lapack_routine("potrf", matrix)(matrix.T, lower=True)
        return not info

    def solve_lower_triangular(self, factor: Array, right_hand_side: Array, transposed: bool = False) -> Array:
        if not right_hand_side.size:
            return right_hand_side.copy()
        trtrs = get_lapack_routine("trtrs", factor, right_hand_side)
        return trtrs(factor, right_hand_side, lower=True, trans=transposed)[0]

    def apply_congruence_transform(self, matrix: Array, factor: Array) -> Array:
        return get_lapack_routine("sygst", matrix)(matrix, factor, lower=True, overwrite_a=True)[0]

    def solve_linear_system(self, matrix: Array, right_hand_side: Array) -> Array:
        return np.linalg.solve(matrix, right_hand_side)

    def invert_matrix(self, matrix: Array) -> Array:
        return np.linalg.inv(matrix)

    def compute_eigendecomposition(self, matrix: Array) -> tuple[Array, Array]:
        return np.linalg.eigh(matrix)

    def apply_rank_one_update(self, matrix: Array, scale: float, vector: Array) -> Array:
        return get_blas_routine("ger", matrix)(scale, vector, vector, a=matrix, overwrite_a=True)

    def subtract_matrix_product(self, matrix: Array, left: Array, right: Array) -> None:
        get_blas_routine("gemm", matrix)(-1.0, left, right, 1.0, matrix, overwrite_c=True)

    def solve_ridge_path(
        self, covariance: Array, norm_matrix: Array, cross_covariance: Array, penalties: Array, reference_penalty: float
    ) -> Array:
        # With L L' = C + reference R, and L^-1 R L^-T = Q T Q' for a tridiagonal T, the solution is
        # L^-T Q (I + (penalty - reference) T)^-1 Q' L^-1 B. This takes a third of the time of an eigendecomposition.
        feature_count = len(norm_matrix)
        if feature_count < 2:
            denominators = covariance.diagonal()[:, None] + np.outer(norm_matrix.diagonal(), penalties)
            return cross_covariance[:, None, :] / denominators[:, :, None]
        factor = self.factorize_cholesky(covariance + reference_penalty * norm_matrix)
        sygst, sytrd, ormqr, gtsv = (get_lapack_routine(name, factor) for name in ("sygst", "sytrd", "ormqr", "gtsv"))
        transformed_norm, _ = sygst(norm_matrix.T, factor, lower=True)
        reflectors, diagonal, off_diagonal, reflector_scales, _ = sytrd(
            transformed_norm, lower=True, lwork=32 * feature_count, overwrite_a=True
        )
        reflectors = np.asfortranarray(reflectors[1:, :-1])

        def multiply_by_q(values: Array, transpose_flag: str) -> Array:
            workspace_size = 64 * (values.shape[1] + 65)
            values[1:] = ormqr("L", transpose_flag, reflectors, reflector_scales, values[1:], workspace_size)[0]
            return values

        right_hand_side = multiply_by_q(self.solve_lower_triangular(factor, cross_covariance), "T")
        # Where C is singular, T has the eigenvalue 1 / reference. The 1e-9 keeps the system regular at penalty 0.
        shifts = penalties - (1 - 1e-9) * reference_penalty
        solutions = np.hstack(
            [
                gtsv(shift * off_diagonal, 1 + shift * diagonal, shift * off_diagonal, right_hand_side)[3]
                for shift in shifts
            ]
        )
        weights = self.solve_lower_triangular(factor, multiply_by_q(solutions, "N"), transposed=True)
        return weights.reshape(feature_count, len(penalties), -1)

    def pack_lower_triangle(self, matrix: Array) -> Array:
        return get_lapack_routine("trttp", matrix)(matrix, uplo="L")[0]

    def unpack_lower_triangle(self, packed_values: Array) -> Array:
        size = math.isqrt(2 * len(packed_values))
        return get_lapack_routine("tpttr", packed_values)(size, packed_values, uplo="L")[0]

    def mirror_lower_triangle(self, matrix: Array) -> Array:
        for block in iter_block_slices(len(matrix), _MIRROR_BLOCK_SIZE):
            diagonal_block = matrix[block, block]
            size = len(diagonal_block)
            np.copyto(diagonal_block, diagonal_block.T, where=_STRICT_UPPER_MASK[:size, :size])
            matrix[block, block.stop :] = matrix[block.stop :, block].T
        return matrix
