"""BLAS thread limits and core counts. Imports no numpy.

Each process uses one BLAS thread, unless the environment sets a count for the library in use.
"""

import os
import re
import sys
from contextlib import AbstractContextManager, ExitStack
from functools import lru_cache
from typing import Any

_FALLBACK_THREAD_VARIABLE = "OMP_NUM_THREADS"  # applies if a library's specific variable is not set
_THREAD_VARIABLE_BY_LIBRARY = {
    "openblas": "OPENBLAS_NUM_THREADS",
    "mkl": "MKL_NUM_THREADS",
    "blis": "BLIS_NUM_THREADS",
    "accelerate": "VECLIB_MAXIMUM_THREADS",
}
THREAD_VARIABLES = (_FALLBACK_THREAD_VARIABLE, *_THREAD_VARIABLE_BY_LIBRARY.values())
_MAX_WORKER_COUNT = 16


def _read_thread_count(variable_name: str) -> int:
    """Return the thread count for a library that reads the environment variable `variable_name`, by default 1.

    An empty value or 0, which the library would take to mean all cores, is treated as unset.
    """
    for name in variable_name, _FALLBACK_THREAD_VARIABLE:
        if match := re.match(r"\s*([1-9]\d*)", os.environ.get(name, "")):
            return int(match[1])
    return 1


def configure_blas_threads() -> None:
    """Set the BLAS thread counts for the rest of the process. The commands call this at start-up."""
    # Environment variables affect only libraries that load later, and a user's script may have imported numpy already.
    if "numpy" in sys.modules:
        limit_blas_threads()  # takes effect immediately, and is deliberately never exited
    os.environ.update({name: str(_read_thread_count(name)) for name in THREAD_VARIABLES})


@lru_cache(maxsize=1)
def _find_blas_libraries(module_count: int) -> Any:
    """Return a controller of the loaded BLAS libraries. Imports load them, so `module_count` is the cache key."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def limit_blas_threads() -> AbstractContextManager[Any]:
    """Limit the threads of each loaded BLAS library, and return a context manager that restores them on exit."""
    controller = _find_blas_libraries(len(sys.modules))
    exit_stack = ExitStack()
    for library in controller.info():
        variable_name = _THREAD_VARIABLE_BY_LIBRARY.get(library["internal_api"], _FALLBACK_THREAD_VARIABLE)
        thread_count = _read_thread_count(variable_name)
        if library["num_threads"] > thread_count:
            exit_stack.enter_context(controller.select(filepath=library["filepath"]).limit(limits=thread_count))
    return exit_stack


def get_usable_cores() -> frozenset[int]:
    """Return the IDs of the cores in this process's CPU affinity mask, or of all cores if there is no mask."""
    return frozenset(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1))


def get_worker_count() -> int:
    """Return the number of parallel workers for a single-process task such as prediction."""
    return min(len(get_usable_cores()), _MAX_WORKER_COUNT)
