"""The speed-up and calibration results in the report of a real job."""

import json

import pytest

import dgd_mpi

from support.datasets import make_smooth_data, write_table
from support.processes import run_train


def test_row_gradient_run_is_timed_on_training_loop(tmp_path):
    flags = "--gradient", "rows", "--iterations", 8, "--straggler", "1:0.02", "--calibration-seconds", 0.01
    flags += "--samples-per-agent", 500, "--calibration-memory", 1, "--n-features", 500
    speedup = run_train(tmp_path, *flags, ranks=2)["speedup"]
    assert speedup["source"] == "training loop"
    assert (speedup["share_of_shard_timed"], speedup["share_of_rows_timed"]) == (1, 0.5)
    assert speedup["network_iteration_seconds"] >= 0.02
    assert "whole" not in speedup  # the iteration count did not come from Theorem 1


def test_time_to_error_speedup_uses_theorem_iteration_counts(tmp_path):
    speedup = run_train(tmp_path, "--calibration-seconds", 0.01, ranks=2)["speedup"]
    time_to_error = speedup["whole"]
    expected = speedup["predicted"] * time_to_error["t_single"] / time_to_error["t_distributed"]
    assert time_to_error["predicted"] == pytest.approx(expected)


def test_time_to_error_speedup_is_absent_for_other_methods(tmp_path):
    assert "whole" not in run_train(tmp_path, "--method", "admm", "--calibration-seconds", 0.01, ranks=2)["speedup"]


@pytest.mark.parametrize("flags", [("--method", "local"), ("--batch-size", 8)], ids=["no-gossip", "mini-batch"])
def test_speedup_is_absent_where_formula_does_not_apply(tmp_path, flags):
    speedup = run_train(tmp_path, *flags, ranks=2)["speedup"]
    assert [speedup[key] for key in ("measured", "projected", "predicted")] == [None] * 3
    assert "formula is for" in speedup["explanation"]


@pytest.fixture(scope="module")
def simulated_report():
    return json.loads(json.dumps(dgd_mpi.run(simulate=4, topology="ring", samples_per_agent=32).report))


def test_simulated_report_has_public_keys(simulated_report):
    report = simulated_report
    assert (report["agents"], report["samples"], report["method"]) == (4, [32] * 4, "dgd")
    assert min(report["iterations"], report["step_size"], report["timing"]["iteration_seconds"]) > 0
    assert report["excess_risk"] == max(site["excess_risk"] for site in report["sites"])
    assert (report["graph"]["sigma2"], report["graph"]["degree"]) == (pytest.approx(1 / 3), 3)
    assert report["oversubscribed"] is False
    assert [report[key] for key in ("validation_rmse", "test_rmse", "worst_agent_test_rmse")] == [None] * 3


def test_simulated_report_has_no_speedup(simulated_report):
    assert [simulated_report["timing"][key] for key in ("sample_seconds", "exchange_seconds", "tau")] == [None] * 3
    assert [simulated_report["speedup"][key] for key in ("predicted", "measured")] == [None] * 2


def test_whole_job_on_one_rank_matches_single_process_iterations(tmp_path):
    training_path = write_table(tmp_path / "train.csv", *make_smooth_data(600))
    test_path = write_table(tmp_path / "test.csv", *make_smooth_data(200, seed=1))
    flags = "--data", training_path, "--test", test_path, "--target", "y", "--n-features", 32, "--method", "dgd"
    whole_job = run_train(tmp_path / "run", *flags, "--whole-job", "--no-calibration", ranks=1)["speedup"]["whole_job"]
    assert whole_job["t_single"] == whole_job["t_distributed"]
    assert whole_job["single"]["reached"]
    assert whole_job["measured"] == pytest.approx(whole_job["single"]["seconds"] / whole_job["network_seconds"])


@pytest.mark.slow
def test_whole_job_on_ring_reports_extra_iterations(tmp_path):
    flags = "--topology", "ring", "--samples-per-agent", 32, "--whole-job", "--no-calibration"
    report = run_train(tmp_path, *flags, ranks=4)
    whole_job, theory = report["speedup"]["whole_job"], report["theory"]
    assert whole_job["t_single"] == theory["single_machine_iterations"]
    assert whole_job["t_distributed"] == theory["iterations"]
    assert whole_job["t_single"] < whole_job["t_distributed"]


@pytest.mark.slow
def test_calibration_amortizes_delay_over_local_steps(tmp_path):
    report = run_train(tmp_path, "--local-steps", 10**7, "--iterations", 20, "--delay", 0.01, ranks=2)
    assert 0.01 <= 10**7 * report["timing"]["exchange_seconds"] < 10
