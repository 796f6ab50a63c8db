"""The methods study, which compares whole training runs."""

import numpy as np
import pandas as pd
import pytest

import dgd_mpi
from dgd_mpi.study import main

from support.datasets import make_smooth_data, write_table
from support.studies import assert_is_png

SMALL_SETTINGS = {
    "n_features": 16,
    "gamma": 0.5,
    "whitening": 1e-3,
    "iterations": 12,
    "simulate": 4,
    "topology": "ring",
}
SMALL_FLAGS = [f"--{name.replace('_', '-')}={value}" for name, value in SMALL_SETTINGS.items()]


def run_methods_study(output_directory, *flags):
    """Run the study, check that it wrote its plot, and return its learning curves and its summary."""
    assert main(["methods", "--out", str(output_directory), *map(str, flags)]) == 0
    assert_is_png(output_directory / "methods.png")
    return pd.read_csv(output_directory / "methods.csv"), pd.read_csv(output_directory / "methods-summary.csv")


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_methods_study_final_error_matches_train_report(tmp_path, loss):
    paths = {}
    for seed, name in enumerate(("data", "test")):
        inputs, targets = make_smooth_data(200, seed)
        paths[name] = write_table(tmp_path / f"{name}.csv", inputs, targets if loss == "squared" else targets > 0.5)
    flags = "--data", paths["data"], "--test", paths["test"], "--target", "y", "--loss", loss, "--repeats", 1
    curves, summary = run_methods_study(tmp_path, *flags, *SMALL_FLAGS, "--compare", "local", "dgd --compress int8")
    for row_index, settings in enumerate([{"method": "local"}, {"method": "dgd", "compress": "int8"}]):
        report = dgd_mpi.run(target="y", loss=loss, **paths, **SMALL_SETTINGS, **settings).report
        assert summary.error[row_index] == pytest.approx(report["worst_agent_test_rmse"], rel=1e-5)
        assert summary.bytes[row_index] == report["bytes"]
    assert curves.iteration.max() == 12


def test_methods_study_reports_diverging_setting_on_synthetic_problem(tmp_path, capsys):
    compared_settings = "dgd", "dgd --step-size 50 --iterations 30", "gradient-tracking"
    flags = "--agents", 4, "--samples-per-agent", 32, "--repeats", 2
    curves, summary = run_methods_study(tmp_path, *flags, "--compare", *compared_settings)
    assert list(summary.setting) == ["dgd", "gradient-tracking"]
    assert "Diverged in 2 of 2: dgd --step-size 50" in capsys.readouterr().out
    diverging_errors = curves[curves.diverged & (curves.repeat == 0)].error
    assert len(diverging_errors) > 1
    assert diverging_errors.is_monotonic_increasing
    risks = [dgd_mpi.run(simulate=4, samples_per_agent=32, seed=seed).report["excess_risk"] for seed in (0, 1)]
    assert summary.error[0] == pytest.approx(np.mean(risks))


def test_methods_study_without_test_file_covers_every_stage(tmp_path):
    data_path = write_table(tmp_path / "data.csv", *make_smooth_data(400))
    flags = "--data", data_path, "--target", 4, "--agents", 3, "--n-features", 32, "--gamma", 0.5, "--repeats", 1
    compared_settings = "exact-diffusion", "exact-diffusion --deal sorted:x1"
    curves, summary = run_methods_study(tmp_path, *flags, "--compare", *compared_settings)
    assert set(curves.stage) == {"stopping", *(f"fold {number}" for number in range(2, 6)), "training"}
    assert (summary.job_bytes > summary.bytes_of_all_stages).all()
    assert (summary.bytes_of_all_stages > summary.bytes).all()
    assert (summary.error < 0.5).all()  # the target's standard deviation is 0.95


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        pytest.param("dgdd", "there is no method", id="unknown-method"),
        pytest.param("cg --compress int4", "does not gossip", id="incompatible-flag"),
        pytest.param("dgd --seed 4", "--seed must be the same for all compared settings", id="shared-flag"),
        pytest.param("dgd --resume", "writes no run directories", id="resume"),
        pytest.param("dgd 'open", "quotation", id="unclosed-quote"),
    ],
)
def test_methods_study_rejects_invalid_setting(tmp_path, capsys, setting, message):
    assert main(["methods", "--out", str(tmp_path), "--compare", "dgd", setting]) == 2
    assert message in capsys.readouterr().err
