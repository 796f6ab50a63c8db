"""Successful jobs under mpiexec, including the test suite in tests/mpi."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest

from support.datasets import make_smooth_data, write_table
from support.method_cases import ALL_METHOD_CASES, QUICK_METHOD_CASES
from support.processes import REPOSITORY_ROOT, run_command, run_python, run_train
from support.references import compute_rmse

MPI_TESTS_DIRECTORY = REPOSITORY_ROOT / "tests" / "mpi"
ANY_RANK_COUNT_TESTS = [MPI_TESTS_DIRECTORY / "test_collectives.py", MPI_TESTS_DIRECTORY / "test_fit.py"]
ANY_RANK_COUNT_CASE_COUNT = 11
PYTEST_SCRIPT = """
import sys, pytest
from mpi4py import MPI
prefix = f"{sys.argv[1]}/{MPI.COMM_WORLD.rank}"
sys.exit(pytest.main(["--with-mpi", "-xq", "-p", "no:cacheprovider", "-p", "no:xdist", "-p", "no:hypothesispytest",
    f"--junitxml={prefix}.xml", f"--basetemp={prefix}", *sys.argv[2:]]))
"""
IMPORT_CHECK_SCRIPT = """
import contextlib, sys
from dgd_mpi import predict, train

for module in train, predict:
    with contextlib.suppress(SystemExit):
        module.main(["--help"])
assert not {"numpy", "mpi4py"} & set(sys.modules)
assert train.main(sys.argv[1:]) == 0
assert predict.main(["run", "site1.csv"]) == 0
import dgd_mpi
dgd_mpi.run(simulate=2, iterations=2)
assert not {"mpi4py", "sklearn", "matplotlib", "pandas"} & set(sys.modules)
"""
SMALL_MODEL_FLAGS = "--n-features", 16, "--gamma", 0.3
TEST_INPUTS, TEST_TARGETS = make_smooth_data(50, seed=9)


@pytest.mark.timeout(270)
@pytest.mark.parametrize(
    ("rank_count", "pytest_arguments", "min_case_count"),
    [
        pytest.param(1, ANY_RANK_COUNT_TESTS, ANY_RANK_COUNT_CASE_COUNT, id="1"),
        pytest.param(2, ANY_RANK_COUNT_TESTS, ANY_RANK_COUNT_CASE_COUNT, id="2"),
        pytest.param(
            5, [MPI_TESTS_DIRECTORY, "-m", "not slow"], len(QUICK_METHOD_CASES) + ANY_RANK_COUNT_CASE_COUNT, id="5"
        ),
        pytest.param(
            5,
            [MPI_TESTS_DIRECTORY, "-m", "slow"],
            len(ALL_METHOD_CASES) - len(QUICK_METHOD_CASES),
            id="5-slow",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_mpi_suite_passes_on_every_rank(tmp_path, rank_count, pytest_arguments, min_case_count):
    run_python("-c", PYTEST_SCRIPT, tmp_path, *pytest_arguments, ranks=rank_count, timeout=240)
    for rank in range(rank_count):
        suite = ElementTree.parse(tmp_path / f"{rank}.xml").find("testsuite").attrib
        assert int(suite["tests"]) >= min_case_count
        assert (suite["skipped"], suite["failures"], suite["errors"]) == ("0", "0", "0")


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("data")
    for rank in range(2):
        write_table(directory / f"site{rank}.csv", *make_smooth_data(160, rank))  # enough to gossip
    write_table(directory / "test.csv", TEST_INPUTS, TEST_TARGETS)
    return directory


@pytest.fixture(scope="module")
def train_flags(data_directory):
    data_flags = "--data", data_directory / "site{rank}.csv", "--target", "y", "--test", data_directory / "test.csv"
    return *data_flags, *SMALL_MODEL_FLAGS


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory, train_flags):
    """The output directory of a finished job on two ranks."""
    directory = tmp_path_factory.mktemp("job") / "run"
    run_train(directory, *train_flags, "--trace", "--save-iterates", "--calibration-seconds", 0.01, ranks=2)
    return directory


@pytest.fixture(scope="module")
def report(output_directory):
    return json.loads((output_directory / "report.json").read_text())


def test_report_describes_two_rank_job(report):
    assert (report["agents"], report["samples"]) == (2, [160, 160])
    assert report["method"] == "dgd"  # two ranks average exactly, so there is no bias to correct
    assert isinstance(report["oversubscribed"], bool)
    assert report["excess_risk"] is None
    assert (report["graph"]["sigma2"], report["graph"]["degree"]) == (pytest.approx(0), 2)
    for key in "iterations", "step_size", "validation_rmse", "test_rmse", "worst_agent_test_rmse":
        assert report[key] > 0


def test_report_timing_is_consistent_with_predicted_speedup(report):
    timing, speedup = report["timing"], report["speedup"]
    assert min(timing["iteration_seconds"], timing["sample_seconds"], speedup["measured"]) > 0
    assert timing["tau"] == pytest.approx(timing["exchange_seconds"] / timing["sample_seconds"])
    assert speedup["predicted"] == pytest.approx(320 / (160 + timing["tau"] + 2))
    assert timing["world_collectives_in_training"] == 0


def test_saved_iterates_have_one_row_per_rank(output_directory):
    assert len(np.load(output_directory / "iterates.npy")) == 2


def test_trace_contains_phases_of_every_rank(output_directory):
    events = json.loads((output_directory / "trace.json").read_text())["traceEvents"]
    for rank in range(2):
        assert {"reading", "gradient", "exchange"} <= {event["name"] for event in events if event["pid"] == rank + 1}


def test_predict_reproduces_reported_test_rmse(data_directory, output_directory, report, tmp_path):
    run_command("predict", output_directory, data_directory / "test.csv", "--out", tmp_path / "predictions.csv")
    predictions = np.loadtxt(tmp_path / "predictions.csv", skiprows=1)
    assert compute_rmse(predictions, TEST_TARGETS) == pytest.approx(report["test_rmse"])


@pytest.mark.parametrize("extra_flags", [[], ["--resume"]], ids=["new", "resume"])
def test_train_does_not_overwrite_finished_run(train_flags, output_directory, extra_flags):
    original_contents = {path: path.read_bytes() for path in output_directory.iterdir()}
    result = run_command("train", *train_flags, "--out", output_directory, *extra_flags, ranks=2, status=2)
    assert result.stderr.count("a finished run") == 1
    assert {path: path.read_bytes() for path in output_directory.iterdir()} == original_contents


def test_single_process_commands_do_not_import_mpi(data_directory):
    flags = "--simulate", 3, "--data", "site0.csv", "--target", "y", "--out", "run", *SMALL_MODEL_FLAGS
    assert run_python("-c", IMPORT_CHECK_SCRIPT, *flags, cwd=data_directory).stdout.count("usage:") == 2
