"""A feature space whose change of basis is stored in blocks, so that its memory is linear in the feature count.

The pivots are the first few kernel features, which are spread over all the rows, and the dense features. The other
kernel features form blocks of nearby landmarks. A block is whitened together with the pivots, and contributes only the
directions that are orthogonal to them. Those are local functions, so different blocks are nearly orthogonal too.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dgd_mpi.backend import get_backend
from dgd_mpi.backend.operators import FactoredFeatures
from dgd_mpi.features.feature_space import FeatureSpace
from dgd_mpi.utils.arrays import Array, RowMatrix


def partition_points(points: Array, block_size: int) -> list[Array]:
    """Return the indices of `points` in compact groups, by recursive bisection across the principal axis.

    Every group has `block_size` points, except that the last may have fewer.
    """
    if len(points) <= block_size:
        return [np.arange(len(points))]
    centered = points - points.mean(axis=0)
    _, axes = get_backend().compute_eigendecomposition(centered.T @ centered)
    order = np.argsort(centered @ axes[:, -1], kind="stable")
    halves = np.split(order, [-(-len(points) // block_size) // 2 * block_size])
    return [half[indices] for half in halves for indices in partition_points(points[half], block_size)]


class BlockTransform:
    """Maps raw features f to the concatenation of `matrices[b] @ f[feature_indices[b]]` over the blocks b.

    Args:
        matrices: Shape `(block_count, block_size, input_count)`.
        feature_indices: Shape `(block_count, input_count)`.
        output_count: The length of the result. Any further rows of the last block are zero.
    """

    def __init__(self, matrices: Array, feature_indices: Array, output_count: int) -> None:
        self.output_count = output_count
        self._operator = get_backend().bind_block_operator(matrices)
        self._feature_indices = feature_indices
        self._output_shape = matrices.shape[:2]

    def multiply(self, raw_columns: Array) -> Array:
        """Transform each of `raw_columns`, which have shape `(feature_count, column_count)`."""
        products = self._operator.multiply(raw_columns[self._feature_indices])
        return np.concatenate(products)[: self.output_count]

    def add_transposed_product(self, columns: Array, out: Array) -> None:
        """Add the transposed map of `columns`, of shape `(output_count, column_count)`, to the raw columns `out`."""
        padded = np.zeros((*self._output_shape, columns.shape[1]))
        padded.reshape(-1, columns.shape[1])[: self.output_count] = columns
        products = self._operator.multiply_transposed(padded).reshape(-1, columns.shape[1])
        for out_column, column_products in zip(out.T, products.T, strict=True):
            out_column += np.bincount(self._feature_indices.ravel(), column_products, len(out))


@dataclass(frozen=True, eq=False)
class BlockSpace(FeatureSpace):
    """A space whose raw features are those of the map, and then a constant if `center` is set, to zeros.

    Passes over rows use the raw features, and transform only the iterate and the gradient.

    Attributes:
        transforms: Their concatenated outputs are the features. Without any, the features are the raw features.
        stores_features: Whether the raw features of rows are computed once, instead of in every pass.
    """

    transforms: Sequence[BlockTransform] = ()
    stores_features: bool = False

    def factorize_raw_features(self, inputs: RowMatrix) -> FactoredFeatures:
        """Return the raw features of `inputs`, in factors."""
        features = self.feature_map.factorize_features(inputs)
        constants = np.ones((len(inputs), int(self.center is not None)))
        return replace(features, dense_features=np.hstack([features.dense_features, constants]))

    def bind_raw_product(self, inputs: RowMatrix) -> Callable[[Array], Array]:
        features = self.factorize_raw_features(inputs)
        return get_backend().bind_feature_operator(features, self.precision, self.stores_features).multiply

    def transform_raw_columns(self, raw_columns: Array) -> Array:
        """Convert raw features, or gradients in the raw weights, to the basis of the iterates.

        Both `raw_columns` and the result have shape `(feature_count, column_count)`.
        """
        if not self.transforms:
            return raw_columns
        return np.vstack([transform.multiply(raw_columns) for transform in self.transforms])

    def compute_features(self, inputs: RowMatrix) -> Array:
        return self.transform_raw_columns(self.compute_raw_features(inputs).T).T.astype(self.precision)

    def to_raw_weights(self, iterates: Array) -> Array:
        if not self.transforms:
            return iterates.T
        raw_weights = np.zeros(iterates.T.shape)
        boundaries = np.cumsum([transform.output_count for transform in self.transforms])
        for transform, columns in zip(self.transforms, np.split(iterates.T, boundaries[:-1]), strict=True):
            transform.add_transposed_product(columns, raw_weights)
        return raw_weights
