"""The aggregates that report.json stores for plots: confusion matrix, binned curves, effects and importances."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import dgd_mpi
from dgd_mpi.models.model import Model

from support.scoring_tables import INPUT_COLUMNS, SMALL_KERNEL, TEST_TABLE, TRAINING_TABLE

SMALL_TEST_TABLE = TEST_TABLE[:120]
WARD_EFFECTS = {"a": -1, "b": 0, "c": 1}


@pytest.fixture(scope="module")
def classifier_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tables")
    TRAINING_TABLE.to_csv(directory / "train.csv", index=False)
    SMALL_TEST_TABLE.to_csv(directory / "test.csv", index=False)
    paths = {"data": directory / "train.csv", "test": directory / "test.csv"}
    dropped_columns = ["w", "y", "visits", "kind"]
    return dgd_mpi.run(simulate=3, target="ill", loss="logistic", drop=dropped_columns, **paths, **SMALL_KERNEL)


def test_confusion_matrix_withholds_cells_below_min_count(classifier_run):
    exact_matrix = metrics.confusion_matrix(SMALL_TEST_TABLE["ill"], classifier_run.predict(SMALL_TEST_TABLE))
    expected = [[None if 0 < count < 10 else count for count in row] for row in exact_matrix]
    assert classifier_run.report["test_scores"]["confusion"] == expected
    assert "<10" in classifier_run.summary()


def test_prediction_curve_averages_bins_of_min_count(classifier_run):
    (curve,) = classifier_run.report["test_scores"]["against_actual"]
    assert min(curve["rows"]) >= 10
    probabilities = classifier_run.model.predict_proba(SMALL_TEST_TABLE)[:, 1]
    is_positive = SMALL_TEST_TABLE["ill"] == "yes"
    row_indices_by_bin = np.split(np.argsort(probabilities), np.cumsum(curve["rows"])[:-1])
    assert curve["predicted"] == pytest.approx([probabilities[indices].mean() for indices in row_indices_by_bin])
    assert curve["actual"] == pytest.approx([is_positive[indices].mean() for indices in row_indices_by_bin])


def test_prediction_curve_counts_subjects_instead_of_rows():
    rng = np.random.default_rng(0)
    subject_ids = np.repeat(np.arange(60), 20)
    frame = pd.DataFrame({"patient": subject_ids, "a": rng.normal(size=60)[subject_ids] + rng.normal(size=1200) / 100})
    run = dgd_mpi.fit(
        frame, frame["a"].to_numpy() + rng.normal(size=1200) / 10, simulate=3, features="linear", hold_out="group"
    )
    assert min(run.report["held_out_scores"]["against_actual"][0]["rows"]) >= 10 * 20


@pytest.fixture(scope="module")
def time_series_report():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"dose": rng.uniform(0, 10, 1500), "ward": rng.choice(list(WARD_EFFECTS), 1500)})
    frame["day"] = pd.date_range("2020-01-01", periods=1500)
    targets = np.sin(frame["dose"] / 2) + frame["ward"].map(WARD_EFFECTS) + rng.normal(size=1500) / 10
    return dgd_mpi.fit(frame, targets, simulate=3, n_features=64, hold_out="time").report


def test_effect_curves_match_true_effects_up_to_constant(time_series_report):
    curves = {curve["name"]: (curve["at"], *curve["effects"].values()) for curve in time_series_report["effects"]}
    doses, dose_effects = curves["dose"]
    assert np.ptp(dose_effects - np.sin(np.array(doses) / 2)) < 0.1
    wards, ward_effects = curves["ward"]
    assert np.ptp(np.subtract(ward_effects, [WARD_EFFECTS[ward] for ward in wards])) < 0.1


def test_time_curve_partitions_validation_error(time_series_report):
    curve = time_series_report["held_out_scores"]["over_time"]
    assert "2023-04" < curve["labels"][0] < curve["labels"][-1] < "2024-02-09"
    pooled_mse = np.average(np.square(curve["rmse"]), weights=curve["rows"])
    assert pooled_mse == pytest.approx(time_series_report["validation_rmse"] ** 2)


def test_importance_detects_category_constant_within_sites(monkeypatch):
    scored_inputs, predict_scores = [], Model.scores

    def record_inputs(model, inputs):
        scored_inputs.append(inputs[:])
        return predict_scores(model, inputs)

    monkeypatch.setattr(Model, "scores", record_inputs)
    frames = [TRAINING_TABLE[INPUT_COLUMNS][site::4].assign(region="ns"[site % 2]) for site in range(4)]
    targets = [frame["a"].to_numpy() + 2 * (site % 2) for site, frame in enumerate(frames)]
    importances = dgd_mpi.fit_sites(frames, targets, features="linear", drop=["site"]).model.importances
    assert [importances["a"], importances["region"]] == pytest.approx([0.5, 0.5], abs=0.05)
    assert set(np.vstack(scored_inputs)[:, 3:5].flat) == {0, 1}  # the permuted "region" is still one-hot
