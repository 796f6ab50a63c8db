"""Detecting sentinel values, such as -999, that stand for missing values."""

import numpy as np
import pytest
from numpy.random import default_rng

from dgd_mpi.errors import InputError

from support.encoding import find_input, fit_encoding, partition_columns
from support.numeric_features import fit_feature_names

# Each case has the real values, the sentinel, and the number of values that it replaces.
SENTINEL_CASES = {
    "8-in-800": (default_rng(0).normal(size=800), -999, 8),
    "one-third": (default_rng(0).normal(50, 9, 800), 9999, 270),
    "majority": (default_rng(0).normal(50, 9, 800), 9999, 700),
    "opposite-sign": (default_rng(0).uniform(2, 1500, 800).round(), -200, 40),
    "opposite-sign-heavy-tail": (default_rng(0).lognormal(5, 1, 800).round() + 2, -200, 8),
    "below-range-around-zero": (default_rng(0).uniform(-2, 45, 800), -200, 40),
    "ordinal": (default_rng(0).integers(1, 6, 800), 99, 30),
    "binary": (default_rng(0).integers(0, 2, 800), -9, 30),
    "years": (default_rng(0).integers(1990, 2020, 800), 9999, 8),
    "fractional": (default_rng(0).normal(15, 5, 800), -999.9, 8),
}


@pytest.mark.parametrize("case", SENTINEL_CASES)
@pytest.mark.parametrize("column_name", ["x", "y"])
@pytest.mark.parametrize("agent_count", [1, 8])
def test_sentinel_is_rejected_with_location(case, column_name, agent_count):
    values, sentinel, sentinel_count = SENTINEL_CASES[case]
    cells = np.r_[np.full(sentinel_count, sentinel), values[sentinel_count:]]
    message = f"site 0, row 1, column '{column_name}': .*--missing={sentinel} .*--keep-value={sentinel} "
    with pytest.raises(InputError, match=message):
        fit_encoding(partition_columns({column_name: cells}, agent_count))


@pytest.mark.parametrize("agent_count", [1, 8])
@pytest.mark.parametrize("sentinels", [(9999, 9998), (99, 98, 97), (999, 777), (-9, -8)], ids=str)
def test_sentinels_in_same_tail_are_each_detected(sentinels, agent_count):
    sites = partition_columns({"x": np.r_[np.repeat(sentinels, 20), default_rng(0).integers(1, 6, 700)]}, agent_count)
    for index, sentinel in enumerate(sentinels):
        with pytest.raises(InputError, match=f"--missing={sentinel} "):
            fit_encoding(sites, missing=sentinels[:index])


@pytest.mark.parametrize("agent_count", [1, 8])
def test_range_ending_at_99_has_no_sentinel(agent_count):
    assert fit_feature_names(partition_columns({"x": default_rng(0).integers(60, 100, 700)}, agent_count)) == ["value"]


SITES_WITH_SENTINEL = [
    {"x": default_rng(0).normal(20, 3, 50)},
    {"x": np.full(50, -999.0)},
    {"x": default_rng(1).normal(20, 3, 50)},
]


def test_sentinel_filling_one_site_is_rejected_unless_plain():
    with pytest.raises(InputError, match="site 1, row 1, column 'x': -999 "):
        fit_encoding(SITES_WITH_SENTINEL)
    assert fit_feature_names(SITES_WITH_SENTINEL, plain=True) == ["value"]


@pytest.mark.parametrize(
    ("options", "expected_mean"),
    [({"missing": ("-999",)}, 20), ({"keep_value": ("-999.0",)}, -320)],
    ids=["missing", "keep-value"],
)
def test_declared_sentinel_is_accepted(options, expected_mean):
    encoding, _ = fit_encoding(SITES_WITH_SENTINEL, **options)
    assert find_input(encoding).numeric_features[0].mean == pytest.approx(expected_mean, abs=1)


def test_keep_value_rejects_non_numeric_value():
    with pytest.raises(InputError, match="--keep-value takes numbers"):
        fit_encoding(SITES_WITH_SENTINEL, keep_value=("many",))


SAMPLERS_WITHOUT_SENTINEL = {
    "index-with-isolated-maximum": lambda rng: rng.choice([*range(1, 9), 24, 24, 24], 800),
    "zero-inflated": lambda rng: np.where(rng.random(800) < 0.3, 0, rng.normal(1000, 5, 800)),
    "clipped-above": lambda rng: np.minimum(rng.exponential(100, 800), 400),
    "clipped-below": lambda rng: np.maximum(rng.normal(size=800), -1),
    "heavy-tail": lambda rng: rng.pareto(0.7, 800).round(),
    "discrete-heavy-tail": lambda rng: (8e6 / rng.integers(1, 40, 800)).round(),
    "doses": lambda rng: rng.choice([1, 10, 100, 1000], 800),
    "doses-with-zero": lambda rng: rng.choice([0, 0.001, 0.1, 10, 1000], 800),
    "mean-imputed-binary": lambda rng: rng.choice([0, 0.03, 1], 800, p=[0.73, 0.25, 0.02]),
    "signs": lambda rng: rng.choice([-1, 0, 1, 2], 800),
    "two-values": lambda rng: rng.choice([1, 9999], 800),
    "distinct-outliers": lambda rng: np.r_[rng.uniform(1e4, 1e6, 8), rng.normal(size=792)],
}


@pytest.mark.slow
@pytest.mark.parametrize("case", SAMPLERS_WITHOUT_SENTINEL)
def test_real_values_are_accepted_for_any_partition(case):
    for seed in range(3):
        values = SAMPLERS_WITHOUT_SENTINEL[case](default_rng(seed)).astype(float)
        for agent_count in 1, 8, 40:
            assert fit_feature_names(partition_columns({"x": values}, agent_count)) == ["value"]
        assert fit_feature_names([{"x": shard} for shard in np.split(np.sort(values), 8)]) == ["value"]
