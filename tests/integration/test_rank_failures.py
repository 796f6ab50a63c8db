"""MPI jobs in which one rank has other settings, loses messages, crashes or freezes."""

import pytest

from support.jobs import expect_all_processes_exit, wait_for_file
from support.processes import run_command, run_python, start_python, wait_for_exit


def run_train_with_fault(fault_code, *flags, **options):
    """Run the train command on two ranks. Rank 1 first executes `fault_code`, in which `patch` is mock's."""
    script = f"""
import sys, dgd_mpi.train
from dgd_mpi.comm.launcher import detect_launcher
if detect_launcher().rank == 1:
    from unittest.mock import patch
    exec({fault_code!r})
sys.exit(dgd_mpi.train.main())
"""
    return run_python("-c", script, "--no-calibration", *flags, ranks=2, **options)


@pytest.mark.parametrize(
    ("fault_code", "cause"),
    [
        pytest.param("sys.argv += ['--seed', '5']", "seed: rank 0 has 0, rank 1 has 5", id="seed"),
        pytest.param("dgd_mpi.__version__ = '0.0.1'", "the dgd_mpi version", id="version"),
    ],
)
def test_train_reports_inconsistent_ranks_once(tmp_path, fault_code, cause):
    result = run_train_with_fault(fault_code, cwd=tmp_path, status=2)
    assert result.stderr.count(f"the ranks disagree on {cause}") == 1
    assert not list(tmp_path.iterdir())


def test_train_detects_lost_messages_of_iterate_size(tmp_path):
    fault_code = """
from dgd_mpi.network.mpi import MPI
from dgd_mpi.network.mpi.latency import TIMESTAMP_BYTES
from dgd_mpi.network.mpi.neighbour_exchange import MpiNetwork

patch("dgd_mpi.network.mpi.world.ERROR_GRACE_PERIOD_SECONDS", 0.5).start()
original_init = MpiNetwork.__init__

class LossyComm(MPI.Distgraphcomm):
    def Neighbor_allgather(self, send_buffer, receive_buffer):
        is_lost = isinstance(send_buffer, list | tuple) and len(send_buffer[0]) in (8 * 37, 8 * 37 + TIMESTAMP_BYTES)
        super().Neighbor_allgather(send_buffer, bytearray(len(receive_buffer[0])) if is_lost else receive_buffer)

def init_with_lossy_comm(self, *arguments):
    original_init(self, *arguments)
    self.comm = LossyComm(self.comm)

MpiNetwork.__init__ = init_with_lossy_comm
"""
    result = run_train_with_fault(fault_code, "--n-features", 37, "--out", tmp_path, status=1)
    assert "a test message of 296 bytes from rank 0 reached rank 1 corrupted" in result.stderr
    assert not (tmp_path / "report.json").exists()


def test_crash_on_one_rank_aborts_job_with_traceback_file(tmp_path):
    fault_code = "patch('dgd_mpi.training.loop.run_iterations', lambda *_: 1 / 0).start()"
    run_train_with_fault(fault_code, "--out", tmp_path, status=1)
    assert "ZeroDivisionError" in (tmp_path / "error-rank1.txt").read_text()


def test_memory_error_on_one_rank_aborts_job_without_traceback(tmp_path):
    fault_code = "import numpy; patch('dgd_mpi.pipeline.train.run_job', lambda *_, **__: numpy.empty(2**57)).start()"
    result = run_train_with_fault(fault_code, "--out", tmp_path, status=1)
    assert "out of memory (Unable to allocate 1.00 EiB" in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.slow
def test_watchdog_identifies_suspended_neighbour(tmp_path):
    flags = "--iterations", 10**8, "--delay", 0.01, "--topology", "path", "--checkpoint-every", 0.01
    job = start_python("-m", "dgd_mpi.train", *flags, "--stall-timeout", 2, "--out", tmp_path, ranks=3)
    with expect_all_processes_exit(job, 3) as rank_processes:
        wait_for_file(job, tmp_path / "checkpoint.npz")
        rank_processes[2].suspend()
        assert wait_for_exit(job, 30).returncode == 1
    assert [path.name for path in tmp_path.glob("error-*")] == ["error-rank1.txt"]
    assert "its neighbour, rank 2 on" in (tmp_path / "error-rank1.txt").read_text()


@pytest.mark.slow
def test_watchdog_tolerates_straggler(tmp_path):
    flags = "--straggler", "1:3.5", "--iterations", 1, "--stall-timeout", 2, "--no-calibration"
    run_command("train", *flags, "--out", tmp_path, ranks=2)


@pytest.mark.slow
def test_watchdog_tolerates_large_call_holding_gil(tmp_path):
    # PyDLL holds the GIL during a call, as scipy's LAPACK wrappers do.
    fault_code = """
import ctypes
from dgd_mpi.models.kernel.problem import build_local_risks

def build_risks_after_sleep(*arguments):
    ctypes.PyDLL(None).sleep(3)
    print("held the GIL")
    return build_local_risks(*arguments)

patch("dgd_mpi.models.kernel.problem.build_local_risks", build_risks_after_sleep).start()
"""
    flags = "--n-features", 4096, "--samples-per-agent", 8, "--iterations", 1, "--stall-timeout", 1.5
    assert "held the GIL" in run_train_with_fault(fault_code, *flags, "--out", tmp_path).stdout
