"""Scores on test rows do not disclose a small group of subjects, or a subject with a dominant weight."""

import json

import numpy as np
import pytest

from dgd_mpi import InputError

from support.town_tables import make_town_table, train_on_tables


@pytest.mark.parametrize("agent_count", [2, 5])
def test_report_omits_site_of_one_subject(tmp_path, agent_count):
    table = make_town_table(1000).assign(patient=np.arange(1000) // 4)
    table.loc[:299, ["town", "patient"]] = "Meier", 0
    report = train_on_tables(tmp_path, table, table, agent_count, site_column="town", group_column="patient").report
    assert "Meier" not in json.dumps(report)
    if agent_count == 5:  # the site then has an agent to itself
        (site,) = [site for site in report["sites"] if site["rows"] == 300]
        assert site["test_scores"] is site["held_out_scores"] is None


@pytest.fixture
def patient_table():
    return make_town_table().assign(patient=np.arange(400) // 4)


def test_test_file_requires_subject_column(tmp_path, patient_table):
    with pytest.raises(InputError, match=r"test\.csv has no column 'patient'"):
        train_on_tables(tmp_path, patient_table, patient_table.drop(columns="patient"), group_column="patient")


def test_scores_of_one_test_subject_are_withheld(tmp_path, patient_table):
    run = train_on_tables(tmp_path, patient_table, patient_table.assign(patient=1), group_column="patient")
    assert run.report["test_scores"] is run.report["worst_agent_test_rmse"] is None
    assert "The test rows describe fewer than 10 subjects" in run.summary()


def make_table_with_heavy_row(weight):
    """Return a table with unit weights, except for `weight` on an outlier in the town "bern"."""
    table = make_town_table(2000, seed=1).assign(w=1.0)
    table.loc[0, ["w", "y", "town"]] = weight, 1234, "bern"
    return table


def test_aggregates_dominated_by_heavy_row_are_withheld(tmp_path):
    tables = make_town_table(800).assign(w=1.0), make_table_with_heavy_row(700)
    report = train_on_tables(tmp_path, *tables, simulate=4, weight_column="w", site_column="town").report
    (curve,) = report["test_scores"]["against_actual"]
    assert max(curve["actual"]) < 20
    assert len(curve["actual"]) >= 15
    withheld_sites = [site["name"] for site in report["sites"] if site["test_scores"] is None]
    assert len(withheld_sites) == 2
    assert "bern" in withheld_sites


def test_overall_scores_dominated_by_heavy_row_are_withheld(tmp_path):
    tables = make_town_table(800).assign(w=1.0), make_table_with_heavy_row(1e9)
    assert train_on_tables(tmp_path, *tables, weight_column="w").report["test_scores"] is None


def test_training_rejects_dominant_row_weight(tmp_path):
    with pytest.raises(InputError, match="A few subjects hold most of the row weight"):
        train_on_tables(tmp_path, make_table_with_heavy_row(1e9), weight_column="w")
