"""The exit status, error message and log files of jobs that fail under mpiexec."""

from pathlib import Path

import pytest

from support.datasets import make_smooth_data, write_table
from support.processes import run_command, run_python

FAILING_METHOD_SCRIPT = """
import sys, dgd_mpi.train
from mpi4py import MPI

class FailingMethod(dgd_mpi.Method):
    name = "failing"

    def step(self, state, risk, network, step_size):
        if network.count("calls") == 5 and MPI.COMM_WORLD.rank == 1:
            raise KeyError("injected failure on one rank")
        return {"w": network.mix(state["w"])}

sys.exit(dgd_mpi.train.main())
"""
# Arguments: "propagated" or "unpropagated", and the digits of the ranks that raise an error quoting a cell value.
CONFIDENTIAL_ERROR_SCRIPT = """
import sys
from pathlib import Path
from dgd_mpi.cli.runner import run_command
from dgd_mpi.errors import InputError, mark_confidential
from dgd_mpi.graphs.gossip import gossip_matrix
from dgd_mpi.network.mpi import MPI, world as world_module

is_propagated, failing_ranks = sys.argv[1] == "propagated", sys.argv[2]
assert world_module.ERROR_GRACE_PERIOD_SECONDS
world_module.ERROR_GRACE_PERIOD_SECONDS = 60 if is_propagated else 0.1

def read_data():
    if str(MPI.COMM_WORLD.rank) in failing_ranks:
        raise InputError(f"site {MPI.COMM_WORLD.rank} has {mark_confidential('Ada Quill')} for an age")

def run_job():
    with world_module.open_command_world() as world:
        world.log_directory = Path()
        network = world.create_network(lambda agent_count: gossip_matrix("path", agent_count), 0)
        if is_propagated:
            network.run_with_error_propagation(read_data)
        else:
            read_data()
            network.run_with_error_propagation(lambda: None)

try:
    exit_status = run_command(run_job)
except SystemExit as system_exit:
    exit_status = system_exit.code
Path(f"status{MPI.COMM_WORLD.rank}").write_text(str(exit_status))
sys.exit(exit_status)
"""


def list_error_messages(stderr):
    return [line for line in stderr.splitlines() if line.startswith("dgd_mpi:")]


def rewrite_lines(path, transform):
    path.write_text("\n".join(transform(path.read_text().splitlines())) + "\n")


def insert_infinite_value(path):
    rewrite_lines(path, lambda lines: [*lines[:7], "1,inf,1,1", *lines[7:]])


def rename_third_column(path):
    rewrite_lines(path, lambda lines: ["x1,x2,z,y", *lines[1:]])


def remove_data_rows(path):
    rewrite_lines(path, lambda lines: lines[:1])


INVALID_INPUT_CASES = {  # (function applied to rank 1's file, extra flags, substrings of the error message)
    "missing-file": (None, ["--data", "absent.csv"], ["absent.csv"]),
    "missing-file-on-one-rank": (Path.unlink, [], ["site1.csv"]),
    "unknown-column": (None, ["--drop", "height"], ["height"]),
    "infinite-value": (insert_infinite_value, [], ["site1.csv", "line 8", "x2"]),
    "mismatched-columns": (rename_third_column, [], ["site1.csv", "x3"]),
    "empty-shard": (remove_data_rows, [], ["site1.csv"]),
    "unknown-flag": (None, ["--stepsize", "1"], ["--stepsize"]),
    "incompatible-flags": (None, ["--method", "cg", "--rounds", "2"], ["cg", "--rounds"]),
}


@pytest.mark.parametrize(
    ("corrupt_file", "extra_flags", "expected_substrings"), INVALID_INPUT_CASES.values(), ids=INVALID_INPUT_CASES
)
def test_invalid_input_exits_with_single_message(tmp_path, corrupt_file, extra_flags, expected_substrings):
    for rank in range(2):
        write_table(tmp_path / f"site{rank}.csv", *make_smooth_data(60, rank))
    if corrupt_file:
        corrupt_file(tmp_path / "site1.csv")
    flags = "--data", "site{rank}.csv", "--target", "y", "--out", "run", *extra_flags
    stderr = run_command("train", *flags, ranks=2, cwd=tmp_path, status=2).stderr
    (message,) = list_error_messages(stderr)
    assert all(substring in message for substring in expected_substrings), message
    assert "Traceback" not in stderr
    assert not (tmp_path / "run").exists()


def test_exception_on_one_rank_aborts_job(tmp_path):
    # The watchdog is disabled, so only the failing rank can end the job.
    flags = "--method", "failing", "--iterations", 10**9, "--stall-timeout", 0, "--out", tmp_path
    result = run_python("-c", FAILING_METHOD_SCRIPT, *flags, ranks=3, status=None, timeout=60)
    assert result.returncode not in (0, 2)
    assert "injected failure on one rank" in (tmp_path / "error-rank1.txt").read_text()
    assert not (tmp_path / "report.json").exists()


def test_divergence_exits_with_status_3(tmp_path):
    stderr = run_command("train", "--step-size", 50, "--iterations", 500, "--out", tmp_path, ranks=2, status=3).stderr
    assert stderr.count("dgd_mpi:") == 1
    assert "--step-size" in stderr
    assert not (tmp_path / "model.npz").exists()


@pytest.mark.parametrize("failing_ranks", ["0", "2", "12"])
def test_lowest_failing_rank_prints_unredacted_message_once(tmp_path, failing_ranks):
    result = run_python("-c", CONFIDENTIAL_ERROR_SCRIPT, "propagated", failing_ranks, ranks=3, cwd=tmp_path, status=2)
    assert list_error_messages(result.stderr) == [f"dgd_mpi: site {failing_ranks[0]} has Ada Quill for an age"]
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {f"status{rank}": "2" for rank in range(3)}


def test_error_log_of_aborting_rank_redacts_cell_value(tmp_path):
    run_python("-c", CONFIDENTIAL_ERROR_SCRIPT, "unpropagated", "2", ranks=3, cwd=tmp_path, status=2)
    assert (tmp_path / "error-rank2.txt").read_text().endswith("site 2 has (withheld) for an age\n")
