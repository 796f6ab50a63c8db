"""The compiled loops that grow trees, against direct implementations."""

import numpy as np
import pytest

from dgd_mpi.backend import SPLIT_CANDIDATE_COUNT, tree_training

from support.oblivious_trees import compute_leaf_indices, sample_splits

MIN_SUBJECT_COUNT = 10


@pytest.mark.parametrize("seed", range(5))
def test_count_leaf_subjects_counts_each_subject_once(seed):
    rng = np.random.default_rng(seed)
    bins = rng.integers(256, size=(3, 2500), dtype=np.uint8)
    splits = sample_splits(rng, tree_count=2, depth=4, column_count=3)
    subject_ids = np.sort(rng.integers(300, size=2500)).astype(np.int32)
    subject_counts = np.zeros((2, 16))

    tree_training.count_leaf_subjects(bins, splits, subject_ids, np.ones(2500, np.float32), subject_counts)

    for tree_splits, tree_counts in zip(splits, subject_counts, strict=True):
        leaf_masks = compute_leaf_indices(bins, tree_splits) == np.arange(16)[:, None]
        assert tree_counts.tolist() == [len(set(subject_ids[mask])) for mask in leaf_masks]


def group_leaves_recursively(leaves, subject_counts, level_bit):
    """Split `leaves` on `level_bit` and each lower bit, skipping a split that leaves too few subjects in a branch."""
    if level_bit == 0:
        return [leaves]
    branches = [leaf for leaf in leaves if not leaf & level_bit], [leaf for leaf in leaves if leaf & level_bit]
    is_split_allowed = min(subject_counts[branch].sum() for branch in branches) >= MIN_SUBJECT_COUNT
    children = branches if is_split_allowed else [leaves]
    return [group for child in children for group in group_leaves_recursively(child, subject_counts, level_bit // 2)]


@pytest.mark.parametrize("seed", range(5))
def test_leaf_groups_meet_min_subject_count(seed):
    subject_counts = np.random.default_rng(seed).geometric(0.2, (1, 128)) * (np.arange(128) % 7 > seed) * 1.0
    is_split_allowed = np.zeros((1, 128), bool)
    group_indices, group_counts = np.empty((1, 128), np.uint16), np.empty(1, np.int64)

    tree_training.mark_allowed_splits(subject_counts, MIN_SUBJECT_COUNT, is_split_allowed)
    tree_training.fill_group_indices(is_split_allowed, group_indices, group_counts)

    groups = [np.flatnonzero(group_indices[0] == index).tolist() for index in range(group_counts[0])]
    assert groups == group_leaves_recursively(list(range(128)), subject_counts[0], 64)
    assert len(groups) > 5
    assert min(subject_counts[0, group].sum() for group in groups) >= MIN_SUBJECT_COUNT


def test_select_splits_finds_columns_that_explain_gradients():
    rng = np.random.default_rng(0)
    row_major_bins = rng.integers(256, size=(800, SPLIT_CANDIDATE_COUNT), dtype=np.uint8)
    gradients = (row_major_bins[:, 5] > 99) * (3 + 2 * (row_major_bins[:, 20] > 99)) + rng.normal(0, 0.1, 800)
    # Each column has one candidate, whose offset 156 and mask 256 test for a bin above 99.
    level_candidates = np.broadcast_arrays(np.arange(SPLIT_CANDIDATE_COUNT), 156, 256)
    candidates = np.int32([[level_candidates, level_candidates]])
    splits = np.empty((1, 2, 3), np.int32)
    tree_training.select_splits(row_major_bins, np.float32([gradients]), np.arange(800)[None], candidates, splits)
    assert splits[0, :, 0].tolist() == [5, 20]
