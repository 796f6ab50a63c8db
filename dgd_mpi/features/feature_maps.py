"""Feature maps, from rows of inputs to rows of features. They depend on neither the solvers nor the network."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np
from numpy.typing import DTypeLike

from dgd_mpi.backend import get_backend
from dgd_mpi.backend.operators import FactoredFeatures
from dgd_mpi.utils.arrays import Array, RowMatrix, iter_block_slices
from dgd_mpi.utils.serialization import from_stored_dict, stored_as, to_stored_dict

BLOCK_ROW_COUNT = 2048  # rows of a `RowMatrix` that are made dense at once
MAX_UNFUSED_FEATURE_COUNT = 2048  # with more kernel features, the compiled pass repays the time to load it


@dataclass(frozen=True, eq=False)
class FeatureMap(ABC):
    """A function from inputs of shape `(row_count, column_count)` to features of shape `(row_count, feature_count)`.

    Attributes:
        kind: The name that identifies the subclass in a stored model.
    """

    kind: ClassVar[str]

    @property
    @abstractmethod
    def feature_count(self) -> int:
        """The number of features of each row."""

    @abstractmethod
    def iter_feature_blocks(self, inputs: Array, dtype: DTypeLike) -> Iterator[tuple[slice, Array]]:
        """Yield slices of consecutive rows of `inputs` with their features, computed in the precision `dtype`.

        A block is valid only until the next one is requested.
        """

    @property
    def kernel_feature_count(self) -> int:
        """The number of features, without the linear ones."""
        return 0

    @abstractmethod
    def _factorize_block(self, inputs: Array) -> FactoredFeatures:
        """Return the features of the dense `inputs`, in factors."""

    def factorize_features(self, inputs: RowMatrix) -> FactoredFeatures:
        """Return the features of `inputs` in factors, whose size is linear in the rows plus the features."""
        slices = list(iter_block_slices(len(inputs), BLOCK_ROW_COUNT)) or [slice(0)]
        blocks = [self._factorize_block(inputs[rows]) for rows in slices]
        return replace(
            blocks[0],
            left_factor=np.vstack([block.left_factor for block in blocks]),
            dense_features=np.vstack([block.dense_features for block in blocks]),
        )

    @property
    def has_trend(self) -> bool:
        """Whether linear features follow the features of a kernel."""
        return False

    @abstractmethod
    def compute_linear_features(self, inputs: Array) -> Array:
        """Compute the last features of `inputs`, which are multiples of input columns and therefore unbounded."""

    def compute_norm_matrix(self) -> Array:
        """Compute the matrix R such that a'Ra is the squared RKHS norm of the function with the coefficients a."""
        return np.eye(self.feature_count)

    def compute_norm_block(self, indices: Array) -> Array:
        """Compute the rows and columns of R for the kernel features at `indices`."""
        return np.eye(len(indices))

    def __call__(self, inputs: Array, dtype: DTypeLike = np.float64) -> Array:
        """Compute all features of `inputs`, in the precision `dtype`."""
        features = np.empty((len(inputs), self.feature_count), dtype)
        for rows, block_features in self.iter_feature_blocks(inputs, dtype):
            features[rows] = block_features
        return features

    def apply_coefficients(self, inputs: RowMatrix, coefficients: Array) -> Array:
        """Compute `features @ coefficients` without storing the features.

        Args:
            inputs: Shape `(row_count, column_count)`.
            coefficients: Shape `(feature_count, output_count)`. Its dtype is the precision of the computation.

        Returns:
            The float64 scores, with shape `(row_count, output_count)`.
        """
        backend = get_backend()
        if self.kernel_feature_count > (0 if backend.is_accelerated else MAX_UNFUSED_FEATURE_COUNT):
            features = self.factorize_features(inputs)
            return backend.bind_feature_operator(features, coefficients.dtype.name).multiply(coefficients)
        scores = np.empty((len(inputs), coefficients.shape[1]))
        for block in iter_block_slices(len(inputs), BLOCK_ROW_COUNT):
            for rows, tile in self.iter_feature_blocks(inputs[block], coefficients.dtype):
                scores[block][rows] = backend.multiply_rows(tile, coefficients)
        return scores

    def to_arrays(self) -> dict[str, Array]:
        """Return `kind` and the fields as arrays, by stored key."""
        return {"kind": np.array(self.kind)} | {key: np.asarray(value) for key, value in to_stored_dict(self).items()}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> Self:
        """Restore a map of this class from the result of `to_arrays`. `load_feature_map` also selects the class."""
        values = {key: array if array.ndim else array.item() for key, array in arrays.items() if key != "kind"}
        return from_stored_dict(cls, values)


@dataclass(frozen=True, eq=False)
class LinearMap(FeatureMap):
    """The map of a linear model, whose features are the input columns."""

    kind = "linear"
    column_count: int = field(metadata=stored_as("columns"))  # the number of input columns
    # A scalar or (column_count,): a value of larger magnitude is probably a data error, and counts as 0.
    clip_bound: Array | float = field(default=np.inf, metadata=stored_as("reach"))

    @property
    def feature_count(self) -> int:
        return self.column_count

    def iter_feature_blocks(self, inputs: Array, dtype: DTypeLike) -> Iterator[tuple[slice, Array]]:
        yield slice(0, len(inputs)), inputs if np.isinf(self.clip_bound).all() else self.compute_linear_features(inputs)

    def compute_linear_features(self, inputs: Array) -> Array:
        return np.where(np.abs(inputs) <= self.clip_bound, inputs, 0)

    def _factorize_block(self, inputs: Array) -> FactoredFeatures:
        # There are no kernel features, so any profile serves.
        empty_factors = np.empty((len(inputs), 0)), np.empty((0, 0))
        return FactoredFeatures("gaussian", *empty_factors, self.compute_linear_features(inputs))
