"""An encoding depends on the values of the columns, and not on their names or on sites without rows."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from dgd_mpi.evaluation.notes import generate_identifier_warnings
from dgd_mpi.loading.prediction_input import encode_array
from dgd_mpi.preprocessing.input_spec import InputSpec

from support.encoding import fit_encoding, partition_columns


@pytest.mark.parametrize("is_classification", [False, True], ids=["regression", "classification"])
def test_encoding_is_unchanged_by_empty_site(is_classification):
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.random.default_rng(0).integers(0, 900, 300), "D")
    target_rng = np.random.default_rng(1)
    columns = {
        "x": np.random.default_rng(0).lognormal(size=300),
        "kind": np.random.default_rng(0).choice(list("abc"), 300),
        "when": dates,
        "y": target_rng.choice(list("pqr"), 300) if is_classification else target_rng.normal(size=300),
        "text": dates.astype(str),
    }
    sites = partition_columns(columns, 4)
    encoding, notes = fit_encoding(sites, is_classification, empty_agents=[3])
    expected, expected_notes = fit_encoding(sites[:3], is_classification)
    assert (encoding.classes, notes) == (expected.classes, expected_notes)
    rows = sites[3].assign(noise=0.0)
    np.testing.assert_allclose(encode_array(encoding, rows)[:], encode_array(expected, rows)[:], atol=1e-12)


def make_columns_with_suggestive_names():
    rng = np.random.default_rng(0)
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, 200), "D")
    return {
        "id": 1000 + np.cumsum(rng.integers(1, 500, 200)),
        "user_id": 1000 + rng.permutation(200),
        "created_at": rng.integers(16 * 10**8, 17 * 10**8, 200),
        "date": dates.strftime("%d%m%Y").astype(int),
        "dob": (dates - pd.to_timedelta(rng.integers(7000, 30_000, 200), "D")).strftime("%d-%b-%y"),
        "year": rng.integers(2015, 2020, 200),
        "city": rng.choice(["Oslo", "Lima"], 200),
        "price": rng.choice(10**6, 200, replace=False),
    }


def test_encoding_is_unchanged_by_renaming_columns():
    columns = make_columns_with_suggestive_names()
    named, _ = fit_encoding([columns])
    renamed, _ = fit_encoding([{f"c{index}": cells for index, cells in enumerate(columns.values())}])
    assert [replace(spec, name="") for spec in renamed.inputs] == [replace(spec, name="") for spec in named.inputs]
    assert [spec.name for spec in named.inputs if spec.kind == "date"] == ["created_at", "date", "dob"]
    assert [spec.name for spec in named.inputs if spec.has_past_dates] == ["dob"]


@pytest.mark.parametrize(("leading_name", "warning_count"), [("id", 1), ("user_id", 1), ("price", 0)])
def test_leading_identifier_gets_warning(leading_name, warning_count):
    encoding, _ = fit_encoding([make_columns_with_suggestive_names()])
    importances = dict.fromkeys(encoding.input_names, 0.05) | {leading_name: 0.6}
    warnings = list(generate_identifier_warnings(SimpleNamespace(encoding=encoding, importances=importances)))
    assert len(warnings) == warning_count
    assert all(f"'{leading_name}' has 60%" in warning and "--drop" in warning for warning in warnings)


@pytest.mark.parametrize(("name", "expected"), [("birth_date", True), ("sold", False)])
def test_format_2_input_keeps_century_rule_of_its_name(name, expected):
    assert InputSpec.from_json({"name": name, "kind": "date", "parts": []}).has_past_dates == expected
