"""Runs with the site as an input: predictions for known and unknown sites, and the test error of each site."""

import numpy as np
import pandas as pd
import pytest

import dgd_mpi
from dgd_mpi import predict
from dgd_mpi.errors import UnfamiliarInputWarning

from support.processes import run_train
from support.references import compute_rmse
from support.town_table import TOWNS, make_town_table, split_by_town

FAST_OPTIONS = {"n_features": 64, "method": "cg"}
SHARED_MODEL_WARNING = "the model that all sites share"
TEST_TABLE = make_town_table(2000, 1)

pytestmark = pytest.mark.filterwarnings(f"ignore:.*{SHARED_MODEL_WARNING}")


def compute_test_rmse(model, frame):
    return compute_rmse(model.predict(frame), frame["y"])


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Holds all.csv, which has a site column, and a training file and a test file for each town."""
    directory = tmp_path_factory.mktemp("towns")
    make_town_table().to_csv(directory / "all.csv", index=False)
    for prefix, frame in ("train", make_town_table()), ("test", make_town_table(400, 1)):
        for town, town_frame in frame.groupby("town"):
            town_frame.drop(columns="town").to_csv(directory / f"{prefix}-{town}.csv", index=False)
    return directory


def run_with_site_column(directory, **options):
    return dgd_mpi.run(data=directory / "all.csv", target="y", site_column="town", **options, **FAST_OPTIONS)


@pytest.fixture(scope="module")
def site_run(directory):
    return run_with_site_column(directory, simulate=2)


@pytest.fixture(scope="module")
def baseline_run(directory):
    """The same run without the site as an input."""
    return run_with_site_column(directory, simulate=2, drop="town")


def test_site_feature_reduces_error_at_known_sites(site_run, baseline_run):
    assert baseline_run.model.encoding.site_names == []
    assert compute_test_rmse(site_run, TEST_TABLE) < 0.15
    assert compute_test_rmse(baseline_run, TEST_TABLE) > 0.6


def test_shared_model_is_mean_of_site_predictions(site_run):
    expected = np.mean([site_run.predict(TEST_TABLE, site=town) for town in TOWNS], axis=0)
    np.testing.assert_allclose(site_run.predict(TEST_TABLE.drop(columns="town")), expected, atol=1e-9)


def test_predict_uses_shared_model_for_unknown_site(site_run):
    expected = site_run.predict(TEST_TABLE.drop(columns="town"))
    with pytest.warns(UnfamiliarInputWarning, match="'town'.*unseen"):
        np.testing.assert_array_equal(site_run.predict(TEST_TABLE.assign(town="Ely")), expected)
    np.testing.assert_array_equal(site_run.model.predict(TEST_TABLE, site="Ely"), expected)


def test_site_argument_overrides_site_column(site_run):
    expected = site_run.predict(TEST_TABLE.assign(town="Cork"))
    np.testing.assert_array_equal(site_run.model.predict(TEST_TABLE, site="cork"), expected)


@pytest.fixture(scope="module")
def mpi_report(directory):
    """The report of a run with one rank for each town's files. The run is saved in the subdirectory "run"."""
    file_flags = "--data", directory / "train-*.csv", "--test", directory / "test-*.csv", "--target", "y"
    model_flags = "--n-features", FAST_OPTIONS["n_features"], "--method", FAST_OPTIONS["method"]
    return run_train(directory / "run", *file_flags, *model_flags, ranks=4)


def test_site_files_under_mpi_match_simulator(mpi_report, directory):
    paths = {"data": directory / "train-*.csv", "test": directory / "test-*.csv"}
    expected_report = dgd_mpi.run(**paths, target="y", simulate=4, **FAST_OPTIONS).report
    assert mpi_report["test_rmse"] == pytest.approx(expected_report["test_rmse"], rel=1e-9)
    assert mpi_report["test_rmse"] < 0.15


def test_site_flag_reproduces_site_test_rmse(mpi_report, directory, capsys):
    test_path = directory / "test-Cork.csv"
    assert predict.main([str(directory / "run"), str(test_path), "--site", "Cork"]) == 0
    output = capsys.readouterr()
    test_rmse = compute_rmse(np.array(output.out.split()[1:], float), pd.read_csv(test_path)["y"])
    assert test_rmse == pytest.approx(mpi_report["sites"][2]["test_rmse"], rel=1e-5)
    assert output.err == ""


@pytest.mark.usefixtures("mpi_report")
def test_predict_command_warns_without_site_flag(directory, capsys):
    assert predict.main([str(directory / "run"), str(directory / "test-Cork.csv")]) == 0
    assert SHARED_MODEL_WARNING in capsys.readouterr().err


def test_test_table_is_partitioned_by_site_column(directory, tmp_path):
    test_frame = make_town_table(400, 1)
    test_frame.to_csv(tmp_path / "test.csv", index=False)
    run = run_with_site_column(directory, simulate=4, test=tmp_path / "test.csv")
    expected = [compute_test_rmse(run, town_frame) for town_frame in split_by_town(test_frame)]
    assert [site["test_rmse"] for site in run.report["sites"]] == pytest.approx(expected, rel=1e-5)


def test_test_table_with_unknown_site_is_scored_completely(directory, tmp_path):
    make_town_table(400, 1).replace("Ayr", "Ely").to_csv(tmp_path / "test.csv", index=False)
    assert run_with_site_column(directory, simulate=4, test=tmp_path / "test.csv").report["test_rows"] == 400


@pytest.fixture(scope="module")
def shop_table():
    """4,000 rows of 100 shops, followed by the nine rows of "shop777"."""
    rng = np.random.default_rng(0)
    shop_indices = np.append(rng.integers(100, size=4000), np.full(9, 777))
    frame = pd.DataFrame({"a": rng.normal(size=len(shop_indices)), "shop": [f"shop{index}" for index in shop_indices]})
    return frame.assign(y=frame["a"] + rng.normal(size=778)[shop_indices] + rng.normal(0, 0.1, len(frame)))


@pytest.fixture(scope="module")
def shop_run(shop_table, directory):
    shop_table.to_csv(directory / "shops.csv", index=False)
    return dgd_mpi.run(data=directory / "shops.csv", target="y", site_column="shop", simulate=3, **FAST_OPTIONS)


@pytest.fixture(scope="module")
def saved_shop_model(shop_run, directory):
    shop_run.save(directory / "shop-run")
    return dgd_mpi.load(directory / "shop-run")


def test_many_sites_are_encoded_in_one_column(saved_shop_model, shop_run):
    assert saved_shop_model.encoding == shop_run.model.encoding
    assert saved_shop_model.encoding.encoded_column_count == 2
    assert len(saved_shop_model.encoding.site_names) == 100


def test_site_below_min_subject_count_is_not_stored(saved_shop_model, shop_run):
    assert "shop777" not in str(saved_shop_model.encoding.to_json()) + str(shop_run.report)


def test_model_with_many_sites_learns_site_offsets(saved_shop_model, shop_table):
    assert compute_test_rmse(saved_shop_model, shop_table[:4000]) < 0.15


def test_shared_model_with_many_sites_uses_mean_offset(saved_shop_model, shop_table):
    inputs, targets = shop_table["a"], shop_table["y"]
    baseline_rmse = compute_rmse(inputs + (targets - inputs).mean(), targets)
    assert compute_rmse(saved_shop_model.predict(shop_table[["a"]]), targets) < 1.03 * baseline_rmse


def test_fit_sites_takes_site_names_from_dict_keys():
    inputs = {town: town_frame.drop(columns="town") for town, town_frame in make_town_table().groupby("town")}
    targets = {town: inputs[town].pop("y") for town in reversed(TOWNS)}
    model = dgd_mpi.fit_sites(inputs, targets, **FAST_OPTIONS).model
    assert model.encoding.site_names == TOWNS
    assert np.abs(model.predict(inputs["Ayr"], site="Ayr") - targets["Ayr"]).mean() < 0.15
