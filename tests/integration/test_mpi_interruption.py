"""MPI jobs that are stopped or killed resume to the result of an uninterrupted job."""

import os
import random
import signal
import time

import pytest

from support.jobs import assert_runs_identical, expect_all_processes_exit, wait_for_file
from support.processes import run_command, run_train, start_python, wait_for_exit

RANK_COUNT = 3
INTERRUPTED_STATUS = 75
FLAGS = "--topology", "path", "--iterations", 300, "--momentum", 0.5, "--save-iterates", "--no-calibration"
SLOW_JOB_FLAGS = "--straggler", "1:0.1", "--checkpoint-every", 0.01  # the job would take 30 s


@pytest.fixture(scope="module")
def expected_directory(tmp_path_factory):
    """The output directory of an uninterrupted job."""
    directory = tmp_path_factory.mktemp("uninterrupted")
    run_train(directory, *FLAGS, ranks=RANK_COUNT)
    return directory


def start_slow_job(output_directory, *flags):
    arguments = *FLAGS, *SLOW_JOB_FLAGS, "--out", output_directory, *flags
    return start_python("-m", "dgd_mpi.train", *arguments, ranks=RANK_COUNT)


def assert_job_resumes(output_directory, expected_directory):
    assert "Resuming" in run_command("train", *FLAGS, "--out", output_directory, "--resume", ranks=RANK_COUNT).stdout
    assert_runs_identical(output_directory, expected_directory)
    assert sorted(os.listdir(output_directory)) == sorted(os.listdir(expected_directory))


def test_job_resumes_after_sigusr1_then_wall_time(tmp_path, expected_directory):
    job = start_slow_job(tmp_path)
    with expect_all_processes_exit(job, RANK_COUNT) as rank_processes:
        wait_for_file(job, tmp_path / "checkpoint.npz")
        rank_processes[2].send_signal(signal.SIGUSR1)  # a signal to one rank stops all
        result = wait_for_exit(job)
    assert result.returncode == INTERRUPTED_STATUS
    assert result.stderr.count("stopped on SIGUSR1") == 1

    result = wait_for_exit(start_slow_job(tmp_path, "--resume", "--wall-time", 0.001))
    assert result.returncode == INTERRUPTED_STATUS
    assert "at the end of its wall time" in result.stderr
    assert not (tmp_path / "report.json").exists()
    assert_job_resumes(tmp_path, expected_directory)


@pytest.mark.slow
def test_job_resumes_after_sigkill_of_each_rank(tmp_path, expected_directory):
    rng = random.Random(0)
    for rank in range(RANK_COUNT):
        job = start_slow_job(tmp_path, "--resume")
        with expect_all_processes_exit(job, RANK_COUNT) as rank_processes:
            while "iteration" not in job.stdout.readline():
                assert job.poll() is None
            time.sleep(rng.uniform(0, 0.4))
            rank_processes[rank].kill()
            assert wait_for_exit(job, 30).returncode not in (0, INTERRUPTED_STATUS)
    assert_job_resumes(tmp_path, expected_directory)
