"""The warnings and errors of `predict` for rows that differ from the training data."""

import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import dgd_mpi
from dgd_mpi import predict
from dgd_mpi.cli import runner
from dgd_mpi.errors import UnfamiliarInputWarning
from dgd_mpi.io.archive import read_archive
from dgd_mpi.models.model import Model

from support.encoding import fit_encoding
from support.processes import FIXTURES_DIRECTORY, run_command

IMPORTANCES = dict.fromkeys(
    ["dose", "cost", "change", "sex", "incomplete", "when", "year", "hospital", "height", "brand", "rare_flag"], 0.09
) | {"noise": 0.001}
OUT_OF_RANGE = "are far outside the training range"
UNSEEN_CATEGORY = "have an unseen category"
MISSING = "are missing"
# The column, the transform that makes it unusable, and the cause that the message gives.
UNUSABLE_COLUMN_CASES = {
    "scaled-up": ("dose", lambda column: column * 88.4, OUT_OF_RANGE),
    "scaled-down": ("dose", lambda column: column / 88.4, OUT_OF_RANGE),
    "negated": ("dose", lambda column: -column, OUT_OF_RANGE),
    "heavy-tail-scaled-up": ("cost", lambda column: column * 1000, OUT_OF_RANGE),
    "heavy-tail-scaled-down": ("cost", lambda column: column / 1000, OUT_OF_RANGE),
    "zero-mean-scaled-up": ("change", lambda column: column * 1000, OUT_OF_RANGE),
    "zero-mean-scaled-down": ("change", lambda column: column / 1000, OUT_OF_RANGE),
    "renamed-categories": ("sex", lambda column: column.map({"F": "Female", "M": "Male"}), UNSEEN_CATEGORY),
    "missing-categories": ("sex", lambda column: None, MISSING),
    "missing-numbers": ("dose", lambda column: None, MISSING),
    "missing-incomplete-column": ("incomplete", lambda column: None, MISSING),
}


class CommandResult(NamedTuple):
    status: int
    output_line_count: int
    stderr: str


def make_table(row_count, seed=2, height=10.0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "dose": rng.normal(1, 0.2, row_count),
            "cost": rng.lognormal(size=row_count),
            "change": rng.normal(size=row_count),
            "noise": rng.normal(size=row_count),
            "sex": rng.choice(["F", "M"], row_count),
            "incomplete": np.where(rng.random(row_count) < 0.2, np.nan, rng.normal(size=row_count)),
            "when": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 90, row_count), "D"),
            "year": rng.choice([2019, 2020], row_count),
            "hospital": rng.choice(["North", "South"], row_count),
            "height": height,
            "brand": rng.choice([f"B{index}" for index in range(30)], row_count),
            "rare_flag": np.where(np.arange(row_count) % 50, 0, 1),
        }
    )


@pytest.fixture(scope="module")
def model():
    """Drift detection does not use the predictor, which only needs the encoding's column count."""
    encoding, _ = fit_encoding([make_table(500, seed=0), make_table(500, seed=1, height=12.0)])
    inputs = np.random.default_rng(0).normal(size=(200, encoding.encoded_column_count))
    run = dgd_mpi.fit(inputs, inputs[:, 0], simulate=1, plain=True, features="linear", iterations=1)
    return Model(encoding, run.model.predictor, IMPORTANCES)


@pytest.fixture
def run_predict(model, tmp_path, capsysbinary, monkeypatch):
    def run_in_process(frame, *flags):
        frame.to_csv(tmp_path / "new.csv", index=False)
        status = predict.main([str(tmp_path / "model.npz"), str(tmp_path / "new.csv"), *map(str, flags)])
        stdout, stderr = capsysbinary.readouterr()
        return CommandResult(status, len(stdout.splitlines()), stderr.decode())

    monkeypatch.setattr(runner, "configure_blas_threads", lambda: None)
    model.save(tmp_path / "model.npz")
    return run_in_process


def test_predict_command_does_not_warn_without_drift(run_predict):
    assert run_predict(make_table(3000)) == (0, 3001, "")
    assert run_predict(make_table(30).assign(rare_flag=1, change=0)) == (0, 31, "")


@pytest.mark.parametrize("case", UNUSABLE_COLUMN_CASES)
def test_predict_command_rejects_unusable_column_before_output(case, run_predict, tmp_path):
    column_name, transform, cause = UNUSABLE_COLUMN_CASES[case]
    frame = make_table(20)
    frame[column_name] = transform(frame[column_name])

    result = run_predict(frame)
    assert (result.status, result.output_line_count) == (2, 0)
    assert f"Column '{column_name}'" in result.stderr
    assert cause in result.stderr
    assert "--allow-unfamiliar" in result.stderr
    assert run_predict(frame, "--out", tmp_path / "out.csv").status == 2
    assert not (tmp_path / "out.csv").exists()

    result = run_predict(frame, "--allow-unfamiliar")
    assert (result.status, result.output_line_count) == (0, 21)
    assert f"Column '{column_name}'" in result.stderr

    result = run_predict(frame[:19])  # too few rows to classify a column as unusable
    assert (result.status, result.output_line_count) == (0, 20)


def test_drift_warnings_count_affected_values(run_predict):
    frame = make_table(100)
    frame.loc[:2, "sex"] = "X"
    frame.loc[:1, "change"] = np.nan
    frame.loc[:3, "dose"] = [900, 0.001, -999, 1]
    result = run_predict(frame)
    assert (result.status, result.output_line_count, len(result.stderr.splitlines())) == (0, 101, 3)
    assert f"'sex': of 100 value(s), 3 {UNSEEN_CATEGORY}" in result.stderr
    assert f"'change': of 100 value(s), 2 {MISSING}" in result.stderr
    assert f"'dose': of 100 value(s), 3 {OUT_OF_RANGE}" in result.stderr


def test_drift_detection_finds_rescaled_column_despite_zeros(run_predict):
    result = run_predict(make_table(60).assign(change=[0, 0, 1e-5] * 20))
    assert result.status == 0
    assert f"'change': of 60 value(s), 20 {OUT_OF_RANGE}" in result.stderr


def test_predict_command_only_warns_for_unimportant_column(run_predict):
    result = run_predict(make_table(30).assign(noise=1e6))
    assert (result.status, result.output_line_count) == (0, 31)
    assert "'noise'" in result.stderr


def test_predict_command_accepts_new_site_at_later_date(run_predict):
    frame = make_table(30, height=3000.0).assign(when="2025-06-01", year=2025, hospital="East", brand="New")
    result = run_predict(frame)
    assert (result.status, result.output_line_count) == (0, 31)
    assert "'hospital'" in result.stderr
    assert "'brand'" in result.stderr
    assert "'year'" not in result.stderr
    assert "'when'" not in result.stderr


def test_model_predict_attributes_drift_warning_to_caller(model):
    with pytest.warns(UnfamiliarInputWarning, match="'sex'") as recorded_warnings:
        assert model.predict(make_table(30).assign(sex="Female")).shape == (30,)
    assert recorded_warnings[0].filename == __file__


def test_model_predict_does_not_warn_without_drift(model):
    with warnings.catch_warnings(action="error"):
        assert model.predict(make_table(30)).shape == (30,)


def test_model_file_preserves_drift_statistics(model, tmp_path):
    model.save(tmp_path / "model.npz")
    metadata, _ = read_archive(tmp_path / "model.npz", "model", 3)
    assert (metadata["format"], metadata["family"]) == (3, "kernel")
    loaded_model = dgd_mpi.load(tmp_path)
    assert loaded_model.encoding == model.encoding
    assert loaded_model.importances == IMPORTANCES


def test_predict_command_only_warns_for_format_1_model(tmp_path):
    (tmp_path / "new.csv").write_text("a,b,colour\n" + "1000,,green\n" * 25)
    result = run_command("predict", FIXTURES_DIRECTORY / "format-1" / "finished", tmp_path / "new.csv")
    assert len(result.stdout.splitlines()) == 26
    for cause in OUT_OF_RANGE, MISSING, UNSEEN_CATEGORY:
        assert f"25 {cause}" in result.stderr
