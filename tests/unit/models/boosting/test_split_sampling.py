"""The random splits that a site inserts on the columns in which it differs from the network."""

import numpy as np
import pytest

from dgd_mpi.models.boosting.config import SplitSamplingConfig
from dgd_mpi.models.boosting.split_sampling import SplitSampler
from dgd_mpi.models.boosting.tree_shapes import TreeShape

DEPTH = 8


@pytest.fixture
def sampler():
    return SplitSampler(TreeShape(DEPTH, 16, 0.2, 4), np.full(3, 20), np.ones(3), SplitSamplingConfig())


@pytest.fixture
def greedy_splits():
    """2,000 trees that split only on column 0. The offset of a split is its level."""
    splits = np.zeros((2000, DEPTH, 3), np.int32)
    splits[:, :, 1] = np.arange(DEPTH)
    return splits


def test_insert_random_splits_changes_nothing_without_mean_shift(sampler, greedy_splits):
    splits = sampler.insert_random_splits(greedy_splits, np.zeros(3), np.random.default_rng(0))
    assert np.array_equal(splits, greedy_splits)


def test_insert_random_splits_prepends_splits_on_shifted_column(sampler, greedy_splits):
    splits = sampler.insert_random_splits(greedy_splits, np.array([0, 0, 9.0]), np.random.default_rng(0))
    is_random = splits[:, :, 0] == 2
    assert is_random.mean() == pytest.approx(0.15, abs=0.01)
    for tree_splits, random_count in zip(splits, is_random.sum(axis=1), strict=True):
        assert np.array_equal(tree_splits[random_count:], greedy_splits[0, : DEPTH - random_count])
