"""The limit on BLAS threads in a new process."""

from support.processes import run_python

NUMPY_FIRST_SCRIPT = """
import os
from dgd_mpi.utils.threads import THREAD_VARIABLES
for name in THREAD_VARIABLES:
    os.environ.pop(name, None)
import numpy, threadpoolctl
from dgd_mpi import train
assert train.main(["--simulate", "2", "--iterations", "2"]) == 0
assert {pool["num_threads"] for pool in threadpoolctl.threadpool_info()} == {1}
"""


def test_train_uses_one_thread_when_numpy_is_imported_first(tmp_path):
    run_python("-c", NUMPY_FIRST_SCRIPT, cwd=tmp_path)
