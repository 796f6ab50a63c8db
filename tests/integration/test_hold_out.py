"""The hold-out of a whole run: its flags, and that the validation error estimates the error on new subjects."""

import numpy as np
import pandas as pd
import pytest

import dgd_mpi
from dgd_mpi import InputError

from support.hold_out_tables import (
    DATES,
    make_independent_table,
    make_near_duplicate_table,
    make_panel_table,
    rename_subject_column,
    shuffle_rows,
)
from support.processes import run_train
from support.references import compute_rmse

NEAR_DUPLICATE_TEXT = "near-duplicates"
REQUESTED_SPLIT_TEXT = "as requested"
SCHEMA = {"fields": [{"name": "patient"}, {"name": "date", "type": "date"}], "primaryKey": ["patient", "date"]}
DEFAULT_MODEL = pytest.param({}, id="default", marks=pytest.mark.slow)


def fit_frame(frame, **options):
    return dgd_mpi.fit(frame.drop(columns="y"), frame["y"], **options)


def format_unwrapped_summary(run):
    return " ".join(run.summary().split())


@pytest.mark.parametrize(
    ("options", "expected_kind", "expected_columns"),
    [
        pytest.param({"hold_out": "group"}, "group", ["patient"], id="group"),
        pytest.param({"hold_out": "random"}, "random", [], id="random"),
        pytest.param({"hold_out": "time"}, "time", ["date"], id="time"),
        pytest.param({"time_column": "d"}, "time", ["d"], id="time-column"),
        pytest.param({"schema": SCHEMA}, "time", ["date"], id="schema"),
        pytest.param({"group_column": "ward"}, "group", ["ward"], id="group-column"),
    ],
)
def test_hold_out_options_override_inferred_split(options, expected_kind, expected_columns):
    frame = rename_subject_column(make_panel_table(), "patient").assign(date=DATES, ward=np.arange(600) % 50)
    run = fit_frame(frame, simulate=2, features="linear", **options)
    hold_out = run.report["hold_out"]
    assert (hold_out["kind"], hold_out["columns"]) == (expected_kind, expected_columns)
    assert hold_out["explanation"][1:] in format_unwrapped_summary(run)  # the summary capitalises the first letter
    assert REQUESTED_SPLIT_TEXT in hold_out["explanation"]
    assert len(run.report["scenarios"]) == 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        pytest.param({"hold_out": "time"}, "--time-column", id="no-time-column"),
        pytest.param({"hold_out": "group"}, "--group-column", id="no-group-column"),
        pytest.param({"group_column": "absent"}, "no such column", id="unknown-column"),
        pytest.param({"time_column": "a", "hold_out": "random"}, "cannot be combined with", id="conflicting-kind"),
        pytest.param({"hold_out": "random", "plain": True}, "does not apply", id="plain"),
    ],
)
def test_fit_rejects_infeasible_hold_out(options, cause):
    with pytest.raises(InputError, match=cause):
        fit_frame(make_independent_table(), **options)


@pytest.mark.parametrize("model_options", [DEFAULT_MODEL, pytest.param({"n_features": 256}, id="kernel")])
@pytest.mark.parametrize("subject_column", ["patient", None], ids=["with-id", "without-id"])
def test_validation_rmse_matches_new_subjects(subject_column, model_options):
    panel, test_frame = shuffle_rows(make_panel_table(200)), make_panel_table(2000, 1, seed=1)
    frame = rename_subject_column(panel, subject_column) if subject_column else panel.drop(columns="subject_index")
    run = fit_frame(frame, simulate=3, **model_options)
    test_rmse = compute_rmse(run.predict(test_frame), test_frame["y"])
    assert test_rmse < 1.1  # the subject effects have standard deviation 1
    assert run.report["validation_rmse"] == pytest.approx(test_rmse, rel=0.2)


@pytest.mark.slow
def test_validation_rmse_matches_new_subjects_despite_near_duplicates():
    run = fit_frame(make_near_duplicate_table(400, 4), simulate=3)
    test_frame = make_near_duplicate_table(2000, 1, seed=1)
    test_rmse = compute_rmse(run.predict(test_frame), test_frame["y"])
    assert run.report["validation_rmse"] == pytest.approx(test_rmse, rel=0.15)
    assert NEAR_DUPLICATE_TEXT in format_unwrapped_summary(run)


@pytest.mark.slow
def test_near_duplicate_split_under_mpi_matches_simulator(tmp_path):
    path = tmp_path / "rows.csv"
    make_near_duplicate_table(200, 3).to_csv(path, index=False)
    flags = "--data", path, "--target", "y", "--features", "linear", "--no-calibration"
    report = run_train(tmp_path / "run", *flags, ranks=3)
    expected_report = dgd_mpi.run(data=path, target="y", features="linear", simulate=3).report
    assert NEAR_DUPLICATE_TEXT in report["hold_out"]["explanation"]
    assert report["validation_rmse"] == pytest.approx(expected_report["validation_rmse"])


@pytest.mark.parametrize("model_options", [DEFAULT_MODEL, pytest.param({"n_features": 64}, id="kernel")])
def test_ambiguous_group_column_reports_known_category_rmse_separately(model_options):
    frame = rename_subject_column(make_panel_table(150, 16), "unit")
    unseen_frame = rename_subject_column(make_panel_table(2000, 1, seed=1, first_subject_index=1000), "unit")
    is_test_row = np.arange(len(frame)) % 16 == 0
    run = fit_frame(frame[~is_test_row], simulate=3, **model_options)

    with pytest.warns(UserWarning, match="unseen"):
        unseen_category_rmse = compute_rmse(run.predict(unseen_frame), unseen_frame["y"])
    known_category_rmse = compute_rmse(run.predict(frame[is_test_row]), frame["y"][is_test_row])
    assert known_category_rmse < 0.3 < unseen_category_rmse < 1.1
    assert run.report["validation_rmse"] == pytest.approx(unseen_category_rmse, rel=0.2)
    assert run.report["known_label_rmse"] == pytest.approx(known_category_rmse, abs=0.1)
    assert "for new groups of 'unit' (--group-column unit)" in format_unwrapped_summary(run)


def test_time_split_supports_site_without_training_rows():
    frame = make_independent_table(900).assign(when=pd.date_range("2020-01-01", periods=900))
    sites = [frame[:400], frame[400:800], frame[800:]]
    run = dgd_mpi.fit_sites(
        [site.drop(columns="y") for site in sites], [site["y"] for site in sites], n_features=48, hold_out="time"
    )
    assert run.report["held_out"][2] == pytest.approx(100 * 7 / 9, abs=8)  # the remaining rows are calibration rows
    assert run.report["sites"][2]["alone_rmse"] is None
    assert run.report["validation_rmse"] < 0.15
