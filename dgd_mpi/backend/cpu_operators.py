"""Feature and block operators on the CPU. Importing this module loads numba."""

from collections.abc import Iterable, Iterator

import numpy as np

from dgd_mpi.backend.blas import get_blas_routine
from dgd_mpi.backend.fused_tiles import compile_tile_filler, pack_panels
from dgd_mpi.backend.mixed_products import add_products
from dgd_mpi.backend.operators import BlockOperator, FactoredFeatures, FeatureOperator, RowDerivative
from dgd_mpi.utils.arrays import Array, allocate_aligned_zeros, iter_block_slices

TILE_VALUE_COUNT = 1 << 18  # a tile of this size stays in the cache, and amortises the Python calls around it
MIN_TILE_HEIGHT = 32  # amortises reading the right factor
GRAM_TILE_HEIGHT = 512  # amortises reading and writing the Gram matrix


class CpuFeatureOperator(FeatureOperator):
    """Builds each tile in one compiled loop, and takes both products with it while it is in the cache.

    A tile holds the unscaled kernel features, the dense features, and any padding up to whole vectors.

    Args:
        features: The matrix.
        precision: The dtype of the tiles.
        stores_tiles: Whether to build the tiles once and keep them.
    """

    def __init__(self, features: FactoredFeatures, precision: str, stores_tiles: bool) -> None:
        self._precision, self._row_count = precision, features.row_count
        self._fill_tile = compile_tile_filler(features.profile, precision)
        self._left_factor = np.ascontiguousarray(features.left_factor, precision)
        self._panels = pack_panels(features.right_factor.astype(precision))
        self._dense_features = features.dense_features.astype(precision)
        self._dense_columns = slice(features.kernel_feature_count, features.feature_count)
        self._column_scales = np.ones((features.feature_count, 1))
        self._column_scales[: features.kernel_feature_count] = features.scale
        lane_count = self._panels.shape[2]
        self._tile_width = max(-(-features.feature_count // lane_count), 1) * lane_count
        self._tile_height = max(TILE_VALUE_COUNT // self._tile_width // MIN_TILE_HEIGHT, 1) * MIN_TILE_HEIGHT
        self._stored_tiles = list(self._build_tiles(self._tile_height, stores_tiles)) if stores_tiles else None

    def _build_tiles(self, tile_height: int, stores_tiles: bool = False) -> Iterator[tuple[slice, Array]]:
        """Yield each slice of the rows with its tile, which overwrites the previous one unless `stores_tiles`."""
        buffer_height = self._row_count if stores_tiles else min(tile_height, self._row_count)
        buffer = allocate_aligned_zeros((buffer_height, self._tile_width), self._precision)
        for rows in iter_block_slices(self._row_count, tile_height):
            tile = buffer[rows] if stores_tiles else buffer[: rows.stop - rows.start]
            self._fill_tile(self._left_factor[rows], self._panels, tile)
            tile[:, self._dense_columns] = self._dense_features[rows]
            yield rows, tile

    def _get_tiles(self) -> Iterable[tuple[slice, Array]]:
        return self._stored_tiles or self._build_tiles(self._tile_height)

    def _pad_coefficients(self, coefficients: Array) -> Array:
        padded = np.zeros((self._tile_width, coefficients.shape[1]), self._precision)
        padded[: len(coefficients)] = self._column_scales * coefficients
        return padded

    def multiply(self, coefficients: Array) -> Array:
        padded, scores = self._pad_coefficients(coefficients), np.empty((self._row_count, coefficients.shape[1]))
        for rows, tile in self._get_tiles():
            scores[rows] = tile.dot(padded)
        return scores

    def sum_gradients(self, coefficients: Array, compute_derivatives: RowDerivative) -> Array:
        padded = self._pad_coefficients(coefficients)
        gradients = np.zeros(padded.T.shape)
        for rows, tile in self._get_tiles():
            add_products(tile, compute_derivatives(rows, tile.dot(padded)).T, gradients, is_transposed=True)
        return self._column_scales * gradients.T[: len(coefficients)]

    def compute_gram_matrix(self, weights: Array | None = None) -> Array:
        gram_matrix = np.zeros((self._tile_width, self._tile_width), self._precision, order="F")
        syrk = get_blas_routine("syrk", gram_matrix)
        for rows, tile in self._build_tiles(GRAM_TILE_HEIGHT):
            weighted_tile = tile if weights is None else tile * np.sqrt(weights[rows, None], dtype=tile.dtype)
            syrk(1.0, weighted_tile.T, beta=1.0, c=gram_matrix, lower=True, overwrite_c=True)
        scales = self._column_scales
        return gram_matrix[: len(scales), : len(scales)] * scales * scales.T


class CpuBlockOperator(BlockOperator):
    """Multiplies by `matrices`, which it does not copy if they are in C order."""

    def __init__(self, matrices: Array) -> None:
        self._matrices = np.require(matrices, requirements=["C", "W"])

    def multiply(self, vectors: Array) -> Array:
        return self._multiply(vectors, is_transposed=False)

    def multiply_transposed(self, vectors: Array) -> Array:
        return self._multiply(vectors, is_transposed=True)

    def _multiply(self, vectors: Array, is_transposed: bool) -> Array:
        products = np.zeros((len(vectors), vectors.shape[2], self._matrices.shape[2 if is_transposed else 1]))
        for matrix, block_vectors, out in zip(self._matrices, vectors.mT, products, strict=True):
            add_products(matrix, block_vectors, out, is_transposed)
        return products.mT
