"""Matching test files and prediction rows to the sites of training."""

import numpy as np
import pytest

import dgd_mpi
from dgd_mpi import InputError
from dgd_mpi.errors import UnfamiliarInputWarning

from support.town_tables import LINEAR_CG, TOWN_OFFSETS, make_town_table, train_on_tables


def write_town_files(table, directory, format_filename):
    for town, rows in table.groupby("town"):
        rows.drop(columns="town").to_csv(directory / format_filename(town), index=False)


@pytest.fixture
def town_file_settings(tmp_path):
    """Write per-town files. The test files sort in the reverse order of the training files."""
    write_town_files(make_town_table(), tmp_path, lambda town: f"{town}_2023.csv")
    write_town_files(make_town_table(seed=1), tmp_path, lambda town: f"{2030 - TOWN_OFFSETS[town]}_{town}_test.csv")
    return {"data": tmp_path / "*_2023.csv", "test": tmp_path / "*_test.csv", "target": "y", "simulate": 4, **LINEAR_CG}


def test_test_files_match_sites_by_name(town_file_settings):
    run = dgd_mpi.run(**town_file_settings)
    scores = dgd_mpi.score(run, town_file_settings["test"])
    assert scores["rmse"] < 0.2
    assert run.report["test_rmse"] == pytest.approx(scores["rmse"])
    assert run.report["sites"][0]["test_rmse"] == pytest.approx(scores["sites"]["2030_bern_test.csv"]["rmse"])


def test_test_file_of_unknown_site_is_rejected(town_file_settings, tmp_path):
    (tmp_path / "2030_bern_test.csv").rename(tmp_path / "biel_test.csv")
    with pytest.raises(InputError, match=r"biel_test\.csv is named after none of the sites"):
        dgd_mpi.run(**town_file_settings)


def test_agent_with_several_sites_reads_all_their_test_files(tmp_path):
    training_table, test_table = make_town_table(), make_town_table(seed=1)
    write_town_files(test_table, tmp_path, lambda town: f"later-{town}.csv")
    run = train_on_tables(tmp_path, training_table, site_column="town", test=tmp_path / "later-*.csv")
    single_file_report = train_on_tables(tmp_path, training_table, test_table, site_column="town").report
    expected = [site["test_rmse"] for site in single_file_report["sites"]]
    assert [site["test_rmse"] for site in run.report["sites"]] == pytest.approx(expected)
    assert dgd_mpi.score(run, tmp_path / "later-*.csv")["rmse"] == pytest.approx(single_file_report["test_rmse"])


def test_predict_warns_without_matching_site(tmp_path):
    table = make_town_table()
    model = train_on_tables(tmp_path, table, site_column="town").model
    with pytest.warns(UnfamiliarInputWarning, match="no column 'town'"):
        model.predict(table[["a"]])
    with pytest.warns(UnfamiliarInputWarning, match="site=biel does not match exactly one training site"):
        model.predict(table[["a"]], site="biel")


def test_summary_notes_site_excluded_from_inputs(tmp_path):
    table = make_town_table()
    table["a"] = table["town"].map(TOWN_OFFSETS) + np.random.default_rng(0).uniform(0, 1, 400)  # identifies the town
    assert "the site is not used as an input" in train_on_tables(tmp_path, table, site_column="town").summary()
