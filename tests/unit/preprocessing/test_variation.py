"""A numeric column is kept only if enough subjects differ in it."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dgd_mpi.data.subjects import Subjects
from dgd_mpi.preprocessing.aggregation import SubjectCounter
from dgd_mpi.preprocessing.variation import compute_variation_flags

from support.encoding import SUBJECT_COLUMN, find_input, fit_encoding, has_exact_categories, partition_columns
from support.graphs import create_ring_network
from support.numeric_features import fit_feature_names


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    split_indices=st.lists(st.integers(0, 900), max_size=6),
    differing_count=st.integers(0, 20),
    rows_per_subject=st.integers(1, 4),
    has_two_values=st.booleans(),
)
def test_variation_requires_min_subject_count_for_any_partition(
    split_indices, differing_count, rows_per_subject, has_two_values
):
    values = np.full(900, 7.0)
    differing_indices = np.random.default_rng(differing_count).permutation(900)[:differing_count]
    values[differing_indices] = 8 if has_two_values else 8 + np.arange(differing_count)
    shards = [np.repeat(shard, rows_per_subject) for shard in np.split(values, sorted(split_indices))]
    subjects = [Subjects(np.arange(len(shard)) // rows_per_subject, np.ones(len(shard))) for shard in shards]
    flags = compute_variation_flags({"x": shards}, SubjectCounter(subjects, create_ring_network(len(shards))))["x"]
    assert flags.has_variation == (differing_count >= 10)


@pytest.mark.parametrize(
    ("common_value", "differing_count", "expected"),
    [(np.nan, 9, []), (np.nan, 10, ["value", "empty"]), (0, 9, []), (0, 10, ["value"])],
    ids=["9-present", "10-present", "9-nonzero", "10-nonzero"],
)
@pytest.mark.parametrize("agent_count", [1, 4])
def test_numeric_input_requires_min_count_of_differing_subjects(common_value, differing_count, expected, agent_count):
    values = np.r_[np.random.default_rng(0).uniform(3e4, 9e4, differing_count), np.full(300, common_value)]
    assert fit_feature_names(partition_columns({"x": values}, agent_count)) == expected


@pytest.mark.parametrize(("missing_count", "expected"), [(9, ["value"]), (10, ["value", "empty"])], ids=["9", "10"])
def test_missing_indicator_requires_min_subject_count(missing_count, expected):
    values = np.r_[np.full(missing_count, np.nan), np.random.default_rng(0).normal(size=90)]
    assert fit_feature_names(partition_columns({"x": values}, 3)) == expected


def test_subject_with_most_rows_counts_once():
    subject_ids = np.r_[np.zeros(2000), np.arange(1, 31)]
    assert fit_feature_names([{"x": np.where(subject_ids == 0, 52_000.0, 0), SUBJECT_COLUMN: subject_ids}]) == []


def test_column_constant_within_each_site_is_kept():
    assert fit_feature_names([{"x": np.full(20, value)} for value in (5.0, 12.0, 2000.0)]) == ["value"]


def test_single_table_below_min_count_is_exempt():
    encoding, _ = fit_encoding([{"x": [0, 0, 0, 0, 0, 6], "kind": list("aabbbc"), "name": list("uvwxyz")}])
    assert find_input(encoding).numeric_features[0].mean == 1
    assert has_exact_categories(find_input(encoding, "kind"), "abc")
    assert not find_input(encoding, "name")


def test_single_table_at_min_count_is_not_exempt():
    assert fit_feature_names([{"x": np.arange(10.0) ** 2}]) == ["value"]
    assert fit_feature_names([{"x": [0] * 9 + [6]}]) == []
