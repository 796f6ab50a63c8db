"""Recovery from a killed rank, a full disk and a truncated checkpoint.

Each job must exit without leaving a process, and must resume to a bit-identical result.
"""

import os
import random
import time

import pytest

from support.datasets import make_smooth_data, write_table
from support.jobs import assert_runs_identical, expect_all_processes_exit, wait_for_file
from support.machines import INTERRUPTED_STATUS, LOCAL_MACHINE, MPI_LAUNCHERS, MPI_LIBRARIES, get_environment_variables
from support.processes import wait_for_exit

RANK_COUNT = 3
# 200 iterations then take 10 s, and most follow a checkpoint. --delay would also slow the set-up.
SLOWDOWN_FLAGS = "--straggler", "1:0.05", "--checkpoint-every", 0.05


class JobRunner:
    """Runs one training problem under `library`, and compares resumed runs with an uninterrupted one."""

    def __init__(self, library, directory):
        data_path = write_table(directory / "data.csv", *make_smooth_data(900))
        self.library = library
        self.reference_directory = directory / "reference"
        self.flags = ["--data", data_path, "--target", "y", "--n-features", 64, "--gamma", 0.5, "--iterations", 200]
        self.flags += ["--topology", "path", "--save-iterates", "--no-calibration"]
        assert wait_for_exit(self.start_job(self.reference_directory)).returncode == 0

    def start_job(self, output_directory, *flags):
        launcher = *MPI_LAUNCHERS[self.library].split(), "-n", RANK_COUNT
        command = "python", "-m", "dgd_mpi.train", *self.flags, "--out", output_directory, *flags
        return LOCAL_MACHINE.start_command(*launcher, *command, env=get_environment_variables(self.library))

    def resume_job(self, output_directory):
        """Resume the run in `output_directory`, assert that it matches the reference, and return its stdout."""
        result = wait_for_exit(self.start_job(output_directory, "--resume"))
        assert result.returncode == 0, result.stderr
        assert_runs_identical(output_directory, self.reference_directory)
        return result.stdout


@pytest.fixture(scope="module", params=MPI_LIBRARIES)
def runner(request, tmp_path_factory):
    return JobRunner(request.param, tmp_path_factory.mktemp("failures"))


def test_job_resumes_after_random_rank_is_killed(runner, tmp_path):
    rng = random.Random(runner.library)
    exit_delays = []
    resumed_count = 0
    for trial_index in range(10):
        output_directory = tmp_path / f"run{trial_index}"
        job = runner.start_job(output_directory, *SLOWDOWN_FLAGS)
        with expect_all_processes_exit(job, RANK_COUNT) as rank_processes:
            if trial_index >= 3:  # the first three kills occur during start-up or set-up, even on a slow machine
                wait_for_file(job, output_directory / "checkpoint-previous.npz")
            time.sleep(rng.uniform(0, 1.5))
            rng.choice(rank_processes).kill()
            kill_time = time.monotonic()
            assert wait_for_exit(job, 30).returncode != 0
            exit_delays.append(time.monotonic() - kill_time)
        assert not (output_directory / "report.json").exists()
        resumed_count += "Resuming" in runner.resume_job(output_directory)
    print(f"the jobs exited {min(exit_delays):.2f} to {max(exit_delays):.2f} s after the kill")
    print(f"{resumed_count} had a checkpoint")
    assert resumed_count >= 7


def test_job_resumes_after_disk_is_full(runner, tmp_path):
    LOCAL_MACHINE.run_command("mount", "-t", "tmpfs", "-o", "size=1m", "small", tmp_path)
    output_directory = tmp_path / "run"
    filler_path = tmp_path / "filler"
    job = runner.start_job(output_directory, *SLOWDOWN_FLAGS)
    with expect_all_processes_exit(job, RANK_COUNT):
        wait_for_file(job, output_directory / "checkpoint-previous.npz")
        start_time = time.monotonic()
        # A new checkpoint reuses the space of the oldest, so the filler must also take that space when it is freed.
        with filler_path.open("wb", buffering=0) as file:
            while job.poll() is None and time.monotonic() < start_time + 30:
                try:
                    file.write(bytes(4096))
                except OSError:
                    os.sched_yield()
        result = wait_for_exit(job, 1)
    print(f"the job exited {time.monotonic() - start_time:.2f} s after the disk began to fill")
    assert result.returncode == 1
    assert "No space left on device" in result.stderr
    filler_path.unlink()
    assert "Resuming" in runner.resume_job(output_directory)


def test_job_resumes_from_previous_checkpoint_if_latest_is_truncated(runner, tmp_path):
    for _ in range(2):
        job = runner.start_job(tmp_path, "--resume", "--wall-time", 0.001)
        assert wait_for_exit(job).returncode == INTERRUPTED_STATUS
    checkpoint_path = tmp_path / "checkpoint.npz"
    os.truncate(checkpoint_path, checkpoint_path.stat().st_size // 2)
    assert "falling back to" in runner.resume_job(tmp_path)
