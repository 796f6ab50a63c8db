"""Which categories the agents learn, and how spelling variants are merged."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

from dgd_mpi.io.category_hashes import hash_category
from dgd_mpi.loading.prediction_input import encode_array
from dgd_mpi.preprocessing import vocabulary

from support.encoding import SUBJECT_COLUMN, find_input, fit_encoding, partition_columns

# 150 codes have 10 rows each, code 7 has 30 more, and code 999 is below the minimum count.
CATEGORY_CODES = np.r_[np.repeat(np.arange(150), 10), np.full(30, 7), np.full(9, 999)]


def repeat_categories(**counts):
    return [category for category, count in counts.items() for _ in range(count)]


def fit_column(cells, agent_count, **options):
    """Return the encoding and notes of an input "x" that is partitioned over `agent_count` agents."""
    return fit_encoding(partition_columns({"x": cells}, agent_count), **options)


def encode_cells(encoding, cells):
    """Return the encoded columns of the input "x"."""
    rows = encode_array(encoding, pd.DataFrame({"x": cells, "size": 0.0, "noise": 0.0}))[:]
    return rows[:, encoding.input_indices == encoding.input_names.index("x")].tolist()


@pytest.mark.parametrize("agent_count", [1, 3, 12])
def test_vocabulary_contains_categories_with_min_subject_count(agent_count):
    names = [f"{word} {number}" for number in range(30) for word in ("Zürich", "東京", "a much longer label")]
    cells = np.repeat(names, np.random.default_rng(0).integers(1, 20, len(names)))
    encoding, _ = fit_column(cells, agent_count, categorical=("x",))
    assert set(find_input(encoding).categories) == {name for name, count in Counter(cells).items() if count >= 10}


def test_vocabulary_sums_counts_over_sites():
    sites = [{"x": [f"brand {number}" for number in range(40)]}] * 10
    encoding, _ = fit_encoding(sites)
    assert len(find_input(encoding).categories) == 40
    encoding, notes = fit_encoding(sites[:9])
    assert not find_input(encoding)
    assert "Dropped high-cardinality columns (few categories have at least 10 subjects): 'x'" in notes


def test_vocabulary_counts_subjects_instead_of_rows():
    subject_ids = np.repeat(np.arange(60), 12)
    site = {
        SUBJECT_COLUMN: subject_ids,
        "name": [f"Person {subject_id}" for subject_id in subject_ids],
        "x": np.char.add("kind ", np.where(subject_ids < 9, "rare", subject_ids % 2)),
    }
    encoding, _ = fit_encoding([site], categorical=("x",))
    assert not find_input(encoding, "name")
    assert find_input(encoding).categories == ["kind 0", "kind 1"]


def test_column_is_dropped_when_too_few_subjects_differ():
    encoding, _ = fit_column(repeat_categories(no=200, yes=9), 3)
    assert not find_input(encoding)
    encoding, _ = fit_column(repeat_categories(no=200, yes=5, maybe=5), 3)
    assert find_input(encoding).categories == ["no"]


def test_large_vocabulary_is_target_encoded_with_frequent_categories_one_hot():
    encoding, _ = fit_column(CATEGORY_CODES, 4, categorical=("x",))
    spec = find_input(encoding)
    assert spec.target_encoded_categories == [str(code) for code in range(150)]
    assert spec.categories == ["7"]
    assert encode_cells(encoding, [7, 149, 999]) == [[1, 7], [0, 149], [0, -1]]


def test_vocabulary_of_100_categories_is_only_one_hot_encoded():
    encoding, _ = fit_column(CATEGORY_CODES[:1000], 4, categorical=("x",))
    spec = find_input(encoding)
    assert len(spec.categories) == 100
    assert not spec.target_encoded_categories


def test_vocabulary_is_truncated_to_most_frequent_categories(monkeypatch):
    monkeypatch.setattr(vocabulary, "MAX_VOCABULARY_SIZE", 120)
    encoding, notes = fit_column(CATEGORY_CODES, 4, categorical=("x",))
    spec = find_input(encoding)
    assert len(spec.target_encoded_categories) == 120
    assert "7" in spec.target_encoded_categories
    assert "most frequent categories of: 'x'" in notes


def test_target_encoded_column_is_also_one_hot_when_only_input():
    codes = np.repeat(np.arange(120), np.arange(120) + 1000)  # each has under 1% of the rows
    spec = find_input(fit_column(codes, 3, target_encoded=["x"])[0])
    assert len(spec.target_encoded_categories) == 120
    assert not spec.categories
    only_input_spec = find_input(fit_column(codes, 3, target_encoded=["x"], drop=("noise",))[0])
    assert len(only_input_spec.target_encoded_categories) == 120
    assert only_input_spec.categories == [hash_category(str(code), only_input_spec.salt) for code in range(119, 19, -1)]


def test_case_variants_within_site_stay_distinct():
    encoding, notes = fit_column(repeat_categories(AA=30, Aa=30, aa=30, BB=30), 2, categorical=("x",))
    assert find_input(encoding).categories == ["AA", "Aa", "aa", "BB"]
    assert "Merged" not in notes
    assert encode_cells(encoding, ["aa", "Aa", "aA", "bb"]) == [[0, 0, 1, 0], [0, 1, 0, 0], [0, 0, 0, 0], [0, 0, 0, 1]]


def test_case_variants_in_sorted_partitions_stay_distinct():
    encoding, _ = fit_encoding([{"x": [category] * 30} for category in ("AA", "Aa", "aa")], deal="sorted:x")
    assert find_input(encoding).categories == ["AA", "Aa", "aa"]


def test_case_variants_across_sites_merge_without_disclosing_rare_variant():
    sites = [
        {"x": repeat_categories(Oslo=30, Lima=20, LiMa=2, Pune=6)},
        {"x": repeat_categories(OSLO=20, Lima=20, PUNE=6)},
    ]
    encoding, notes = fit_encoding(sites, categorical=("x",))
    assert find_input(encoding).categories == ["Lima", "Oslo", "pune"]
    assert "Merged" in notes
    assert "'Oslo' = 'OSLO'" in notes
    assert "'Lima' and rarer forms" in notes
    assert "LiMa" not in notes


@pytest.mark.parametrize("marker", ["NA", "null", "None"])
def test_missing_marker_is_category_unless_declared_missing(marker):
    cells = [marker, "Europe", None] * 50
    encoding, _ = fit_column(cells, 2)
    assert sorted(find_input(encoding).categories) == sorted(["", "Europe", marker])
    assert np.sum(encode_cells(encoding, cells), axis=0).tolist() == [50, 50, 50]
    encoding, _ = fit_column(cells, 2, missing=(marker,))
    assert find_input(encoding).categories == ["", "Europe"]


def test_missing_marker_merges_with_empty_cell_of_other_site():
    sites = [{"x": ["NA", "red"] * 20, "size": ["NA"] * 40}, {"x": [None, "red"] * 15, "size": range(30)}]
    encoding, _ = fit_encoding(sites, categorical=("x",))
    assert encode_cells(encoding, [None, "NA"]) == [[1, 0], [1, 0]]
    assert find_input(encoding, "size").numeric_features[0].mean == 14.5
