"""A test launch, which checks that the mpiexec on PATH can start ranks of this Python environment."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from dgd_mpi.comm.launcher import SLURM_STEP_VARIABLE_PREFIXES

LAUNCH_TIMEOUT_SECONDS = 60


def check_launcher() -> dict[str, Any]:
    """Find a launcher and start two ranks with it.

    Call this before MPI is initialised in this process, since the library may set environment variables that
    interfere with a launcher.

    Returns:
        A dict with "path" (the launcher, or None if there is none), "on_path" (whether it was found on PATH) and
        "problem" (the reason that the launch failed, or None).
    """
    path_launcher = shutil.which("mpiexec") or shutil.which("mpirun")
    environment_launcher = Path(sys.executable).with_name("mpiexec")
    launcher = path_launcher or (str(environment_launcher) if environment_launcher.exists() else None)
    error_message = launcher and _run_test_launch(launcher)
    if error_message and environment_launcher.exists() and launcher != str(environment_launcher):
        error_message += (
            f". This environment has its own launcher, {environment_launcher}: "
            "activate the environment to put it first on PATH"
        )
    return {"path": launcher, "on_path": path_launcher is not None, "problem": error_message}


def _run_test_launch(launcher: str) -> str | None:
    """Run the doctor command on two ranks. Return the reason that it failed, or None on success."""
    command = [launcher, "-n", "2", sys.executable, "-m", "dgd_mpi.doctor", "--json"]
    # Inside an allocation, mpiexec would request two tasks from SLURM, and block or fail if they are not free.
    variables = {name: value for name, value in os.environ.items() if not name.startswith(SLURM_STEP_VARIABLE_PREFIXES)}
    try:
        result = subprocess.run(
            command,
            env=variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=LAUNCH_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return f"it timed out after {LAUNCH_TIMEOUT_SECONDS} s. Check the firewall, and that this host's name resolves"
    except OSError as error:
        return error.strerror
    if result.returncode == 0:
        return None
    stderr_lines = [line for line in result.stderr.splitlines() if line.strip("-= ")]
    dgd_error_lines = [line.removeprefix("dgd_mpi: ") for line in stderr_lines if line.startswith("dgd_mpi: ")]
    return (
        " ".join(dgd_error_lines[:1] or stderr_lines[:10]).rstrip(".") or f"it exited with status {result.returncode}"
    )
