"""The compiled loops that bin rows and evaluate oblivious trees. `base.TreePasses` documents their arguments."""

import numpy as np

from dgd_mpi.backend.compilation import compile_with_numba
from dgd_mpi.utils.arrays import Array

CACHE_BLOCK_ROWS = 2048  # the leaf indices of this many rows stay in the L1 cache


@compile_with_numba("void(f8[:, ::1], f8[:, ::1], i8[::1], u1[:, :])")
def fill_bin_indices(values: Array, edges: Array, edge_counts: Array, bins: Array) -> None:
    """Find the bins by a branch-free binary search, in which all rows take each step together."""
    bin_indices = np.empty(len(values), np.uint64)
    for column in range(len(edge_counts)):
        step = 1
        while 2 * step <= edge_counts[column]:
            step *= 2
        column_edges = edges[column]
        for row in range(len(values)):
            bin_indices[row] = 0
        while step:
            for row in range(len(values)):
                is_above_edge = column_edges[bin_indices[row] + np.uint64(step - 1)] < values[row, column]
                bin_indices[row] += np.uint64(step * is_above_edge)
            step //= 2
        for row in range(len(values)):
            bins[column, row] = bin_indices[row]


@compile_with_numba("void(u1[:, ::1], i4[:, ::1], i8, u2[::1])")
def fill_leaf_indices(bins: Array, splits: Array, start_row: int, leaf_indices: Array) -> None:
    """Find the leaf of each row of a block in one tree.

    Args:
        bins: Shape `(column_count, row_count)`.
        splits: Shape `(depth, 3)`. The first split gives the most significant bit of the leaf index.
        start_row: The index of the block's first row.
        leaf_indices: The output, with one entry for each row of the block.
    """
    for row in range(len(leaf_indices)):
        leaf_indices[row] = 0
    for level in range(len(splits)):
        column_bins = bins[splits[level, 0], start_row:]
        offset, mask = np.uint16(splits[level, 1]), np.uint16(splits[level, 2])
        for row in range(len(leaf_indices)):
            is_right = np.uint16(np.uint16(column_bins[row] + offset) & mask) != 0
            leaf_indices[row] = np.uint16(leaf_indices[row] + leaf_indices[row]) + np.uint16(is_right)


@compile_with_numba("void(u1[:, ::1], i4[:, :, ::1], i1[:, :, ::1], f8[:, ::1], f8[:, ::1])")
def accumulate_tree_scores(bins: Array, splits: Array, leaf_values: Array, leaf_scales: Array, scores: Array) -> None:
    """Add the leaf values of every tree to the scores, one block of rows at a time."""
    buffer = np.empty(CACHE_BLOCK_ROWS, np.uint16)
    for start_row in range(0, bins.shape[1], CACHE_BLOCK_ROWS):
        leaf_indices = buffer[: min(CACHE_BLOCK_ROWS, bins.shape[1] - start_row)]
        for tree in range(len(splits)):
            fill_leaf_indices(bins, splits[tree], start_row, leaf_indices)
            for output in range(len(scores)):
                block_scores = scores[output, start_row:]
                values, scale = leaf_values[tree, output], leaf_scales[tree, output]
                for row in range(len(leaf_indices)):
                    block_scores[row] += scale * values[leaf_indices[row]]
