"""The CSV output of the predict command, and the files that it must not overwrite."""

import csv

import numpy as np
import pandas as pd
import pytest

import dgd_mpi
from dgd_mpi import predict

from support.datasets import write_table
from support.processes import run_command
from support.references import compute_rmse
from support.smooth_problem import INPUTS, SMALL_SETTINGS, TARGETS, TEST_INPUTS, TEST_TARGETS


@pytest.fixture(scope="module")
def regression_run():
    return dgd_mpi.fit(INPUTS, TARGETS, **SMALL_SETTINGS)


@pytest.fixture(scope="module")
def multi_target_run():
    return dgd_mpi.fit(INPUTS, pd.DataFrame({"wave": TARGETS, "=slope": 1e5 * INPUTS[:, 0] + 7}), **SMALL_SETTINGS)


def write_classification_table(path, inputs, scores):
    """Write `inputs` with one of three class labels for each of `scores`, and return the labels."""
    labels = np.array(["low, really", "mid", "top"])[np.digitize(scores, [0, 1])]
    pd.DataFrame(inputs, columns=list("abc")).assign(kind=labels).to_csv(path, index=False)
    return labels


def read_all_files(directory):
    return {path: path.read_bytes() for path in directory.iterdir()}


def test_predictions_have_units_of_each_target(multi_target_run):
    predictions = multi_target_run.predict(TEST_INPUTS)
    assert compute_rmse(predictions[:, 0], TEST_TARGETS) < 0.2
    assert compute_rmse(predictions[:, 1], 1e5 * TEST_INPUTS[:, 0] + 7) < 1e4


def test_predict_writes_one_column_per_target_with_escaped_header(multi_target_run, tmp_path, capfd):
    multi_target_run.save(tmp_path)
    np.save(tmp_path / "test.npy", TEST_INPUTS)
    assert predict.main([str(tmp_path), str(tmp_path / "test.npy")]) == 0
    header, *rows = csv.reader(capfd.readouterr().out.splitlines())
    assert header == ["wave", "'=slope"]
    assert np.array_equal(np.array(rows, float), multi_target_run.predict(TEST_INPUTS))


def test_predict_writes_labels_with_probabilities(tmp_path):
    write_classification_table(tmp_path / "train.csv", INPUTS, TARGETS)
    true_labels = write_classification_table(tmp_path / "test.csv", TEST_INPUTS, TEST_TARGETS)
    paths = {"data": tmp_path / "train.csv", "test": tmp_path / "test.csv", "out": tmp_path / "run"}
    report = dgd_mpi.run(target="kind", loss="logistic", iterations=200, **paths, **SMALL_SETTINGS).report
    run_command("predict", "run", "test.csv", "--probabilities", "--out", "out.csv", cwd=tmp_path)
    output = pd.read_csv(tmp_path / "out.csv")
    assert list(output) == ["kind", "P(low, really)", "P(mid)", "P(top)"]
    probabilities = output.drop(columns="kind")
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert probabilities.idxmax(axis=1).tolist() == [f"P({label})" for label in output["kind"]]
    assert np.mean(output["kind"] == true_labels) == report["test_accuracy"] > 0.85


@pytest.mark.parametrize(
    ("input_name", "output_name"),
    [
        pytest.param("valid.csv", "valid.csv", id="output_is_input"),
        pytest.param("valid.csv", "model.npz", id="output_is_model"),
        pytest.param("infinite.csv", "valid.csv", id="invalid_input"),
        pytest.param("valid.csv", "missing/out.csv", id="missing_directory"),
        pytest.param("infinite.csv", None, id="invalid_input_to_stdout"),
    ],
)
def test_predict_writes_nothing_on_error(regression_run, tmp_path, capsys, input_name, output_name):
    regression_run.save(tmp_path)
    write_table(tmp_path / "valid.csv", TEST_INPUTS, TEST_TARGETS)
    write_table(tmp_path / "infinite.csv", TEST_INPUTS * np.inf, TEST_TARGETS)
    expected_files = read_all_files(tmp_path)
    output_flags = ["--out", str(tmp_path / output_name)] if output_name else []
    assert predict.main([str(tmp_path), str(tmp_path / input_name), *output_flags]) == 2
    captured = capsys.readouterr()
    assert captured.err.count("\n") == 1
    assert captured.out == ""
    assert read_all_files(tmp_path) == expected_files


def test_predict_writes_through_symbolic_link(regression_run, tmp_path):
    regression_run.save(tmp_path)
    (tmp_path / "link.csv").symlink_to(tmp_path / "real.csv")
    input_path = write_table(tmp_path / "test.csv", TEST_INPUTS, TEST_TARGETS)
    assert predict.main([str(tmp_path), str(input_path), "--out", str(tmp_path / "link.csv")]) == 0
    assert np.array_equal(np.loadtxt(tmp_path / "real.csv", skiprows=1), regression_run.predict(TEST_INPUTS))
