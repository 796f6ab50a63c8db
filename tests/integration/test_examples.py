"""The scripts in examples/."""

import csv

import numpy as np
import pytest

from support.graphs import write_edge_file
from support.jobs import load_iterates
from support.processes import REPOSITORY_ROOT, run_command, run_python

EXAMPLES_DIRECTORY = REPOSITORY_ROOT / "examples"


def train_example(script_name, output_directory, *flags, ranks=None):
    """Run an example for 9 iterations on a path of three agents, and return the iterates."""
    edge_file = write_edge_file(output_directory.parent, [(0, 2), (1, 2)])
    flags += "--topology", edge_file, "--iterations", 9, "--no-calibration", "--save-iterates"
    run_python(EXAMPLES_DIRECTORY / script_name, *flags, "--out", output_directory, ranks=ranks)
    return load_iterates(output_directory)


def test_inside_mpi_fits_whole_curve_from_disjoint_ranges():
    (line,) = run_python(EXAMPLES_DIRECTORY / "inside_mpi.py", ranks=2).stdout.splitlines()
    assert float(line.split()[-1]) < 0.03


def test_heavy_ball_under_mpi_matches_simulator(tmp_path):
    flags = "--method", "heavy-ball", "--momentum", 0.5
    mpi_iterates = train_example("heavy_ball.py", tmp_path / "mpi", *flags, ranks=3)
    simulated_iterates = train_example("heavy_ball.py", tmp_path / "simulated", *flags, "--simulate", 3)
    np.testing.assert_allclose(mpi_iterates, simulated_iterates, rtol=0, atol=1e-10)
    dgd_iterates = train_example("heavy_ball.py", tmp_path / "dgd", "--simulate", 3)
    assert np.abs(mpi_iterates - dgd_iterates).max() > 1e-3


@pytest.mark.slow
def test_faulty_agent_noise_under_mpi_matches_simulator(tmp_path):
    flags = "--method", "trimmed-mean", "--faulty", 2, "--trim", 0
    mpi_iterates = train_example("trimmed_mean.py", tmp_path / "mpi", *flags, ranks=3)
    simulated_iterates = train_example("trimmed_mean.py", tmp_path / "simulated", *flags, "--simulate", 3)
    np.testing.assert_allclose(mpi_iterates, simulated_iterates, rtol=0, atol=1e-10)


@pytest.mark.slow
def test_trimmed_mean_tolerates_faulty_agent(tmp_path):
    methods = "trimmed-mean --trim 0", "trimmed-mean --faulty 1", "trimmed-mean --faulty 1 --trim 0", "dgd"
    flags = "--load", EXAMPLES_DIRECTORY / "trimmed_mean.py", "--repeats", 1, "--out", tmp_path
    run_command("study", "methods", *flags, "--compare", *methods)
    with (tmp_path / "methods-summary.csv").open() as file:
        errors = [float(row["error"]) for row in csv.DictReader(file)]
    untrimmed_error, faulty_trimmed_error, faulty_untrimmed_error, dgd_error = errors
    assert untrimmed_error == pytest.approx(dgd_error)  # on a regular graph, Metropolis weights are uniform
    assert faulty_trimmed_error < 2 * dgd_error < faulty_untrimmed_error / 20
