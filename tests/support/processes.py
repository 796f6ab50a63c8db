"""Running commands as a user would: in real processes, each with a timeout."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]
FIXTURES_DIRECTORY = REPOSITORY_ROOT / "tests" / "fixtures"
TIMEOUT_SECONDS = 120
MPIEXEC = shutil.which("mpiexec", path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))
# Open MPI needs these to run more ranks than cores, and as root. MPICH ignores them.
MPI_ENVIRONMENT = {
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
}


def start_python(*arguments, ranks=None, cwd=None, env=None):
    """Start Python with `arguments`, under mpiexec if `ranks` is given."""
    assert MPIEXEC or not ranks, "mpiexec was not found; install the mpich extra"
    launcher = [MPIEXEC, "-n", str(ranks)] if ranks else []
    return subprocess.Popen(
        [*launcher, sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | MPI_ENVIRONMENT | (env or {}),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def wait_for_exit(process, timeout=TIMEOUT_SECONDS):
    """Return the result of `process`, terminating its process group after `timeout` seconds."""
    try:
        stdout, stderr = process.communicate(timeout=timeout)
    except BaseException:
        os.killpg(process.pid, signal.SIGTERM)
        process.communicate(timeout=20)
        raise
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def run_python(*arguments, status=0, timeout=TIMEOUT_SECONDS, **options):
    """Run Python to completion, and assert that it exits with `status` (None accepts any)."""
    result = wait_for_exit(start_python(*arguments, **options), timeout)
    assert status in (None, result.returncode), f"status {result.returncode}\n{result.stdout}\n{result.stderr}"
    return result


def run_command(name, *flags, **options):
    """Run `python -m dgd_mpi.NAME` with `flags`."""
    return run_python("-m", f"dgd_mpi.{name}", *flags, **options)


def run_train(output_directory, *flags, **options):
    """Run the train command, and return its report."""
    run_command("train", "--out", output_directory, *flags, **options)
    return json.loads((Path(output_directory) / "report.json").read_text())
