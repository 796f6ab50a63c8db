"""Which categories are stored only as salted hashes, and that hashes encode rows as their text does."""

import json

import numpy as np
import pandas as pd
import pytest

import dgd_mpi
from dgd_mpi.loading.prediction_input import encode_array
from dgd_mpi.preprocessing import schema_inference
from dgd_mpi.preprocessing.drift import DriftReport
from dgd_mpi.preprocessing.encoding import Encoding
from dgd_mpi.preprocessing.input_spec import KnownCategories
from dgd_mpi.privacy.policy import PrivacyPolicy

from support.encoding import find_input, fit_encoding, partition_columns
from support.graphs import create_ring_network

SURNAMES = ["Smith", "Jones", "Okafor", "Chen", "Silva", "Haddad", "Nguyen", "Kowalski"]


def fit_surnames(repeat_count, **options):
    return fit_encoding(partition_columns({"x": SURNAMES * repeat_count}, 1), **options)


def encode_cells(encoding, cells, observer=None):
    """Return the encoded columns of the input "x"."""
    rows = encode_array(encoding, pd.DataFrame({"x": cells, "noise": 0.0}), observer=observer)[:]
    return rows[:, encoding.input_indices == encoding.input_names.index("x")]


@pytest.mark.parametrize(
    ("repeat_count", "options", "is_text_stored"),
    [
        (79, {}, False),
        (80, {}, True),
        (10, {"categorical": ("x",)}, True),
        (80, {"categorical": ("x",), "target_encoded": ["x"]}, False),
    ],
    ids=["few-subjects", "closed-set", "declared", "possible-group"],
)
def test_category_text_is_stored_only_if_public(repeat_count, options, is_text_stored):
    encoding, notes = fit_surnames(repeat_count, **options)
    assert ("okafor" in (json.dumps(encoding.to_json()) + notes).lower()) == is_text_stored
    assert ("Stored the text" if is_text_stored else "salted hashes") in notes
    assert len(np.unique(encode_cells(Encoding.from_json(encoding.to_json()), SURNAMES), axis=0)) == len(SURNAMES)


def test_dominant_category_does_not_make_small_ones_public():
    encoding, notes = fit_encoding([{"x": SURNAMES * 11 + ["guest"] * 1100}])
    assert len(find_input(encoding).categories) == len(SURNAMES) + 1
    assert "okafor" not in (json.dumps(encoding.to_json()) + notes).lower()


def test_categorical_dtype_does_not_make_text_public():
    encoding, _ = fit_encoding([{"x": pd.Categorical(SURNAMES * 10)}])
    assert find_input(encoding).salt is not None


def test_category_text_is_stored_without_privacy():
    network = create_ring_network(1)
    network.aggregator.policy = PrivacyPolicy.from_level("none")
    encoding, _ = fit_surnames(2, network=network, target_encoded=["x"])
    assert find_input(encoding).known_categories == sorted(SURNAMES)


def test_salt_is_repeatable_and_differs_between_tables():
    first, repeated, other = (find_input(fit_surnames(count)[0]) for count in (10, 10, 11))
    assert first == repeated
    assert not set(first.categories) & set(other.categories)


def test_salt_does_not_change_encoded_rows(monkeypatch):
    encoding, _ = fit_surnames(10)
    monkeypatch.setattr(schema_inference, "derive_salt", lambda *_: "another salt")
    other_encoding, _ = fit_surnames(10)
    assert find_input(encoding).categories != find_input(other_encoding).categories
    np.testing.assert_array_equal(encode_cells(encoding, SURNAMES), encode_cells(other_encoding, SURNAMES))


def test_hashes_match_spellings_as_text_does():
    sites = [
        {"x": np.repeat(["AA", "Aa", "Oslo", "LiMa", "Pune", "042", "NA"], [17, 16, 15, 2, 6, 13, 11])},
        {"x": np.repeat(["OSLO", "Lima", "PUNE", "42", None], [14, 20, 6, 12, 10])},
    ]
    cells = ["AA", "Aa", "aa", "oslo", "OSLO", "LIMA", "pune", "42", "0042", "NA", None, "Quito"]
    (hashed, notes), (unhashed, _) = fit_encoding(sites), fit_encoding(sites, categorical=("x",))
    hashed_rows, unhashed_rows = encode_cells(hashed, cells), encode_cells(unhashed, cells)
    assert find_input(hashed).salt is not None
    np.testing.assert_array_equal(hashed_rows @ hashed_rows.T, unhashed_rows @ unhashed_rows.T)
    assert "Merged spellings of one category in 'x'." in notes
    assert "lima" in KnownCategories(hashed.inputs)
    assert "quito" not in KnownCategories(hashed.inputs)


def test_unseen_category_of_hashed_column_is_reported():
    encoding, _ = fit_surnames(10)
    detector = DriftReport(encoding, {})
    encode_cells(encoding, ["SMITH", "Garcia"], detector)
    (warning,) = detector.format_warnings()
    assert "1 have an unseen category" in warning
    assert "the model has 8, stored as hashes" in warning


def test_output_directory_omits_hashed_text_and_plots_ranks(tmp_path):
    row_counts = np.arange(40, 16, -3)
    surnames = np.random.default_rng(0).permutation(np.repeat(SURNAMES, row_counts))
    inputs = pd.DataFrame({"c0": surnames, "c1": np.random.default_rng(1).normal(size=len(surnames))})
    targets = inputs["c1"].to_numpy() + 5 * (surnames == SURNAMES[1])
    run = dgd_mpi.fit(inputs, targets, features="linear", hold_out="random", simulate=2, out=tmp_path)
    stored_bytes = np.load(tmp_path / "model.npz")["meta"].tobytes() + (tmp_path / "report.json").read_bytes()
    assert not any(surname.lower().encode() in stored_bytes.lower() for surname in SURNAMES)
    curve = next(curve for curve in run.report["effects"] if curve["name"] == "c0")
    assert curve["at"][np.argmax(*curve["effects"].values())] == "rank 2"
    np.testing.assert_allclose(dgd_mpi.load(tmp_path).predict(inputs), targets, atol=0.2)
