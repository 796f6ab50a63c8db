"""Merging histogram bins up to the minimum subject count."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from dgd_mpi.evaluation.histograms import merge_adjacent_bins
from dgd_mpi.privacy.policy import PrivacyPolicy


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.floats(0, 15), min_size=1, max_size=40))
def test_merge_adjacent_bins_returns_contiguous_bins_of_min_count(subject_counts):
    merged_indices = merge_adjacent_bins(np.array(subject_counts), 10, PrivacyPolicy())
    if sum(subject_counts) < 9.999:
        assert set(merged_indices) == {-1}
    elif sum(subject_counts) >= 10:
        assert set(np.diff(merged_indices, prepend=0)) <= {0, 1}
        assert np.bincount(merged_indices, subject_counts).min() > 9.999
