"""The environment variables that launchers set, and an environment without them."""

import os

from dgd_mpi.comm.launcher import SLURM_STEP_VARIABLE_PREFIXES
from dgd_mpi.utils.threads import THREAD_VARIABLES

SRUN_PTY_VARIABLES = {"SLURM_PTY_PORT": "40000"}


def build_srun_variables(task_count, rank=0):
    """Return the variables that `srun --mpi=pmi2` sets."""
    size_variables = dict.fromkeys(["SLURM_STEP_NUM_TASKS", "PMI_SIZE"], str(task_count))
    return size_variables | dict.fromkeys(["SLURM_PROCID", "PMI_RANK"], str(rank)) | {"PMI_FD": "99"}


def isolate_environment(monkeypatch, variables):
    """Replace `os.environ` by a copy that has no launcher or thread variables except `variables`."""
    prefixes = (*SLURM_STEP_VARIABLE_PREFIXES, "OMPI_", "MPI_", *THREAD_VARIABLES)
    inherited_variables = {name: value for name, value in os.environ.items() if not name.startswith(prefixes)}
    monkeypatch.setattr(os, "environ", inherited_variables | variables)
