"""--staleness over a link with real latency."""

import csv

import pytest

from support.machines import load_report
from support.ssh_hosts import delay_link, train_on_hosts

ITERATION_COUNT = 250
DELAY_MILLISECONDS = 8
PROBLEM_FLAGS = ["--source", 0.75, "--n-features", 512, "--gradient", "rows"]
PROBLEM_FLAGS += ["--iterations", ITERATION_COUNT, "--step-size", 0.3]


def read_iteration_seconds(output_directory):
    """Return the total time of the iterations, without the evaluation steps."""
    with (output_directory / "history.csv").open() as file:
        return float(list(csv.DictReader(file))[-1]["seconds"])


def read_min_wait_seconds(output_directory):
    """Return the smallest exchange time of a rank.

    The other rank also waits for this one's slower gradients, which staleness cannot hide.
    """
    with (output_directory / "timing.csv").open() as file:
        return min(float(row["seconds"]) for row in csv.DictReader(file) if row["phase"] == "exchange")


@pytest.mark.exclusive
def test_staleness_hides_delay_equal_to_gradient_time(hosts, tmp_path):
    def train_model(run_name, row_count, *flags):
        return train_on_hosts(hosts[:2], "mpich", run_name, *PROBLEM_FLAGS, "--samples-per-agent", row_count, *flags)

    with delay_link(hosts[:2], tmp_path, DELAY_MILLISECONDS):
        pilot_directory = train_model("tau", 16_384, "--iterations", 1, "--no-baseline")
        row_count = round(load_report(pilot_directory)["timing"]["tau"])
        synchronous_directory = train_model("staleness-0", row_count, "--staleness", 0, "--no-calibration")
        stale_directory = train_model("staleness-2", row_count, "--staleness", 2, "--no-calibration")
    synchronous_report = load_report(synchronous_directory)
    stale_report = load_report(stale_directory)

    iteration_speedup = read_iteration_seconds(synchronous_directory) / read_iteration_seconds(stale_directory)
    loop_speedup, job_speedup = (
        synchronous_report["timing"][key] / stale_report["timing"][key] for key in ("loop_seconds", "job_seconds")
    )
    print(f"m = tau = {row_count:,}")
    print(f"speed-up: iterations {iteration_speedup:.2f}, training loop {loop_speedup:.2f}, job {job_speedup:.2f}")
    print(f"excess risks: {synchronous_report['excess_risk']:.4g} and {stale_report['excess_risk']:.4g}")
    assert stale_report["excess_risk"] == pytest.approx(synchronous_report["excess_risk"], rel=0.02)

    total_delay = ITERATION_COUNT * DELAY_MILLISECONDS / 1000
    synchronous_wait = read_min_wait_seconds(synchronous_directory)
    stale_wait = read_min_wait_seconds(stale_directory)
    print(f"of {total_delay} s of delay, a rank waited {synchronous_wait:.2f} s, or {stale_wait:.2f} s with staleness")
    assert stale_wait < total_delay / 4 < total_delay / 2 < synchronous_wait
