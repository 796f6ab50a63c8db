"""Commands under a launcher, a mismatched launcher, or variables inherited from one."""

import pytest

from dgd_mpi.__main__ import COMMAND_DESCRIPTIONS

from support.launcher_variables import SRUN_PTY_VARIABLES, build_srun_variables
from support.processes import run_command, run_python

parametrize_inherited_variables = pytest.mark.parametrize(
    "variables",
    [build_srun_variables(1), build_srun_variables(4) | SRUN_PTY_VARIABLES],
    ids=["single-task", "pty-shell"],
)


def test_train_rejects_world_size_mismatch_before_writing(tmp_path):
    result = run_command("train", cwd=tmp_path, env={"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0"}, status=2)
    assert "srun started 4 processes" in result.stderr
    assert "reports a world size of 1" in result.stderr
    assert not list(tmp_path.iterdir())


def test_train_does_not_treat_batch_script_as_launcher(tmp_path):
    run_command("train", "--simulate", 2, cwd=tmp_path, env={"SLURM_NTASKS": "4", "SLURM_PROCID": "0"})


def test_train_rejects_simulate_under_launcher(tmp_path):
    result = run_command("train", "--simulate", 2, cwd=tmp_path, env={"PMI_SIZE": "2", "PMI_RANK": "0"}, status=2)
    assert "omit either the launcher or --simulate" in result.stderr


@parametrize_inherited_variables
def test_fit_with_inherited_step_variables_does_not_import_mpi(variables):
    script = """
import sys, numpy, dgd_mpi
rows = numpy.random.default_rng(0).normal(size=(40, 2))
print(dgd_mpi.fit(rows, rows[:, 0], features="linear", iterations=2).report["agents"], "mpi4py.MPI" in sys.modules)
"""
    assert run_python("-c", script, env=variables).stdout == "1 False\n"


@parametrize_inherited_variables
def test_train_with_inherited_step_variables_runs_standalone(variables, tmp_path):
    for flags in [], ["--simulate", 2]:
        run_command("train", "--iterations", 2, "--no-calibration", *flags, cwd=tmp_path, env=variables)
    assert len(list(tmp_path.glob("runs/*/report.json"))) == 2


@pytest.mark.parametrize("command", COMMAND_DESCRIPTIONS)
def test_help_is_printed_once_under_launcher(command):
    result = run_command(command, "--help", ranks=2)
    assert (result.stdout.count("usage:"), result.stderr) == (1, "")
