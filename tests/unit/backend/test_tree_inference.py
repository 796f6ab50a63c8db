"""The compiled binning loop, against NumPy."""

import numpy as np
import pytest

from dgd_mpi.backend.tree_inference import fill_bin_indices
from dgd_mpi.models.boosting.trees import build_edge_table


@pytest.mark.parametrize("seed", range(5))
def test_fill_bin_indices_matches_searchsorted(seed):
    rng = np.random.default_rng(seed)
    edge_counts = np.array([0, 1, 2, 7, 8, 128, 255])
    edges = [np.sort(rng.integers(-300, 300, edge_count)) for edge_count in edge_counts]
    values = np.vstack([rng.integers(-310, 310, (500, 7)), [[np.inf] * 7, [-np.inf] * 7]])
    bins = np.empty((7, len(values)), np.uint8)
    fill_bin_indices(values, build_edge_table(edges), edge_counts, bins)
    assert np.array_equal(bins, list(map(np.searchsorted, edges, values.T)))
