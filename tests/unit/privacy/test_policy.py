"""PrivacyPolicy, and its effect on what a network releases."""

from dataclasses import FrozenInstanceError

import numpy as np
import pandas as pd
import pytest

import dgd_mpi
from dgd_mpi.errors import InputError
from dgd_mpi.graphs.gossip import gossip_matrix
from dgd_mpi.network.simulator import Simulator
from dgd_mpi.privacy.policy import PrivacyPolicy
from dgd_mpi.privacy.purposes import Purpose

from support.encoding import find_input, has_exact_categories


@pytest.mark.parametrize("field_name", ["min_subject_count", "min_component_subject_count"])
def test_policy_rejects_count_below_one(field_name):
    with pytest.raises(ValueError, match=f"{field_name} must be at least 1, got 0"):
        PrivacyPolicy(**{field_name: 0})


def test_policy_is_immutable():
    with pytest.raises(FrozenInstanceError):
        PrivacyPolicy().min_subject_count = 1


def test_meets_min_count_tolerates_rounding_error():
    counts = np.array([9.99, 10 - 1e-9, 10, 20])
    policy = PrivacyPolicy()
    assert policy.meets_min_count(counts).tolist() == [False, True, True, True]
    assert policy.meets_min_count(counts, tolerance=0.0).tolist() == [False, False, True, True]
    assert policy.meets_min_count(counts, multiple=2).tolist() == [False, False, False, True]


@pytest.mark.parametrize(("target_count", "required_count"), [(0, 10), (4, 10), (25, 25)])
def test_meets_min_bin_count_requires_larger_threshold(target_count, required_count):
    counts = np.array([required_count - 1, required_count])
    assert PrivacyPolicy().meets_min_bin_count(counts, target_count).tolist() == [False, True]


@pytest.mark.parametrize(("min_subject_count", "required_count"), [(10, 100), (150, 150)])
def test_meets_min_component_count_requires_larger_threshold(min_subject_count, required_count):
    counts = np.array([required_count - 1, required_count])
    assert PrivacyPolicy(min_subject_count).meets_min_component_count(counts).tolist() == [False, True]


def test_meets_min_effective_count_requires_half_of_min_count():
    assert PrivacyPolicy().meets_min_effective_count(1 / np.array([4.9, 5])).tolist() == [False, True]


def test_clip_counts_caps_at_multiple_of_min_count():
    assert PrivacyPolicy().clip_counts([3, 15, 50]).tolist() == [3, 10, 10]
    assert PrivacyPolicy().clip_counts([3, 15, 50], multiple=2).tolist() == [3, 15, 20]


@pytest.mark.parametrize(("min_subject_count", "expected"), [(10, [False, False]), (20, [False, True])])
def test_find_exposed_sites_uses_min_count(min_subject_count, expected):
    assert PrivacyPolicy(min_subject_count).find_exposed_sites([300, 15]) == expected


def test_quantize_squared_sums_rounds_to_power_of_two():
    assert PrivacyPolicy().quantize_squared_sums(np.array([0, 0.3, 5, 6])).tolist() == [0, 0.25, 4, 8]


@pytest.mark.parametrize(
    ("policy", "expected"), [(None, [False, True, True]), (PrivacyPolicy(min_subject_count=20), [False, False, True])]
)
def test_threshold_counts_applies_network_policy_to_sum(policy, expected):
    network = Simulator(gossip_matrix("ring", 3), policy=policy)
    assert network.aggregator.threshold_counts(Purpose.COUNTS, [np.array([3, 4, 7])] * 3).tolist() == expected


def fit_with_min_count(monkeypatch, min_subject_count):
    """Fit 300 rows whose categories have 263, 15 and 22 subjects, beside a column with 22 filled cells."""
    policy = PrivacyPolicy(min_subject_count)
    monkeypatch.setattr(PrivacyPolicy, "from_level", lambda _: policy)
    rng = np.random.default_rng(0)
    inputs = pd.DataFrame(
        {
            "x": rng.normal(size=300),
            "color": rng.permutation(np.repeat(["red", "green", "blue"], [263, 15, 22])),
            "sparse": rng.permutation(np.append(rng.normal(size=22), np.full(278, np.nan))),
        }
    )
    return dgd_mpi.fit(inputs, inputs["x"].to_numpy() + rng.normal(size=300), simulate=3, features="linear")


@pytest.mark.parametrize(
    ("min_subject_count", "expected"), [(10, {"red", "green", "blue"}), (20, {"red", "blue"}), (25, {"red"})]
)
def test_fit_stores_only_categories_meeting_min_count(monkeypatch, min_subject_count, expected):
    encoding = fit_with_min_count(monkeypatch, min_subject_count).model.encoding
    assert has_exact_categories(find_input(encoding, "color"), expected)


def test_fit_reports_min_count_of_network_policy(monkeypatch):
    notes = fit_with_min_count(monkeypatch, 25).report["notes"]
    assert any("values for fewer than 25 subjects" in note and "sparse" in note for note in notes)


def test_fit_rejects_table_below_min_count(monkeypatch):
    with pytest.raises(InputError, match="fewer agents with at least 400 subjects each"):
        fit_with_min_count(monkeypatch, 400)
