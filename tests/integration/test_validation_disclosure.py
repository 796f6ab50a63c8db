"""Validation errors that are withheld for privacy appear in no output of a run."""

import json

import numpy as np
import pytest

import dgd_mpi
from dgd_mpi.errors import InterruptedRunError
from dgd_mpi.io.archive import read_archive
from dgd_mpi.reporting.html.saved_run import read_run

pytestmark = pytest.mark.usefixtures("skip_explanations")

LINEAR_SETTINGS = {"features": "linear", "simulate": 2}


def sample_rows(row_count):
    rng = np.random.default_rng(7)
    inputs = rng.uniform(-1, 1, (row_count, 2))
    return inputs, inputs[:, 0] + (inputs[:, 1] > 0) + 0.1 * rng.normal(size=row_count)


def create_weights(heavy_weight):
    return np.where(np.arange(400) == 1, heavy_weight, 1.0)


def list_validation_errors(value):
    """Return the values of all keys, at any depth, that name an error on validation rows."""
    if isinstance(value, list):
        return [error for item in value for error in list_validation_errors(item)]
    if not isinstance(value, dict):
        return []
    prefixes = "validation_", "farthest_agent_validation_", "kernel_rmse", "alone_", "held_out_scores", "baselines"
    errors = [item for key, item in value.items() if key.startswith(prefixes) and item is not None]
    return errors + list_validation_errors(list(value.values()))


@pytest.mark.parametrize(
    ("row_count", "settings"),
    [(40, {"simulate": 3}), (400, {"sample_weight": create_weights(300), **LINEAR_SETTINGS})],
    ids=["few_subjects_blend", "dominant_weight_kernel"],
)
def test_withheld_validation_errors_are_in_no_output(tmp_path, capsys, row_count, settings):
    records = []
    run = dgd_mpi.fit(
        *sample_rows(row_count),
        out=tmp_path / "run",
        quiet=False,
        observer=lambda record, *_: records.append(record),
        **settings,
    )
    output = capsys.readouterr().out
    stored_report = json.loads((tmp_path / "run" / "report.json").read_text())

    assert "are withheld for privacy" in output
    assert list_validation_errors([stored_report, run.history, records]) == []
    assert "validation" not in (tmp_path / "run" / "history.csv").read_text()
    progress_lines = [line for line in output.splitlines() if "  iteration " in line]
    expected_text = "error withheld" if "sample_weight" in settings else "training RMSE"  # the heavy row is trained on
    assert any("stopping" in line and expected_text in line for line in progress_lines)
    assert not any("validation" in line for line in progress_lines)
    stage_histories = read_run(tmp_path / "run").stage_histories  # the source of the HTML learning curves
    assert list_validation_errors(stage_histories) == []


def test_unfinished_run_stores_no_readable_withheld_error(tmp_path):
    with pytest.raises(InterruptedRunError):
        dgd_mpi.fit(*sample_rows(40), out=tmp_path, wall_time=1e-9, **LINEAR_SETTINGS)
    metadata, _ = read_archive(tmp_path / "checkpoint.npz", "checkpoint", 3)
    assert metadata["history"]
    assert list_validation_errors(metadata["history"]) == []
    assert b"validation_loss" not in (tmp_path / "checkpoint.npz").read_bytes()


def test_dominated_fold_withholds_history_but_not_pooled_scores():
    run = dgd_mpi.fit(*sample_rows(400), sample_weight=create_weights(100), **LINEAR_SETTINGS)
    assert run.report["validation_rmse"] > 0
    assert list_validation_errors(run.history) == []


def test_dominated_training_fold_withholds_training_error():
    records = []
    weights = np.where(np.arange(400) == 0, 300, 1.0)  # 5.4 effective subjects in all rows, and 4 in a fold
    keywords = {"iterations": 3, "observer": lambda record, *_: records.append(record), **LINEAR_SETTINGS}
    run = dgd_mpi.fit(*sample_rows(400), sample_weight=weights, **keywords)
    assert run.report["training_rmse"] is None
    assert records
    assert not any("training_rmse" in key or key == "sums" for record in records + run.history for key in record)


def test_released_validation_errors_are_in_history(capsys):
    run = dgd_mpi.fit(*sample_rows(400), sample_weight=create_weights(2), quiet=False, **LINEAR_SETTINGS)
    assert all(record["validation_rmse"] > 0 for record in run.history if record["stage"] == "stopping")
    assert any("stopping" in line and "validation RMSE" in line for line in capsys.readouterr().out.splitlines())
