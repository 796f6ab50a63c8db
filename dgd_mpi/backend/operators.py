"""The interfaces of matrices that a back end keeps on its device between products."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace

from dgd_mpi.utils.arrays import Array

# Maps a slice of the rows and their scores, (tile_row_count, output_count), to derivatives of the same shape.
RowDerivative = Callable[[slice, Array], Array]


@dataclass(frozen=True, eq=False)
class FactoredFeatures:
    """The feature matrix F = [`scale * profile(left_factor @ right_factor)`, `dense_features`], in its factors.

    Attributes:
        profile: "cosine", or a kernel of `RowPasses.iter_kernel_tiles`.
        left_factor: Shape `(row_count, inner_size)`.
        right_factor: Shape `(inner_size, kernel_feature_count)`.
        dense_features: The last columns of F, with shape `(row_count, dense_feature_count)`.
        scale: The multiplier of the other columns.
    """

    profile: str
    left_factor: Array
    right_factor: Array
    dense_features: Array
    scale: float = 1.0

    @property
    def row_count(self) -> int:
        return len(self.left_factor)

    @property
    def kernel_feature_count(self) -> int:
        return self.right_factor.shape[1]

    @property
    def feature_count(self) -> int:
        return self.kernel_feature_count + self.dense_features.shape[1]

    def select_rows(self, rows: Array | slice) -> "FactoredFeatures":
        """Return the features of `rows`."""
        return replace(self, left_factor=self.left_factor[rows], dense_features=self.dense_features[rows])

    def select_kernel_features(self, indices: Array) -> "FactoredFeatures":
        """Return the kernel features at `indices`, followed by all dense features."""
        return replace(self, right_factor=self.right_factor[:, indices])


class FeatureOperator(ABC):
    """Products with the matrix F of `FactoredFeatures`, each in one pass over the rows. Results are float64."""

    @abstractmethod
    def multiply(self, coefficients: Array) -> Array:
        """Return the scores `F @ coefficients`, for `coefficients` of shape `(feature_count, output_count)`."""

    @abstractmethod
    def sum_gradients(self, coefficients: Array, compute_derivatives: RowDerivative) -> Array:
        """Return F' times the result of `compute_derivatives` for those scores, with the shape of `coefficients`.

        This product must be in float64 arithmetic. Whitening would magnify its rounding errors in the directions
        without curvature, along which conjugate gradients then diverge.
        """

    @abstractmethod
    def compute_gram_matrix(self, weights: Array | None = None) -> Array:
        """Return F'WF for the row `weights` W, of shape `(row_count,)`. Only its lower triangle is valid."""


class BlockOperator(ABC):
    """Products with a stack of matrices of shape `(block_count, row_count, column_count)`.

    The arithmetic is in float64 even if the matrices are not, for the reason given in `sum_gradients`.
    """

    @abstractmethod
    def multiply(self, vectors: Array) -> Array:
        """Multiply each matrix by its `vectors`, which have shape `(block_count, column_count, vector_count)`."""

    @abstractmethod
    def multiply_transposed(self, vectors: Array) -> Array:
        """Multiply each transposed matrix by its `vectors`, of shape `(block_count, row_count, vector_count)`."""
