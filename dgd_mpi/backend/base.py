"""The interface of a compute back end. Arguments and results are numpy arrays in host memory."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

from numpy.typing import DTypeLike

from dgd_mpi.backend.operators import BlockOperator, FactoredFeatures, FeatureOperator
from dgd_mpi.utils.arrays import Array

SPLIT_CANDIDATE_COUNT = 32  # candidate splits per tree level; they are evaluated together in SIMD lanes

# Features (row_count, feature_count), targets (row_count, target_count), and row weights (row_count, 1) or None.
RowBlock = tuple[Array, Array, Array | None]
# Maps scores and targets, both (row_count, target_count), to the derivative of the loss with respect to the scores.
LossDerivative = Callable[[Array, Array], Array]


class GramProduct(Protocol):
    """Multiplication by a fixed Gram matrix for each local agent."""

    def __call__(self, vectors: Array, scale: float, out: Array, /) -> None:
        """Add `scale` times each agent's Gram matrix times each of its vectors to `out`.

        `vectors` and `out` have shape `(agent_count, target_count * feature_count)`, and `out` is in C order.
        """


class Symv(Protocol):
    """A symmetric matrix-vector product with the arguments of BLAS `symv`."""

    def __call__(
        self,
        alpha: float,
        matrix: Array,
        x: Array,
        beta: float,
        y: Array,
        x_offset: int,
        x_stride: int,
        y_offset: int,
        y_stride: int,
        is_lower: int,
        overwrite_y: int,
        /,
    ) -> Array:
        """Return `alpha * matrix @ x + beta * y`, reading one triangle of the Fortran-ordered `matrix`."""


class RowPasses(ABC):
    """The operations of kernel models whose cost grows with the number of rows, and the products that replace them.

    A tile holds the features of a block of consecutive rows. The tile iterators reuse one buffer, so a tile is valid
    only until the next one is requested.

    Attributes:
        is_accelerated: Whether the operators run on a GPU, so that they are faster than any other pass over the rows.
    """

    is_accelerated = False

    @abstractmethod
    def bind_feature_operator(
        self, features: FactoredFeatures, precision: str, stores_tiles: bool = False
    ) -> FeatureOperator:
        """Return the products with the matrix of `features`.

        Args:
            features: The factors, which are copied to the device.
            precision: "float32" or "float64", in which the features are computed.
            stores_tiles: Whether the operator may keep the features, instead of rebuilding them in every pass.
        """

    @abstractmethod
    def bind_block_operator(self, matrices: Array) -> BlockOperator:
        """Return the products with `matrices`, which have shape `(block_count, row_count, column_count)`."""

    @abstractmethod
    def iter_kernel_tiles(
        self, kernel: str, left_factor: Array, right_factor: Array, dtype: DTypeLike, tile_width: int
    ) -> Iterator[tuple[slice, Array]]:
        """Evaluate a kernel between rows and landmarks, one tile at a time.

        The kernel is a function of s = `left_factor @ right_factor`. With r = sqrt(-s), "gaussian" is exp(s),
        "laplace" is exp(-r), "matern" is (1 + r) exp(-r), and "polynomial" is s^3.

        Args:
            kernel: One of the four names above.
            left_factor: Shape `(row_count, inner_size)`.
            right_factor: Shape `(inner_size, landmark_count)`.
            dtype: The precision of the computation.
            tile_width: At least `landmark_count`. The caller may fill the additional columns.

        Yields:
            A slice of the rows and their tile, with shape `(tile_row_count, tile_width)`.
        """

    @abstractmethod
    def iter_fourier_tiles(
        self, left_factor: Array, right_factor: Array, dtype: DTypeLike, tile_width: int
    ) -> Iterator[tuple[slice, Array]]:
        """Evaluate sqrt(2 / D) cos(`left_factor @ right_factor`), where `right_factor` has D columns.

        The arguments and the tiles are those of `iter_kernel_tiles`.
        """

    @abstractmethod
    def iter_matern_derivative_tiles(
        self, left_factor: Array, right_factor: Array, dtype: DTypeLike
    ) -> Iterator[tuple[slice, Array, Array]]:
        """Evaluate the Matern kernel k(s) of `iter_kernel_tiles` together with its derivative.

        Yields:
            A slice of the rows, k, and 2 dk/ds. Both tiles have shape `(tile_row_count, landmark_count)`.
        """

    @abstractmethod
    def multiply_rows(self, rows: Array, coefficients: Array) -> Array:
        """Return `rows @ coefficients`, for shapes `(row_count, feature_count)` and `(feature_count, output_count)`."""

    @abstractmethod
    def compute_cross_products(self, left_rows: Array, right_rows: Array) -> Array:
        """Return `left_rows.T @ right_rows`. Both have shape `(row_count, any)`."""

    @abstractmethod
    def accumulate_gram_matrix(self, rows: Array, gram_matrix: Array) -> None:
        """Add `rows.T @ rows` to the lower triangle of `gram_matrix`. The upper triangle becomes undefined.

        Args:
            rows: Shape `(row_count, feature_count)`, in C order.
            gram_matrix: Shape `(feature_count, feature_count)`, in Fortran order and with the dtype of `rows`.
        """

    @abstractmethod
    def whiten_rows(self, factor: Array, rows: Array) -> None:
        """Replace each row x of `rows` with L^-1 x.

        Args:
            factor: The lower triangular L, with shape `(feature_count, feature_count)`.
            rows: Shape `(row_count, feature_count)`, in C order. Its dtype is the precision of the computation.
        """

    @abstractmethod
    def sum_row_gradients(
        self, coefficients: Array, row_blocks: Sequence[Sequence[RowBlock]], loss_derivative: LossDerivative
    ) -> Array:
        """Compute the gradient of each agent's summed loss in one pass over its stored features.

        Args:
            coefficients: Shape `(agent_count, target_count, feature_count)`, with the dtype of the features.
            row_blocks: The blocks of rows of each agent.
            loss_derivative: Called once for each block.

        Returns:
            A new float64 array with the shape of `coefficients`.
        """

    @abstractmethod
    def bind_gram_product(self, gram_matrices: Array, target_count: int) -> GramProduct:
        """Return the operation that multiplies `target_count` vectors per agent by that agent's Gram matrix.

        `gram_matrices` has shape `(agent_count, feature_count, feature_count)`, is in C order, and is not copied.
        """

    @abstractmethod
    def bind_symv(self, matrix: Array) -> Symv | None:
        """Return a native product routine for the symmetric `matrix`, or None if `bind_gram_product` is preferable.

        With one agent and one target, calling the routine directly saves the Python frames of a `GramProduct`.
        """


class TreePasses(ABC):
    """The passes over rows and leaves that train and evaluate oblivious trees.

    `bins` is uint8 with shape `(column_count, row_count)`, so a split reads consecutive bytes. A split is the int32
    triple (column, offset, mask), and a row takes its right branch if `(bin + offset) & mask` is nonzero. The mask 256
    gives a threshold split, and a smaller one gives a bit-mask split. `splits` has shape `(tree_count, depth, 3)`.
    A tree has `leaf_count = 2**depth` leaves, and its first split gives the most significant bit of the leaf index.

    Arrays are writeable, C-contiguous and float64 unless stated otherwise. Results are written to the last arguments.
    """

    @abstractmethod
    def initialize_compiler(self) -> None:
        """Start the compiler of the tree passes. This is most of their loading time, and it writes no files."""

    @abstractmethod
    def load_tree_passes(self) -> None:
        """Load the tree passes from the cache on disk, or compile and cache them. Otherwise their first use does."""

    @abstractmethod
    def fill_bin_indices(self, values: Array, edges: Array, edge_counts: Array, bins: Array) -> None:
        """Set the bin of each value to the number of its column's edges that are less than it.

        Args:
            values: Shape `(row_count, column_count)`.
            edges: Ascending bin edges, one row per column, padded with infinity to at least 255 entries.
            edge_counts: The int64 number of finite edges of each column.
            bins: The output. It need not be contiguous.
        """

    @abstractmethod
    def accumulate_tree_scores(
        self, bins: Array, splits: Array, leaf_values: Array, leaf_scales: Array, scores: Array
    ) -> None:
        """Add the predictions of the trees to `scores`.

        Args:
            bins: The binned rows.
            splits: The splits of the trees.
            leaf_values: Quantised int8 values, with shape `(tree_count, output_count, leaf_count)`.
            leaf_scales: Multipliers of `leaf_values`, with shape `(tree_count, output_count)`.
            scores: Shape `(output_count, row_count)`.
        """

    @abstractmethod
    def select_splits(
        self, row_major_bins: Array, gradients: Array, row_indices: Array, candidates: Array, splits: Array
    ) -> None:
        """Grow each tree greedily: at each level, select the candidate that most reduces the gradients' variance.

        Args:
            row_major_bins: The transpose of `bins`, with shape `(row_count, column_count)`.
            gradients: float32 gradients of the sampled rows, with shape `(tree_count, sample_size)`.
            row_indices: int64 indices of the sampled rows, with the same shape.
            candidates: int32 splits with shape `(tree_count, depth, 3, SPLIT_CANDIDATE_COUNT)`. A candidate has the
                same column at every level.
            splits: The output.
        """

    @abstractmethod
    def count_leaf_subjects(
        self, bins: Array, splits: Array, subject_ids: Array, subject_shares: Array, subject_counts: Array
    ) -> None:
        """Add up the subjects in each leaf.

        Args:
            bins: The binned rows.
            splits: The splits of the trees.
            subject_ids: The int32 subject of each row; a subject's rows are consecutive. Empty if no subject has two.
            subject_shares: The float32 amount that each row's subject adds, once, to the count of a leaf.
            subject_counts: The output, with shape `(tree_count, leaf_count)`.
        """

    @abstractmethod
    def mark_allowed_splits(self, subject_counts: Array, min_subject_count: float, is_split_allowed: Array) -> None:
        """Merge leaves into groups by allowing a split only where it leaves enough subjects on both sides.

        A group that one level does not split may still be split by a later level.

        Args:
            subject_counts: Shape `(tree_count, leaf_count)`.
            min_subject_count: The minimum on each side of a split.
            is_split_allowed: The boolean output, with the shape of `subject_counts`. Entry `[tree, 2**level + group]`
                says whether that level splits that group.
        """

    @abstractmethod
    def fill_group_indices(self, is_split_allowed: Array, group_indices: Array, group_counts: Array) -> None:
        """Number the groups of leaves that `mark_allowed_splits` formed.

        Args:
            is_split_allowed: Shape `(tree_count, leaf_count)`.
            group_indices: An output with the same shape: the uint16 group of each leaf.
            group_counts: An output: the int64 number of groups of each tree.
        """

    @abstractmethod
    def accumulate_group_sums(
        self,
        bins: Array,
        splits: Array,
        group_indices: Array,
        group_offsets: Array,
        subject_ids: Array,
        subject_shares: Array,
        derivatives: Array,
        clip_bounds: Array,
        group_sums: Array,
    ) -> None:
        """Add up the loss derivatives in each group of leaves, and bound each subject's part of a sum.

        If a subject's Hessian sum in a group exceeds its bound, both of its sums are scaled down by that ratio. Its
        gradient sum is then clipped.

        Args:
            bins: The binned rows.
            splits: The splits of the trees.
            group_indices: The result of `fill_group_indices`.
            group_offsets: The int64 index in `group_sums` of the first group of each tree.
            subject_ids: As for `count_leaf_subjects`. If it is empty, no bound is applied.
            subject_shares: The float32 fraction of `clip_bounds` that applies to each row's subject.
            derivatives: float32 gradients and Hessians, with shape `(output_count, row_count, 2)`.
            clip_bounds: The bounds on the gradient sum and the Hessian sum, with shape `(output_count, 2)`.
            group_sums: The output, with shape `(output_count, total_group_count, 2)`.
        """


class LinearAlgebra(ABC):
    """Dense linear algebra on square matrices of shape `(size, size)`, in the precision of the arguments."""

    @abstractmethod
    def factorize_cholesky(self, matrix: Array) -> Array:
        """Return the lower Cholesky factor of the symmetric `matrix`, in Fortran order. It may overwrite `matrix`.

        Raises:
            numpy.linalg.LinAlgError: `matrix` is not positive definite.
        """

    @abstractmethod
    def factorize_small_cholesky(self, matrix: Array) -> Array:
        """Return the lower Cholesky factor of `matrix` as a new array in C order, without loading further libraries.

        Raises:
            numpy.linalg.LinAlgError: `matrix` is not positive definite.
        """

    @abstractmethod
    def invert_cholesky_factor(self, matrix: Array, row_count: int) -> Array:
        """Return the last `row_count` rows of L^-1, where L L' is the symmetric `matrix`. It may overwrite `matrix`.

        Raises:
            numpy.linalg.LinAlgError: `matrix` is not positive definite.
        """

    @abstractmethod
    def is_positive_definite(self, matrix: Array) -> bool:
        """Return whether the Cholesky factorisation of the symmetric `matrix` succeeds. `matrix` is not modified."""

    @abstractmethod
    def solve_lower_triangular(self, factor: Array, right_hand_side: Array, transposed: bool = False) -> Array:
        """Return L^-1 B, or L^-T B if `transposed`, for the lower triangular `factor` L and `right_hand_side` B."""

    @abstractmethod
    def apply_congruence_transform(self, matrix: Array, factor: Array) -> Array:
        """Return L^-1 A L^-T for the symmetric `matrix` A and the lower triangular `factor` L.

        Only the lower triangles of A and of the result are meaningful. It may overwrite `matrix`.
        """

    @abstractmethod
    def solve_linear_system(self, matrix: Array, right_hand_side: Array) -> Array:
        """Return x such that `matrix @ x` equals `right_hand_side`, like `numpy.linalg.solve`."""

    @abstractmethod
    def invert_matrix(self, matrix: Array) -> Array:
        """Return the inverse of `matrix`, like `numpy.linalg.inv`."""

    @abstractmethod
    def compute_eigendecomposition(self, matrix: Array) -> tuple[Array, Array]:
        """Return the ascending eigenvalues and the eigenvector columns of the symmetric `matrix`, like `eigh`."""

    @abstractmethod
    def apply_rank_one_update(self, matrix: Array, scale: float, vector: Array) -> Array:
        """Return `matrix + scale * outer(vector, vector)`, in Fortran order. It may overwrite `matrix`."""

    @abstractmethod
    def subtract_matrix_product(self, matrix: Array, left: Array, right: Array) -> None:
        """Subtract `left @ right` from the Fortran-ordered `matrix` in place, without a temporary of its size."""

    @abstractmethod
    def solve_ridge_path(
        self, covariance: Array, norm_matrix: Array, cross_covariance: Array, penalties: Array, reference_penalty: float
    ) -> Array:
        """Solve (C + penalty R) x = B for each of several penalties, with one factorisation.

        Args:
            covariance: C, symmetric, with shape `(feature_count, feature_count)`.
            norm_matrix: R, symmetric positive definite, with the same shape.
            cross_covariance: B, with shape `(feature_count, target_count)`.
            penalties: Shape `(penalty_count,)`.
            reference_penalty: The positive penalty at which the matrix is factorised.

        Returns:
            The solutions, with shape `(feature_count, penalty_count, target_count)`.
        """

    @abstractmethod
    def pack_lower_triangle(self, matrix: Array) -> Array:
        """Return the lower triangle of `matrix`, column by column, with shape `(size * (size + 1) // 2,)`."""

    @abstractmethod
    def unpack_lower_triangle(self, packed_values: Array) -> Array:
        """Return the lower triangular matrix, in Fortran order, that `pack_lower_triangle` turns to `packed_values`."""

    @abstractmethod
    def mirror_lower_triangle(self, matrix: Array) -> Array:
        """Copy the lower triangle of `matrix` onto its upper triangle in place, and return `matrix`."""


class Backend(RowPasses, TreePasses, LinearAlgebra):
    """Every operation that a compute device implements for the models."""
