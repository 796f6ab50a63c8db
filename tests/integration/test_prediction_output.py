"""The output of the predict command: the columns of --keep and --interval, and the files that --out may replace."""

import csv
import io
import shutil

import numpy as np
import pandas as pd
import pytest

import dgd_mpi
from dgd_mpi import predict

from support.datasets import make_smooth_data
from support.processes import FIXTURES_DIRECTORY

INPUTS, TARGETS = make_smooth_data(900)
TABLE = pd.DataFrame(INPUTS, columns=["a", "b", "c"]).assign(y=TARGETS)
MODEL_OPTIONS = {"n_features": 32, "gamma": 0.2}


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("model") / "run"
    dgd_mpi.fit(TABLE.drop(columns="y"), TABLE["y"], out=directory, simulate=3, **MODEL_OPTIONS)
    return directory


@pytest.fixture
def table_path(tmp_path):
    TABLE.to_csv(tmp_path / "new.csv", index=False)
    return tmp_path / "new.csv"


def run_predict(*arguments):
    """Run the command in this process, and return its exit status."""
    return predict.main(list(map(str, arguments)))


def read_output_rows(capsys):
    return list(csv.reader(io.StringIO(capsys.readouterr().out, newline="")))


@pytest.mark.parametrize(
    "values",
    [["007", "1e3", "12345678901234567890", "NA", "", "-5", "1.50"], ["a,b", 'say "x"', "two\nlines", "é "]],
    ids=["numeric-strings", "special-characters"],
)
def test_keep_copies_values_verbatim(values, run_directory, tmp_path, capsys):
    frame = TABLE[: len(values)].assign(ref=values)
    frame.to_csv(tmp_path / "new.csv", index=False)
    frame.to_parquet(tmp_path / "new.parquet")
    expected_numbers = [frame["y"], dgd_mpi.load(run_directory).predict(frame)]
    for file_name in "new.csv", "new.parquet":
        assert run_predict(run_directory, tmp_path / file_name, "--keep", "REF", "y") == 0
        header, *rows = read_output_rows(capsys)
        assert header == ["ref", "y_actual", "y"]
        assert [row[0] for row in rows] == values
        np.testing.assert_allclose(np.array(rows)[:, 1:].astype(float).T, expected_numbers)


def test_keep_escapes_spreadsheet_formulas(run_directory, tmp_path, capsys):
    TABLE[:3].assign(**{"=ref": ["ok", "=1+1", "@x"]}).to_csv(tmp_path / "new.csv", index=False)
    assert run_predict(run_directory, tmp_path / "new.csv", "--keep", "=ref") == 0
    assert [row[0] for row in read_output_rows(capsys)] == ["'=ref", "ok", "'=1+1", "'@x"]


def test_keep_rejects_absent_column(run_directory, table_path, capsys):
    assert run_predict(run_directory, table_path, "--keep", "id") == 2
    assert "--keep id" in capsys.readouterr().err


def test_interval_columns_match_python_interfaces(run_directory, table_path, capsys):
    assert run_predict(run_directory, table_path, "--interval", 0.8) == 0
    header, *rows = read_output_rows(capsys)
    assert header == ["y", "y_lower", "y_upper"]
    bounds = np.array(rows, float).T[1:]
    np.testing.assert_allclose(bounds, dgd_mpi.load(run_directory).predict_interval(TABLE, 0.8))
    estimator = dgd_mpi.DecentralisedRegressor(3, **MODEL_OPTIONS).fit(INPUTS, TARGETS)
    np.testing.assert_allclose(bounds, estimator.predict_interval(INPUTS, 0.8), atol=1e-6)


def test_interval_rejects_percentage(run_directory, table_path):
    assert run_predict(run_directory, table_path, "--interval", 90) == 2


def copy_stored_run(name, directory):
    return shutil.copytree(FIXTURES_DIRECTORY / "format-1" / name, directory / name)


def test_out_never_overwrites_run_files(run_directory, table_path, tmp_path, capsys):
    finished_directory = copy_stored_run("finished", tmp_path)
    unfinished_directory = copy_stored_run("unfinished", tmp_path)
    renamed_model_path = shutil.copy(finished_directory / "model.npz", tmp_path / "best.bin")
    (finished_directory / "history.csv").write_text("iteration\n")
    link_path = tmp_path / "link.csv"
    link_path.symlink_to(finished_directory / "history.csv")

    for path in *finished_directory.iterdir(), *unfinished_directory.iterdir(), renamed_model_path, link_path:
        original_content = path.read_bytes()
        assert run_predict(run_directory, table_path, "--out", path) == 2
        assert "would overwrite" in capsys.readouterr().err
        assert path.read_bytes() == original_content
    assert run_predict(run_directory, table_path, "--out", unfinished_directory / "report.json") == 2


def test_out_overwrites_earlier_predictions_in_run_directory(run_directory, table_path, tmp_path):
    output_path = copy_stored_run("finished", tmp_path) / "predictions.csv"
    assert [run_predict(run_directory, table_path, "--out", output_path) for _ in range(2)] == [0, 0]
