"""Distributed means and standard deviations of columns."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dgd_mpi.data.subjects import Subjects
from dgd_mpi.preprocessing.aggregation import SubjectCounter
from dgd_mpi.preprocessing.column_moments import compute_column_moments

from support.encoding import find_input, fit_encoding, partition_columns
from support.graphs import create_ring_network


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    split_indices=st.lists(st.integers(0, 200), max_size=6),
    offset=st.sampled_from([0, 1e3, -1e9]),
    scale=st.sampled_from([1e-200, 1e-12, 1, 1e130]),
    seed=st.integers(0, 99),
)
def test_moments_match_pooled_moments_for_any_partition(split_indices, offset, scale, seed):
    values = offset + np.random.default_rng(seed).normal(size=200)
    values[np.random.default_rng(seed).random(200) < 0.2] = np.nan
    shards = np.split(values * scale, sorted(split_indices))
    subjects = [Subjects.from_row_count(len(shard)) for shard in shards]
    moments = compute_column_moments({"x": shards}, SubjectCounter(subjects, create_ring_network(len(shards))))["x"]
    assert moments.value_count == np.count_nonzero(~np.isnan(values))
    assert moments.mean / scale == pytest.approx(np.nanmean(values), rel=1e-14, abs=1e-14)
    assert moments.std / scale == pytest.approx(np.nanstd(values), rel=1e-6 if offset else 1e-13)


def test_input_scale_is_robust_to_single_outlier():
    values = np.r_[1e9, np.random.default_rng(0).normal(size=2000)]
    encoding, _ = fit_encoding(partition_columns({"x": values}, 4))
    assert find_input(encoding).numeric_features[0].scale < 2
