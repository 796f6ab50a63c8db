"""Products of a matrix with float64 vectors, in float64 arithmetic even if the matrix is float32, unlike in BLAS."""

import numpy as np

from dgd_mpi.backend.compilation import compile_with_numba
from dgd_mpi.utils.arrays import Array

MAX_COMPILED_VECTOR_COUNT = 4  # with more, converting the matrix for BLAS is faster
_ROW_GROUP_SIZE = 8  # rows that are added in registers, for each load and store of the result
_SIGNATURE = "void(float32[:, ::1], float64[::1], float64[::1])"


@compile_with_numba(_SIGNATURE, fastmath={"reassoc", "contract"})
def _add_product(matrix: Array, vector: Array, out: Array) -> None:
    for row in range(len(matrix)):
        total = 0.0
        for column in range(len(vector)):
            total += matrix[row, column] * vector[column]
        out[row] += total


@compile_with_numba(_SIGNATURE, fastmath={"contract"})
def _add_transposed_product(matrix: Array, vector: Array, out: Array) -> None:
    grouped_count = len(matrix) - len(matrix) % _ROW_GROUP_SIZE
    for start in range(0, grouped_count, _ROW_GROUP_SIZE):
        rows, weights = matrix[start:], vector[start:]
        for column in range(len(out)):
            total = out[column]
            for index in range(_ROW_GROUP_SIZE):
                total += rows[index, column] * weights[index]
            out[column] = total
    for row in range(grouped_count, len(matrix)):
        weight = vector[row]
        for column in range(len(out)):
            out[column] += matrix[row, column] * weight


def add_products(matrix: Array, vectors: Array, out: Array, is_transposed: bool = False) -> None:
    """Add the product of `matrix`, or of its transpose, with each row of `vectors` to that row of the float64 `out`.

    `matrix` and `out` are writeable and in C order.
    """
    if matrix.dtype == np.float64 or len(vectors) > MAX_COMPILED_VECTOR_COUNT:
        out += vectors @ (matrix if is_transposed else matrix.T).astype(float, copy=False)
        return
    add_product = _add_transposed_product if is_transposed else _add_product
    for vector, out_vector in zip(np.array(vectors, float, order="C"), out, strict=True):
        add_product(matrix, vector, out_vector)
