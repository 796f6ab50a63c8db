"""The scores of an ensemble of oblivious trees, against a direct implementation."""

import numpy as np
import pytest

from dgd_mpi.models.boosting.trees import ObliviousTreeEnsemble

from support.oblivious_trees import compute_leaf_indices, sample_splits


@pytest.mark.parametrize(("seed", "depth"), [(0, 1), (1, 4), (2, 7), (3, 10), (4, 13)])
def test_accumulate_scores_sums_scaled_leaf_values(seed, depth):
    rng = np.random.default_rng(seed)
    bins = rng.integers(256, size=(4, 2100), dtype=np.uint8)
    splits = sample_splits(rng, tree_count=3, depth=depth, column_count=4)
    leaf_values = rng.integers(-127, 128, (3, 2, 2**depth), dtype=np.int8)
    leaf_scales = rng.random((3, 2))
    scores = np.zeros((2, 2100))

    ObliviousTreeEnsemble(splits, leaf_values, leaf_scales).accumulate_scores(scores, bins)

    expected = sum(
        scales[:, None] * values[:, compute_leaf_indices(bins, tree_splits)]
        for tree_splits, values, scales in zip(splits, leaf_values, leaf_scales, strict=True)
    )
    assert np.allclose(scores, expected, rtol=1e-13)
