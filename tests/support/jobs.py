"""Observing a job while it runs, and comparing the files of finished ones."""

import time
from contextlib import contextmanager, suppress

import numpy as np
import psutil

from support.processes import TIMEOUT_SECONDS


def wait_until(condition, description, timeout=TIMEOUT_SECONDS):
    """Poll `condition`, and return its first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out after {timeout} s waiting for {description}"
        time.sleep(0.02)
    return value


def wait_for_file(job, path):
    wait_until(lambda: path.exists() or job.poll() is not None, path)
    assert job.poll() is None, job.communicate()


def find_rank_processes(job, rank_count):
    """Return the processes of the ranks of `job` in rank order, once all have started."""

    def list_started_ranks():
        process_by_rank = {}
        for child in psutil.Process(job.pid).children(recursive=True):
            with suppress(psutil.Error):
                variables = child.environ()
                rank = variables.get("PMI_RANK") or variables.get("OMPI_COMM_WORLD_RANK")
                if rank:
                    process_by_rank.setdefault(int(rank), child)
        return len(process_by_rank) == rank_count and [process_by_rank[rank] for rank in range(rank_count)]

    return wait_until(list_started_ranks, f"{rank_count} ranks")


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@contextmanager
def expect_all_processes_exit(job, rank_count):
    """Yield the rank processes of `job`, and assert that they and the launcher's exit soon after the block."""
    rank_processes = find_rank_processes(job, rank_count)
    all_processes = [psutil.Process(job.pid), *psutil.Process(job.pid).children(recursive=True)]
    try:
        yield rank_processes
        wait_until(lambda: not any(map(is_alive, all_processes)), "the job's processes to exit", 20)
    finally:
        for process in filter(is_alive, all_processes):
            process.kill()


def load_iterates(output_directory):
    return np.load(output_directory / "iterates.npy")


def assert_runs_identical(output_directory, expected_directory):
    """Assert that two runs saved the same iterates and model, bit for bit."""
    np.testing.assert_array_equal(load_iterates(output_directory), load_iterates(expected_directory))
    with np.load(output_directory / "model.npz") as model, np.load(expected_directory / "model.npz") as expected:
        assert model.files == expected.files
        for name in model.files:
            np.testing.assert_array_equal(model[name], expected[name])
