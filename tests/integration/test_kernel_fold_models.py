"""The kernel model's fold models, from which the blend and the prediction intervals get their scores."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest

import dgd_mpi
from dgd_mpi.models.kernel.config import REDUCED_KERNEL_CONFIG
from dgd_mpi.training.method_selection import SelectionReason

from support.datasets import make_smooth_data
from support.kernel_fits import record_kernel_fits


class SimulatedCrashError(Exception):
    pass


def crash_in_final_stage(record, iterates, create_model):
    if record["stage"] == "training" and record["iteration"] > 1:
        raise SimulatedCrashError


def compute_fold_errors(fit_result):
    """Return each fold model's summed squared error on its validation rows, on the standardised target scale."""
    validation, fold_errors = fit_result.validation, []
    for fold_index, dataset in enumerate(validation.validation_sets):
        predictions = fit_result.loss.apply_inverse_link(np.vstack(validation.predict_fold_scores(fold_index, dataset)))
        residuals = fit_result.target_scale.standardize_targets(predictions) - np.vstack(dataset.get_targets())
        fold_errors.append(np.square(residuals).sum(axis=0))
    return np.array(fold_errors)


def collect_fold_rmses(run, fold_count):
    """Return the validation RMSE of each fold in the history, for each iteration that early stopping could select."""
    rmses_by_stage = defaultdict(dict)
    for record in run.history:
        rmses_by_stage[record["stage"]][record["iteration"]] = record.get("validation_rmse")
    first_fold_rmses = rmses_by_stage["slower"] or rmses_by_stage["stopping"]
    if run.report["method_reason"] == SelectionReason.DGD_TRIAL_PASSED.value:
        # The trial's final iterate is then the first fold's model.
        first_fold_rmses = dict.fromkeys(first_fold_rmses, list(rmses_by_stage["trial"].values())[-1])
    folds = [first_fold_rmses, *(rmses_by_stage[f"fold {number}"] for number in range(2, fold_count + 1))]
    return [[rmses[iteration] for rmses in folds] for iteration in folds[-1]]


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_fold_scores_reproduce_validation_errors_after_resume(monkeypatch, tmp_path, loss):
    fits = record_kernel_fits(monkeypatch)
    inputs, signal = make_smooth_data(600)
    targets = np.random.default_rng(0).poisson(30 * np.exp(signal / 2))
    sites = np.split(inputs, 3), np.split(targets, 3)
    settings = {"n_features": 24, "loss": loss, "out": tmp_path, "resume": True, "checkpoint_every": 0.01}
    with pytest.raises(SimulatedCrashError):
        dgd_mpi.fit_sites(*sites, observer=crash_in_final_stage, **settings)
    run = dgd_mpi.fit_sites(*sites, **settings)

    ((fit_result, _),) = fits
    validation, compute_rmse = fit_result.validation, fit_result.target_scale.compute_rmse
    fold_errors = compute_fold_errors(fit_result)
    row_counts = [dataset.row_count for dataset in validation.validation_sets]
    assert len(row_counts) > 1
    # The report's error is computed from the fold scores too, but the history's were measured during training.
    fold_rmses = [float(compute_rmse(errors, count)) for errors, count in zip(fold_errors, row_counts, strict=True)]
    assert pytest.approx(fold_rmses, rel=5e-7) in collect_fold_rmses(run, len(row_counts))
    total_errors = fold_errors.sum(axis=0)
    assert run.report["validation_rmse"] == pytest.approx(compute_rmse(total_errors, sum(row_counts)), rel=5e-7)
    assert total_errors < 0.6 * validation.baseline_errors["mean"]


def test_fold_model_trained_on_subsample_scores_all_rows(monkeypatch):
    fits = record_kernel_fits(monkeypatch, replace(REDUCED_KERNEL_CONFIG, max_training_row_count=1500))
    run = dgd_mpi.fit(*make_smooth_data(6000), simulate=3, model="kernel", n_features=96)
    assert {record["stage"] for record in run.history} <= {"stopping", "slower", "training"}
    ((fit_result, site_data),) = fits
    scores = np.vstack(fit_result.validation.predict_fold_scores(0, site_data.dataset))
    residuals = scores - np.vstack(site_data.dataset.get_targets())
    assert len(residuals) == 6000
    assert residuals.std() < 0.11
