"""Detecting the launcher from environment variables."""

import os

import pytest

from dgd_mpi.comm.launcher import detect_launcher, hide_stale_variables

from support.launcher_variables import SRUN_PTY_VARIABLES, build_srun_variables, isolate_environment

SRUN_PMIX_VARIABLES = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "1", "PMIX_NAMESPACE": "slurm.pmix.7.1"}
OPEN_MPI_VARIABLES = {"OMPI_COMM_WORLD_SIZE": "3", "OMPI_COMM_WORLD_RANK": "2", "PMIX_NAMESPACE": "job"}
MPICH_VARIABLES = {"PMI_SIZE": "3", "PMI_RANK": "2", "MPI_LOCALNRANKS": "3"}

# The variables, the expected size and rank, and the prefixes of the variables that remain visible to MPI.
CASES = {
    "none": ({}, None, set()),
    "srun": (build_srun_variables(4, 1), (4, 1), {"SLURM", "PMI"}),
    "single-task": (build_srun_variables(1), None, set()),
    "single-task-empty-rank": (build_srun_variables(1, ""), None, set()),
    "srun-empty-pid": (build_srun_variables(4, 1) | {"SLURM_TASK_PID": ""}, (4, 1), {"SLURM", "PMI"}),
    "mpich-empty-rank": (MPICH_VARIABLES | {"PMI_RANK": ""}, (3, 0), {"PMI", "MPI"}),
    "pty-shell": (build_srun_variables(4) | SRUN_PTY_VARIABLES, None, set()),
    "srun-in-pty-shell": (
        build_srun_variables(4) | SRUN_PTY_VARIABLES | {"SLURM_TASK_PID": str(os.getpid())},
        (4, 0),
        {"SLURM", "PMI"},
    ),
    "open-mpi-in-step": (build_srun_variables(1) | OPEN_MPI_VARIABLES, (3, 2), {"SLURM", "OMPI", "PMIX"}),
    "open-mpi-in-pty-shell": (
        build_srun_variables(4) | SRUN_PTY_VARIABLES | OPEN_MPI_VARIABLES,
        (3, 2),
        {"SLURM", "OMPI", "PMIX"},
    ),
    "mpich-in-pmix-shell": (
        build_srun_variables(1) | SRUN_PTY_VARIABLES | SRUN_PMIX_VARIABLES | MPICH_VARIABLES,
        (3, 2),
        {"SLURM", "PMI", "MPI"},
    ),
    "pmix-in-pmi2-step": (
        build_srun_variables(1) | SRUN_PMIX_VARIABLES | {"SLURM_STEP_NUM_TASKS": "3", "SLURM_PROCID": "2"},
        (3, 2),
        {"SLURM", "PMIX"},
    ),
    "pmi2-in-pmix-step": (
        SRUN_PMIX_VARIABLES | build_srun_variables(4, 1) | {"SLURM_STEP_ID": "2"},
        (4, 1),
        {"SLURM", "PMI"},
    ),
    "pmi-with-pmix": ({"PMI_SIZE": "3", "PMI_RANK": "2", "PMIX_NAMESPACE": "job"}, (3, 2), {"PMI", "PMIX"}),
}


@pytest.mark.parametrize("case", CASES)
def test_detect_launcher_returns_innermost_launcher(monkeypatch, case):
    variables, expected, _ = CASES[case]
    isolate_environment(monkeypatch, variables)
    launcher = detect_launcher()
    assert (launcher and (launcher.size, launcher.rank)) == expected


@pytest.mark.parametrize("case", CASES)
def test_hide_stale_variables_temporarily_hides_outer_launchers(monkeypatch, case):
    variables, _, expected_prefixes = CASES[case]
    isolate_environment(monkeypatch, variables)
    original_environment = dict(os.environ)
    with hide_stale_variables():
        assert {name.split("_")[0] for name in variables if name in os.environ} == expected_prefixes
    assert os.environ == original_environment
