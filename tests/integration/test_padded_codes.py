"""Codes that have equal values as numbers, such as 042 and 0042, are distinct categories."""

import numpy as np
import pandas as pd

import dgd_mpi
from dgd_mpi.io.readers import frames

from support.encoding import find_input, has_exact_categories
from support.table_files import encode_prediction_file, load_training_file

FAST_OPTIONS = {"simulate": 2, "features": "linear", "model": "kernel", "no_calibration": True}
CODES = ["001", "01", "1", "1.1", "1.10", "0042", "042"]


def write_codes(codes, path):
    pd.DataFrame({"x": codes * 20, "y": np.sin(np.arange(20 * len(codes)))}).to_csv(path, index=False)
    return path


def test_declared_categorical_column_keeps_padded_codes_distinct(tmp_path):
    path = write_codes(CODES, tmp_path / "codes.csv")
    encoding = load_training_file(path, "y", agent_count=2, categorical=("x",)).encoding
    assert find_input(encoding).categories == CODES
    assert encode_prediction_file(encoding, path).tolist() == np.eye(len(CODES)).tolist() * 20


def test_inferred_categorical_column_keeps_padded_codes_distinct(tmp_path):
    codes = ["0042", "042", "E880", "V45", "V46"]
    assert has_exact_categories(
        find_input(load_training_file(write_codes(codes, tmp_path / "codes.csv"), "y").encoding), codes
    )


def test_categorical_dtype_keeps_padded_codes_distinct():
    effects = np.arange(len(CODES), dtype=float)
    targets = np.tile(effects, 30) + np.random.default_rng(0).normal(0, 0.01, 30 * len(CODES))
    run = dgd_mpi.fit(pd.DataFrame({"x": pd.Categorical(CODES * 30)}), targets, hold_out="random", **FAST_OPTIONS)
    np.testing.assert_allclose(run.predict({"x": CODES}), effects, atol=0.1)


def test_class_labels_keep_their_zeros():
    inputs = np.linspace(-1, 1, 150)[:, None]
    labels = np.repeat(["01.1", "01.10", "02.50"], 50)
    run = dgd_mpi.fit(inputs, labels, loss="logistic", iterations=100, **FAST_OPTIONS)
    assert run.predict([[-0.9], [0], [0.9]]).tolist() == ["01.1", "01.10", "02.50"]


def test_padded_code_matches_its_number_at_other_site(tmp_path):
    write_codes(["007", "012"], tmp_path / "site0.csv")
    write_codes(["7.0", "12", "12.0"], tmp_path / "site1.csv")
    site_data = load_training_file(tmp_path / "site*.csv", "y", agent_count=2, categorical=("x",))
    assert find_input(site_data.encoding).categories == ["007", "12"]
    assert "'007' = '7'" in " ".join(site_data.notes)


MIXED_CODES = ["0042", "042", "E880", "V45", "V46", "V47", "V48", "V49"]


def test_site_with_only_numeric_codes_keeps_zeros(tmp_path):
    write_codes(MIXED_CODES * 2, tmp_path / "site0.csv")
    write_codes(MIXED_CODES[:2], tmp_path / "site1.csv")
    encoding = load_training_file(tmp_path / "site*.csv", "y", agent_count=2).encoding
    assert has_exact_categories(find_input(encoding), MIXED_CODES)


def test_batch_with_only_numeric_codes_keeps_zeros(tmp_path, monkeypatch):
    monkeypatch.setattr(frames, "compute_batch_size", lambda _: 20)
    path = tmp_path / "codes.npy"
    np.save(path, np.rec.fromarrays([np.repeat(MIXED_CODES, 20), np.sin(np.arange(160))], names="x,y"))
    assert has_exact_categories(find_input(load_training_file(path, "y", agent_count=2).encoding), MIXED_CODES)
