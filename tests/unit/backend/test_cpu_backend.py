"""Each operation of the CPU back end, compared with a direct numpy implementation."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dgd_mpi.backend import SPLIT_CANDIDATE_COUNT, Backend, get_backend
from dgd_mpi.backend.cpu import CpuBackend
from dgd_mpi.backend.cpu_rows import MAX_SYMV_TARGET_COUNT, MIN_BLAS_FEATURE_COUNT
from dgd_mpi.features.kernels import KERNELS

from support.operator_checks import REFERENCE_PROFILES

THRESHOLD_MASK = 256
TREE_ROW_COUNT = 2500  # more than one cache block


@pytest.fixture
def backend():
    return CpuBackend()


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def sample_positive_definite(rng, size):
    rows = rng.normal(size=(2 * size + 2, size))
    return rows.T @ rows / len(rows)


def sample_factors(rng):
    """Return two factors whose product is negative and spans several tiles."""
    return rng.uniform(0.1, 1, (700, 4)), -rng.uniform(0.1, 1, (4, 200))


def stack_tiles(tiles):
    """Concatenate the tiles, checking that their slices cover the rows in order."""
    copies, next_row = [], 0
    for rows, tile in tiles:
        assert (rows.start, rows.stop) == (next_row, next_row + len(tile))
        copies.append(tile.copy())
        next_row = rows.stop
    assert len(copies) > 1
    return np.vstack(copies)


def sample_trees(rng, tree_count=3, depth=3, column_count=5):
    """Return random bins, and a mixture of threshold and bit-mask splits."""
    bins = rng.integers(256, size=(column_count, TREE_ROW_COUNT), dtype=np.uint8)
    shape = tree_count, depth
    fields = rng.integers(column_count, size=shape), rng.integers(256, size=shape), rng.choice([8, 256], shape)
    return bins, np.stack(fields, axis=2).astype(np.int32)


def compute_leaf_indices(bins, tree_splits):
    leaf_indices = np.zeros(bins.shape[1], int)
    for column, offset, mask in tree_splits:
        leaf_indices = 2 * leaf_indices + ((bins[column].astype(int) + offset) & mask != 0)
    return leaf_indices


def test_get_backend_returns_one_instance():
    assert isinstance(get_backend(), Backend)
    assert get_backend() is get_backend()


def test_small_operations_load_neither_scipy_nor_numba():
    script = """
import sys
import numpy as np
from dgd_mpi.backend import get_backend
backend = get_backend()
backend.invert_matrix(backend.factorize_small_cholesky(np.eye(3)))
backend.accumulate_gram_matrix(np.ones((5, 3)), np.zeros((3, 3), order="F"))
backend.bind_gram_product(np.ones((1, 3, 3)), 1)
assert not {"scipy", "numba"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float32, 1e-5)])
def test_kernel_tiles_match_formula(backend, rng, kernel, dtype, tolerance):
    left, right = sample_factors(rng)
    features = stack_tiles(backend.iter_kernel_tiles(kernel, left, right, dtype, 203))
    assert (features.shape, features.dtype) == ((700, 203), dtype)
    assert_allclose(features[:, :200], REFERENCE_PROFILES[kernel](left @ right), rtol=tolerance)


def test_fourier_tiles_match_formula(backend, rng):
    left, right = sample_factors(rng)
    features = stack_tiles(backend.iter_fourier_tiles(left, right, np.float64, 203))
    assert_allclose(features[:, :200], np.sqrt(2 / 200) * np.cos(left @ right), atol=1e-14)


def test_matern_derivative_tiles_match_finite_differences(backend, rng):
    left, right = sample_factors(rng)
    tiles = backend.iter_matern_derivative_tiles(left, right, np.float64)
    values, derivatives = np.hsplit(stack_tiles((rows, np.hstack(pair)) for rows, *pair in tiles), 2)
    matern, argument, step = REFERENCE_PROFILES["matern"], left @ right, 1e-6
    assert_allclose(values, matern(argument))
    assert_allclose(derivatives, (matern(argument + step) - matern(argument - step)) / step, rtol=1e-6)


def test_multiply_rows_matches_einsum(backend, rng):
    rows, coefficients = rng.normal(size=(7, 5)), rng.normal(size=(5, 2))
    assert_allclose(backend.multiply_rows(rows, coefficients), np.einsum("rf,fo->ro", rows, coefficients))


def test_cross_products_match_einsum(backend, rng):
    left_rows, right_rows = rng.normal(size=(7, 5)), rng.normal(size=(7, 2))
    assert_allclose(
        backend.compute_cross_products(left_rows, right_rows), np.einsum("ri,rj->ij", left_rows, right_rows)
    )


@pytest.mark.parametrize("feature_count", [5, MIN_BLAS_FEATURE_COUNT])
def test_accumulate_gram_matrix_adds_to_lower_triangle(backend, rng, feature_count):
    rows, gram_matrix = rng.normal(size=(40, feature_count)), np.ones((feature_count, feature_count), order="F")
    backend.accumulate_gram_matrix(rows, gram_matrix)
    assert_allclose(np.tril(gram_matrix), np.tril(1 + rows.T @ rows), atol=1e-12)


@pytest.mark.parametrize("row_count", [0, 9])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_whiten_rows_solves_in_place(backend, rng, row_count, dtype):
    factor, rows = np.linalg.cholesky(sample_positive_definite(rng, 6)), rng.normal(size=(row_count, 6)).astype(dtype)
    expected = rows @ np.linalg.inv(factor).T
    backend.whiten_rows(factor, rows)
    assert_allclose(rows, expected, atol=100 * np.finfo(dtype).eps)


def test_sum_row_gradients_matches_least_squares_gradient(backend, rng):
    features, targets, weights = rng.normal(size=(30, 4)), rng.normal(size=(30, 2)), rng.uniform(size=(30, 1))
    coefficients = rng.normal(size=(3, 2, 4))
    weighted_blocks = [(features[rows], targets[rows], weights[rows]) for rows in (slice(20), slice(20, 30))]
    gradients = backend.sum_row_gradients(coefficients, [[(features, targets, None)], weighted_blocks, []], np.subtract)
    assert_allclose(gradients[0], (features @ coefficients[0].T - targets).T @ features)
    assert_allclose(gradients[1], (weights * (features @ coefficients[1].T - targets)).T @ features)
    assert_array_equal(gradients[2], 0)


@pytest.mark.parametrize("feature_count", [5, MIN_BLAS_FEATURE_COUNT])
@pytest.mark.parametrize("target_count", [1, 3, MAX_SYMV_TARGET_COUNT + 1])
def test_gram_product_adds_scaled_product(backend, rng, feature_count, target_count):
    gram_matrices = np.array([sample_positive_definite(rng, feature_count) for _ in range(2)])
    vectors, out = rng.normal(size=(2, 2, target_count * feature_count))
    products = np.einsum("aij,atj->ati", gram_matrices, vectors.reshape(2, target_count, feature_count))
    expected = out - 0.5 * products.reshape(out.shape)
    backend.bind_gram_product(gram_matrices, target_count)(vectors, -0.5, out)
    assert_allclose(out, expected, atol=1e-12)


def test_symv_matches_matrix_product(backend, rng):
    matrix = sample_positive_definite(rng, MIN_BLAS_FEATURE_COUNT).T
    x, y = rng.normal(size=(2, MIN_BLAS_FEATURE_COUNT))
    expected = 2 * matrix @ x + y
    assert_allclose(backend.bind_symv(matrix)(2.0, matrix, x, 1.0, y, 0, 1, 0, 1, 1, 1), expected, atol=1e-12)


def test_bind_symv_returns_none_for_small_matrix(backend):
    assert backend.bind_symv(np.eye(MIN_BLAS_FEATURE_COUNT - 1)) is None


@pytest.mark.parametrize("order", ["C", "F"])
def test_factorize_cholesky_returns_fortran_factor_in_place(backend, rng, order):
    matrix = np.array(sample_positive_definite(rng, 7), order=order)
    expected = np.linalg.cholesky(matrix)
    factor = backend.factorize_cholesky(matrix)
    assert factor.flags.f_contiguous and np.shares_memory(factor, matrix)
    assert_allclose(factor, expected)


def test_factorize_small_cholesky_preserves_matrix(backend, rng):
    matrix = sample_positive_definite(rng, 7)
    factor = backend.factorize_small_cholesky(matrix)
    assert_allclose(np.tril(factor) @ factor.T, matrix)


@pytest.mark.parametrize("operation", ["factorize_cholesky", "factorize_small_cholesky"])
def test_cholesky_rejects_indefinite_matrix(backend, operation):
    with pytest.raises(np.linalg.LinAlgError, match="not positive definite"):
        getattr(backend, operation)(np.diag([1.0, -1.0]))


@pytest.mark.parametrize(("off_diagonal", "expected"), [(1.0, True), (5.0, False)])
def test_is_positive_definite_preserves_matrix(backend, off_diagonal, expected):
    entries = [[4.0, off_diagonal], [off_diagonal, 4.0]]
    matrix = np.array(entries)
    assert backend.is_positive_definite(matrix) is expected
    assert_array_equal(matrix, entries)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("column_count", [0, 3])
def test_solve_lower_triangular_inverts_product(backend, rng, transposed, column_count):
    factor, expected = np.linalg.cholesky(sample_positive_definite(rng, 6)), rng.normal(size=(6, column_count))
    right_hand_side = (factor.T if transposed else factor) @ expected
    assert_allclose(backend.solve_lower_triangular(factor, right_hand_side, transposed), expected)


def test_congruence_transform_matches_explicit_inverse(backend, rng):
    matrix, factor = sample_positive_definite(rng, 6), np.linalg.cholesky(sample_positive_definite(rng, 6))
    expected = np.linalg.inv(factor) @ matrix @ np.linalg.inv(factor).T
    assert_allclose(np.tril(backend.apply_congruence_transform(np.tril(matrix), factor)), np.tril(expected))


def test_solve_linear_system_inverts_product(backend, rng):
    matrix, expected = rng.normal(size=(5, 5)), rng.normal(size=(5, 2))
    assert_allclose(backend.solve_linear_system(matrix, matrix @ expected), expected)


def test_invert_matrix_gives_identity(backend, rng):
    matrix = rng.normal(size=(5, 5))
    assert_allclose(backend.invert_matrix(matrix) @ matrix, np.eye(5), atol=1e-12)


def test_eigendecomposition_reconstructs_matrix(backend, rng):
    matrix = sample_positive_definite(rng, 5)
    eigenvalues, eigenvectors = backend.compute_eigendecomposition(matrix)
    assert (np.diff(eigenvalues) > 0).all()
    assert_allclose(eigenvectors * eigenvalues @ eigenvectors.T, matrix)


def test_rank_one_update_adds_outer_product(backend, rng):
    matrix, vector = rng.normal(size=(5, 5)).T, rng.normal(size=5)
    expected = matrix - 2 * np.outer(vector, vector)
    assert_allclose(backend.apply_rank_one_update(matrix, -2.0, vector), expected)


def test_subtract_matrix_product_updates_in_place(backend, rng):
    matrix, left, right = rng.normal(size=(5, 5)).T, rng.normal(size=(5, 2)), rng.normal(size=(2, 5))
    expected = matrix - left @ right
    backend.subtract_matrix_product(matrix, left, right)
    assert_allclose(matrix, expected)


@pytest.mark.parametrize("feature_count", [1, 2, 12])
def test_ridge_path_matches_separate_solves(backend, rng, feature_count):
    covariance, norm_matrix = (sample_positive_definite(rng, feature_count) for _ in range(2))
    cross_covariance, penalties = rng.normal(size=(feature_count, 2)), np.array([1e-8, 1e-3, 10.0])
    expected = [np.linalg.solve(covariance + penalty * norm_matrix, cross_covariance) for penalty in penalties]
    solutions = backend.solve_ridge_path(covariance, norm_matrix, cross_covariance, penalties, 1e-5)
    assert_allclose(solutions, np.stack(expected, axis=1))


def test_pack_lower_triangle_round_trips(backend, rng):
    matrix = rng.normal(size=(6, 6))
    packed_values = backend.pack_lower_triangle(matrix)
    assert_array_equal(packed_values, matrix.T[np.triu_indices(6)])
    assert_array_equal(backend.unpack_lower_triangle(packed_values), np.tril(matrix))


@pytest.mark.parametrize("size", [3, 150])
def test_mirror_lower_triangle_symmetrizes_in_place(backend, rng, size):
    matrix = rng.normal(size=(size, size))
    expected = np.tril(matrix) + np.tril(matrix, -1).T
    assert backend.mirror_lower_triangle(matrix) is matrix
    assert_array_equal(matrix, expected)


def test_load_tree_passes_imports_compiled_loops(backend):
    backend.initialize_compiler()
    backend.load_tree_passes()
    assert {"dgd_mpi.backend.tree_inference", "dgd_mpi.backend.tree_training"} <= set(sys.modules)


def test_fill_bin_indices_matches_searchsorted(backend, rng):
    edge_counts = np.array([0, 1, 100, 255])
    edges = np.where(np.arange(255) < edge_counts[:, None], np.sort(rng.normal(size=(4, 255))), np.inf)
    values, bins = rng.normal(size=(300, 4)), np.empty((4, 300), np.uint8)
    values[0, 1:] = edges[1:, 0]  # a value that equals an edge belongs to the lower bin
    backend.fill_bin_indices(values, edges, edge_counts, bins)
    assert_array_equal(bins, list(map(np.searchsorted, edges, values.T)))


def test_accumulate_tree_scores_adds_scaled_leaf_values(backend, rng):
    bins, splits = sample_trees(rng)
    leaf_values, leaf_scales = rng.integers(-127, 128, (3, 2, 8), np.int8), rng.uniform(size=(3, 2))
    scores = np.ones((2, TREE_ROW_COUNT))
    backend.accumulate_tree_scores(bins, splits, leaf_values, leaf_scales, scores)
    scaled_values = leaf_values * leaf_scales[:, :, None]
    expected = 1 + sum(scaled_values[tree][:, compute_leaf_indices(bins, splits[tree])] for tree in range(3))
    assert_allclose(scores, expected, atol=1e-12)


def test_select_splits_orders_columns_by_effect_size(backend, rng):
    row_major_bins = rng.integers(256, size=(800, SPLIT_CANDIDATE_COUNT), dtype=np.uint8)
    gradients = 3 * (row_major_bins[:, 7] >= 100) + (row_major_bins[:, 20] >= 100)
    level_candidates = np.broadcast_arrays(np.arange(SPLIT_CANDIDATE_COUNT), THRESHOLD_MASK - 100, THRESHOLD_MASK)
    candidates, splits = np.array([[level_candidates] * 2], np.int32), np.empty((1, 2, 3), np.int32)
    backend.select_splits(row_major_bins, np.float32([gradients]), np.arange(800)[None], candidates, splits)
    assert_array_equal(splits[0], [[7, 156, THRESHOLD_MASK], [20, 156, THRESHOLD_MASK]])


@pytest.mark.parametrize("rows_per_subject", [1, 7])
def test_count_leaf_subjects_matches_distinct_ids(backend, rng, rows_per_subject):
    bins, splits = sample_trees(rng)
    subject_ids = np.arange(TREE_ROW_COUNT, dtype=np.int32) // rows_per_subject
    subject_shares, subject_counts = np.full(TREE_ROW_COUNT, 0.5, np.float32), np.zeros((3, 8))
    passed_ids = subject_ids if rows_per_subject > 1 else subject_ids[:0]
    backend.count_leaf_subjects(bins, splits, passed_ids, subject_shares, subject_counts)
    for tree, leaf in np.ndindex(3, 8):
        rows = np.flatnonzero(compute_leaf_indices(bins, splits[tree]) == leaf)
        assert subject_counts[tree, leaf] == 0.5 * len(set(subject_ids[rows]))


@pytest.mark.parametrize(
    ("subject_counts", "expected_groups"),
    [
        pytest.param([10, 10, 10, 10], [0, 1, 2, 3], id="all-splits-allowed"),
        pytest.param([9, 20, 10, 10], [0, 0, 1, 2], id="small-leaf-merged"),
        pytest.param([20, 20, 4, 4], [0, 1, 0, 1], id="second-level-splits-unsplit-root"),
        pytest.param([4, 4, 4, 4], [0, 0, 0, 0], id="no-split-allowed"),
    ],
)
def test_leaf_groups_meet_min_subject_count(backend, subject_counts, expected_groups):
    is_split_allowed = np.zeros((1, 4), bool)
    group_indices, group_counts = np.empty((1, 4), np.uint16), np.empty(1, np.int64)
    backend.mark_allowed_splits(np.array([subject_counts], float), 10, is_split_allowed)
    backend.fill_group_indices(is_split_allowed, group_indices, group_counts)
    assert_array_equal(group_indices[0], expected_groups)
    assert group_counts[0] == len(set(expected_groups))


@pytest.mark.parametrize("is_clipped", [False, True])
def test_accumulate_group_sums_matches_bounded_subject_sums(backend, rng, is_clipped):
    bins, splits = sample_trees(rng, tree_count=2, depth=2)
    group_indices, group_offsets = np.uint16([[0, 0, 1, 2], [0, 1, 0, 1]]), np.array([0, 3])
    subject_ids = np.sort(rng.integers(300, size=TREE_ROW_COUNT)).astype(np.int32)
    subject_shares = np.float32(1 / (1 + subject_ids % 2))
    derivatives = np.float32(rng.random((2, TREE_ROW_COUNT, 2)) - [0.5, 0])
    bounds = np.array([[0.4, 2], [0.2, 3]]) if is_clipped else np.full((2, 2), 1e9)
    group_sums, subject_sums = np.zeros((2, 5, 2)), np.zeros((300, 5, 2, 2))
    passed_ids = subject_ids if is_clipped else subject_ids[:0]
    backend.accumulate_group_sums(
        bins, splits, group_indices, group_offsets, passed_ids, subject_shares, derivatives, bounds, group_sums
    )
    for tree in range(2):
        groups = group_offsets[tree] + group_indices[tree, compute_leaf_indices(bins, splits[tree])]
        np.add.at(subject_sums, (subject_ids, groups), derivatives.swapaxes(0, 1))
    subject_bounds = bounds / (1 + np.arange(300) % 2)[:, None, None, None]
    scaled_sums = subject_sums / np.maximum(subject_sums[..., 1:] / subject_bounds[..., 1:], 1)
    expected = np.clip(scaled_sums, -subject_bounds, subject_bounds).sum(axis=0).swapaxes(0, 1)
    assert_allclose(group_sums, expected)
