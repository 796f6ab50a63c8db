"""The compiled loops that train oblivious trees. `base.TreePasses` documents their arguments."""

import numpy as np

from dgd_mpi.backend.base import SPLIT_CANDIDATE_COUNT
from dgd_mpi.backend.compilation import compile_with_numba
from dgd_mpi.backend.tree_inference import CACHE_BLOCK_ROWS, fill_leaf_indices
from dgd_mpi.utils.arrays import Array


@compile_with_numba("void(u1[:, ::1], f4[::1], i8[::1], i4[:, :, ::1], i4[:, ::1])", fastmath=True)
def _select_tree_splits(
    row_major_bins: Array, gradients: Array, row_indices: Array, candidates: Array, splits: Array
) -> None:
    """Select the splits of one tree. Only the leaves that hold a sampled row are numbered."""
    sample_size, one = len(row_indices), np.float32(1)
    bins = np.empty((sample_size, SPLIT_CANDIDATE_COUNT), np.uint8)
    for row in range(sample_size):
        for candidate in range(SPLIT_CANDIDATE_COUNT):
            bins[row, candidate] = row_major_bins[np.uint64(row_indices[row]), np.uint32(candidates[0, 0, candidate])]
    leaf_indices, leaf_count = np.zeros(sample_size, np.uint32), min(sample_size, 1)
    # For each leaf: the gradient sum in the right child of every candidate, followed by those children's row counts.
    right_sums = np.empty((sample_size, 2 * SPLIT_CANDIDATE_COUNT), np.float32)
    leaf_sums = np.empty((sample_size, 2), np.float32)  # the gradient sum and the row count of each leaf
    child_leaf_indices, gains = np.empty(2 * sample_size, np.int32), np.empty(SPLIT_CANDIDATE_COUNT, np.float32)
    for level in range(len(splits)):
        offsets, masks = candidates[level, 1].copy(), candidates[level, 2].copy()
        right_sums[:leaf_count], leaf_sums[:leaf_count], gains[:] = 0, 0, 0
        for row in range(sample_size):
            leaf, gradient = leaf_indices[row], gradients[row]
            leaf_sums[leaf, 0] += gradient
            leaf_sums[leaf, 1] += one
            for candidate in range(SPLIT_CANDIDATE_COUNT):
                bit = np.float32(np.int32(np.int32(bins[row, candidate] + offsets[candidate]) & masks[candidate]) != 0)
                right_sums[leaf, candidate] += bit * gradient
                right_sums[leaf, SPLIT_CANDIDATE_COUNT + candidate] += bit
        for leaf in range(leaf_count):
            row_count, mean_gradient = leaf_sums[leaf, 1], leaf_sums[leaf, 0] / leaf_sums[leaf, 1]
            for candidate in range(SPLIT_CANDIDATE_COUNT):
                right_count = right_sums[leaf, SPLIT_CANDIDATE_COUNT + candidate]
                centered_sum = right_sums[leaf, candidate] - mean_gradient * right_count
                gains[candidate] += (
                    centered_sum * centered_sum * (one / (right_count + one) + one / (row_count - right_count + one))
                )
        best = 0
        for candidate in range(SPLIT_CANDIDATE_COUNT):
            best = candidate if gains[candidate] > gains[best] else best
        for field in range(3):
            splits[level, field] = candidates[level, field, best]
        child_leaf_indices[: 2 * leaf_count], leaf_count = -1, 0
        for row in range(sample_size):
            child = 2 * leaf_indices[row] + ((bins[row, best] + offsets[best]) & masks[best] != 0)
            if child_leaf_indices[child] < 0:
                child_leaf_indices[child] = leaf_count
                leaf_count += 1
            leaf_indices[row] = child_leaf_indices[child]


@compile_with_numba("void(u1[:, ::1], f4[:, ::1], i8[:, ::1], i4[:, :, :, ::1], i4[:, :, ::1])")
def select_splits(
    row_major_bins: Array, gradients: Array, row_indices: Array, candidates: Array, splits: Array
) -> None:
    """Select the splits of each tree from its own sample of rows and its own candidates."""
    for tree in range(len(splits)):
        _select_tree_splits(row_major_bins, gradients[tree], row_indices[tree], candidates[tree], splits[tree])


@compile_with_numba("void(u1[:, ::1], i4[:, :, ::1], i4[::1], f4[::1], f8[:, ::1])")
def count_leaf_subjects(
    bins: Array, splits: Array, subject_ids: Array, subject_shares: Array, subject_counts: Array
) -> None:
    """Count the subjects of each leaf. A row's subject is counted if it differs from the last one seen in that leaf."""
    buffer, last_subject_ids = np.empty(CACHE_BLOCK_ROWS, np.uint16), np.empty(subject_counts.shape[1], np.int32)
    for tree in range(len(splits)):
        last_subject_ids[:] = -1
        leaf_subject_counts = subject_counts[tree]
        for start_row in range(0, bins.shape[1], CACHE_BLOCK_ROWS):
            leaf_indices = buffer[: min(CACHE_BLOCK_ROWS, bins.shape[1] - start_row)]
            fill_leaf_indices(bins, splits[tree], start_row, leaf_indices)
            block_subject_ids, block_shares = subject_ids[start_row:], subject_shares[start_row:]
            if len(subject_ids):
                for row in range(len(leaf_indices)):
                    leaf = leaf_indices[row]
                    is_new_subject = last_subject_ids[leaf] != block_subject_ids[row]
                    leaf_subject_counts[leaf] += block_shares[row] * np.float32(is_new_subject)
                    last_subject_ids[leaf] = block_subject_ids[row]
            else:
                for row in range(len(leaf_indices)):
                    leaf_subject_counts[leaf_indices[row]] += block_shares[row]


@compile_with_numba("i8(u2[::1], i8, i8, b1[::1])")
def _split_leaf_groups(group_indices: Array, node_count: int, group_count: int, is_split_allowed: Array) -> int:
    """Replace the groups of a level's `node_count` nodes with those of their children, and return the new group count.

    `is_split_allowed` has an entry for each of the level's `group_count` groups.
    """
    left_child_groups, child_group_count = np.empty(group_count, np.uint16), 0
    for group in range(group_count):
        left_child_groups[group] = child_group_count
        child_group_count += 1 + is_split_allowed[group]
    for node in range(node_count - 1, -1, -1):  # backwards, so that no entry is overwritten before it is read
        group = group_indices[node]
        group_indices[2 * node] = left_child_groups[group]
        group_indices[2 * node + 1] = left_child_groups[group] + is_split_allowed[group]
    return child_group_count


@compile_with_numba("void(f8[:, ::1], f8, b1[:, ::1])")
def mark_allowed_splits(subject_counts: Array, min_subject_count: float, is_split_allowed: Array) -> None:
    """Decide, level by level from the root, which groups of each tree are split."""
    leaf_count = subject_counts.shape[1]
    node_subject_counts = np.empty(2 * leaf_count)  # in heap order: node i has the children 2i and 2i + 1
    side_subject_counts, group_indices = np.empty(leaf_count), np.empty(leaf_count, np.uint16)
    for tree in range(len(subject_counts)):
        for leaf in range(leaf_count):
            node_subject_counts[leaf_count + leaf] = subject_counts[tree, leaf]
        for node in range(leaf_count - 1, 0, -1):
            node_subject_counts[node] = node_subject_counts[2 * node] + node_subject_counts[2 * node + 1]
        group_indices[0], level_size, group_count = 0, 1, 1
        while level_size < leaf_count:
            side_subject_counts[: 2 * group_count] = 0
            for child in range(2 * level_size):
                side_subject_counts[2 * group_indices[child // 2] + child % 2] += node_subject_counts[
                    2 * level_size + child
                ]
            for group in range(group_count):
                smaller_side_count = min(side_subject_counts[2 * group], side_subject_counts[2 * group + 1])
                is_split_allowed[tree, level_size + group] = smaller_side_count >= min_subject_count
            level_splits = is_split_allowed[tree, level_size:]
            group_count = _split_leaf_groups(group_indices, level_size, group_count, level_splits)
            level_size *= 2


@compile_with_numba("void(b1[:, ::1], u2[:, ::1], i8[::1])")
def fill_group_indices(is_split_allowed: Array, group_indices: Array, group_counts: Array) -> None:
    """Apply the allowed splits of each tree level by level, which numbers the groups of its leaves."""
    for tree in range(len(is_split_allowed)):
        group_indices[tree, 0], level_size, group_count = 0, 1, 1
        while level_size < is_split_allowed.shape[1]:
            level_splits = is_split_allowed[tree, level_size:]
            group_count = _split_leaf_groups(group_indices[tree], level_size, group_count, level_splits)
            level_size *= 2
        group_counts[tree] = group_count


@compile_with_numba("void(u2[::1], i4[::1], f4[::1], f4[:, ::1], f8[::1], f8[:, ::1], f8[:, ::1])")
def _accumulate_clipped_sums(
    row_groups: Array,
    subject_ids: Array,
    subject_shares: Array,
    derivatives: Array,
    clip_bounds: Array,
    subject_sums: Array,
    group_sums: Array,
) -> None:
    """Add each subject's bounded sums to the groups of one tree and output. `subject_sums` is zeroed scratch space."""
    start_row = 0
    for last_row in range(len(row_groups)):
        subject_sums[row_groups[last_row], 0] += derivatives[last_row, 0]
        subject_sums[row_groups[last_row], 1] += derivatives[last_row, 1]
        if last_row + 1 < len(row_groups) and subject_ids[last_row + 1] == subject_ids[last_row]:
            continue
        share = subject_shares[last_row]
        gradient_bound, hessian_bound = share * clip_bounds[0], share * clip_bounds[1]
        for row in range(start_row, last_row + 1):  # a group's second visit adds zeros
            group = row_groups[row]
            gradient, hessian = subject_sums[group, 0], subject_sums[group, 1]
            if hessian > hessian_bound:
                gradient, hessian = gradient * hessian_bound / hessian, hessian_bound
            group_sums[group, 0] += min(max(gradient, -gradient_bound), gradient_bound)
            group_sums[group, 1] += hessian
            subject_sums[group, 0], subject_sums[group, 1] = 0, 0
        start_row = last_row + 1


@compile_with_numba(
    "void(u1[:, ::1], i4[:, :, ::1], u2[:, ::1], i8[::1], i4[::1], f4[::1], f4[:, :, ::1], f8[:, ::1], f8[:, :, ::1])"
)
def accumulate_group_sums(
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
    """Add the derivatives of each row to `group_sums[output, group_offsets[tree] + group]`."""
    row_groups, subject_sums = np.empty(bins.shape[1], np.uint16), np.zeros((group_indices.shape[1], 2))
    for tree in range(len(splits)):
        leaf_groups = group_indices[tree]
        for start_row in range(0, len(row_groups), CACHE_BLOCK_ROWS):
            block = row_groups[start_row : start_row + CACHE_BLOCK_ROWS]
            fill_leaf_indices(bins, splits[tree], start_row, block)
            for row in range(len(block)):
                block[row] = leaf_groups[block[row]]
        for output in range(len(derivatives)):
            values, sums = derivatives[output], group_sums[output, group_offsets[tree] :]
            if len(subject_ids):
                _accumulate_clipped_sums(
                    row_groups, subject_ids, subject_shares, values, clip_bounds[output], subject_sums, sums
                )
            else:
                for row in range(len(row_groups)):
                    group = row_groups[row]
                    sums[group, 0], sums[group, 1] = sums[group, 0] + values[row, 0], sums[group, 1] + values[row, 1]
