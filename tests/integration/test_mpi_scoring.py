"""Scoring per-site test files under MPI, with `train --test` and with `evaluate`."""

import json

import numpy as np
import pandas as pd
import pytest

import dgd_mpi
from dgd_mpi.evaluate import main

from support.processes import run_command, run_train
from support.scoring_tables import INPUT_COLUMNS, SMALL_KERNEL, TEST_TABLE, TRAINING_TABLE

# The scores of "tromso" are withheld for its 4 rows. So are those of "oslo", or subtraction would reveal them.
TEST_TABLES_BY_SITE = {"bergen": TEST_TABLE[:900], "oslo": TEST_TABLE[900:1200], "tromso": TEST_TABLE[1200:1204]}


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sites")
    for site_index, (site, test_table) in enumerate(TEST_TABLES_BY_SITE.items()):
        for split, table in ("train", TRAINING_TABLE[site_index::3]), ("test", test_table):
            shifted_table = table[INPUT_COLUMNS].assign(y=table["y"] + site_index)
            shifted_table.to_csv(directory / f"{split}-{site}.csv", index=False)
    return directory


@pytest.fixture(scope="module")
def mpi_report(data_directory):
    """Train on three ranks into `data_directory / "run"`, and return the report."""
    flags = "--data", data_directory / "train-*.csv", "--test", data_directory / "test-*.csv", "--target", "y"
    return run_train(data_directory / "run", *flags, "--n-features", 24, "--gamma", 0.2, "--no-calibration", ranks=3)


@pytest.fixture(scope="module")
def evaluate_arguments(data_directory, mpi_report):
    return [str(data_directory / "run"), str(data_directory / "test-*.csv")]


@pytest.fixture(scope="module")
def residuals_by_site(data_directory, mpi_report):
    model = dgd_mpi.load(data_directory / "run")
    frames = {site: pd.read_csv(data_directory / f"test-{site}.csv") for site in TEST_TABLES_BY_SITE}
    return {site: model.predict(frame, site=site) - frame["y"] for site, frame in frames.items()}


def test_test_rmse_pools_files_of_all_ranks(mpi_report, residuals_by_site):
    residuals = np.concatenate(list(residuals_by_site.values()))
    assert mpi_report["test_rmse"] == pytest.approx(np.sqrt(np.mean(residuals**2)))


def test_site_rmse_is_withheld_to_protect_small_site(mpi_report, residuals_by_site):
    bergen_rmse = np.sqrt(np.mean(residuals_by_site["bergen"] ** 2))
    assert [site["test_rmse"] for site in mpi_report["sites"]] == [pytest.approx(bergen_rmse), None, None]


def test_evaluate_under_mpi_matches_single_process(evaluate_arguments, mpi_report, capsys):
    mpi_scores = json.loads(run_command("evaluate", *evaluate_arguments, "--json", ranks=3).stdout)
    assert main([*evaluate_arguments, "--json"]) == 0
    local_scores = json.loads(capsys.readouterr().out)
    for key in "rows", "rmse", "mae", "r2", "coverage":
        assert mpi_scores[key] == pytest.approx(local_scores[key]) == mpi_report["test_scores"][key]
    assert mpi_scores["sites"] == local_scores["sites"] | {"test-oslo.csv": None, "test-tromso.csv": None}


def test_evaluate_in_single_process_lists_small_site(evaluate_arguments, capsys):
    assert main(evaluate_arguments) == 0
    assert "test-tromso.csv" in capsys.readouterr().out


def test_simulator_test_scores_match_mpi(data_directory, mpi_report):
    paths = {"data": data_directory / "train-*.csv", "test": data_directory / "test-*.csv"}
    scores = dgd_mpi.run(simulate=3, target="y", **paths, **SMALL_KERNEL).report["test_scores"]
    for key in "rmse", "coverage", "width":
        assert scores[key] == pytest.approx(mpi_report["test_scores"][key], rel=1e-6)


@pytest.mark.usefixtures("mpi_report")
def test_evaluate_reports_invalid_file_of_one_rank_once(data_directory, tmp_path):
    for site in TEST_TABLES_BY_SITE:
        frame = pd.read_csv(data_directory / f"test-{site}.csv")
        frame.drop(columns=["y"] if site == "oslo" else []).to_csv(tmp_path / f"{site}.csv", index=False)
    result = run_command("evaluate", data_directory / "run", tmp_path / "*.csv", ranks=3, status=2)
    assert result.stderr.count("oslo.csv has no column 'y'") == 1
