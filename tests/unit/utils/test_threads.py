"""Limiting the number of BLAS threads."""

import os
import sys

import pytest

from dgd_mpi.utils.threads import configure_blas_threads, get_usable_cores

from support.launcher_variables import isolate_environment
from support.processes import run_python


@pytest.mark.parametrize(
    ("variables", "openblas_count", "mkl_count"),
    [
        pytest.param({}, "1", "1", id="unset"),
        pytest.param({"MKL_NUM_THREADS": "4", "VECLIB_MAXIMUM_THREADS": "1"}, "1", "4", id="other-library"),
        pytest.param({"OMP_NUM_THREADS": "", "OPENBLAS_NUM_THREADS": "0"}, "1", "1", id="invalid"),
        pytest.param({"OMP_NUM_THREADS": "4,2", "OPENBLAS_NUM_THREADS": "2"}, "2", "4", id="nested-openmp"),
    ],
)
def test_configure_blas_threads_keeps_count_set_for_each_library(monkeypatch, variables, openblas_count, mkl_count):
    isolate_environment(monkeypatch, variables)
    monkeypatch.delitem(sys.modules, "numpy", raising=False)
    configure_blas_threads()
    assert (os.environ["OPENBLAS_NUM_THREADS"], os.environ["MKL_NUM_THREADS"]) == (openblas_count, mkl_count)


@pytest.mark.skipif(sys.platform != "linux", reason="requires the OpenBLAS of the Linux wheels")
@pytest.mark.parametrize(
    "setup_code",
    ["configure_blas_threads(); import numpy", "import numpy; limit = limit_blas_threads()"],
    ids=["before-import", "after-import"],
)
@pytest.mark.parametrize(
    ("variables", "thread_count"),
    [({"MKL_NUM_THREADS": "1"}, 1), ({"OMP_NUM_THREADS": ""}, 1), ({"OPENBLAS_NUM_THREADS": "2"}, 2)],
    ids=["mkl", "empty-openmp", "openblas"],
)
def test_thread_limit_is_overridden_only_by_openblas_variable(monkeypatch, setup_code, variables, thread_count):
    isolate_environment(monkeypatch, variables)
    script = f"""
from dgd_mpi.utils.threads import configure_blas_threads, limit_blas_threads
{setup_code}
import threadpoolctl
print(*(pool["num_threads"] for pool in threadpoolctl.threadpool_info()))
"""
    assert int(run_python("-c", script).stdout) == min(thread_count, len(get_usable_cores()))


@pytest.mark.skipif(sys.platform != "linux", reason="requires the OpenBLAS of the Linux wheels")
def test_thread_limit_covers_library_loaded_after_previous_call(monkeypatch):
    isolate_environment(monkeypatch, {})
    script = """
import numpy, threadpoolctl
from dgd_mpi.utils.threads import limit_blas_threads
limit_blas_threads().close()
import scipy.linalg
threadpoolctl.threadpool_limits(2)
with limit_blas_threads():
    print(*(pool["num_threads"] for pool in threadpoolctl.threadpool_info()))
"""
    assert run_python("-c", script).stdout.split() == ["1", "1"]
