"""The compute back end: passes over rows and dense linear algebra behind one interface.

`base.Backend` declares and documents every operation, and `cpu.CpuBackend` implements them, and
`pytorch.TorchBackend` moves those of large kernel models to a GPU. Call `get_backend()` where an operation is
needed, instead of passing the back end as an argument:

    from dgd_mpi.backend import get_backend

    backend = get_backend()
    factor = backend.factorize_cholesky(covariance)
    whitened = backend.solve_lower_triangular(factor, cross_covariance)

Code that runs on every iteration binds its operation once, in its constructor. Vector norms, small matrix products
and the spectra of graphs use numpy directly.

Importing this package loads neither scipy.linalg nor numba. Each is loaded by the first operation that needs it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from dgd_mpi.backend.base import SPLIT_CANDIDATE_COUNT, Backend
from dgd_mpi.backend.cpu import CpuBackend

__all__ = ["SPLIT_CANDIDATE_COUNT", "Backend", "get_backend", "use_backend"]

_CPU_BACKEND = CpuBackend()
_current_backend: ContextVar[Backend] = ContextVar("backend", default=_CPU_BACKEND)


def get_backend() -> Backend:
    """Return the back end of the innermost `use_backend` block of this thread, and otherwise that of the CPU."""
    return _current_backend.get()


@contextmanager
def use_backend(backend: Backend) -> Iterator[None]:
    """Make `get_backend` return `backend` until the block ends."""
    token = _current_backend.set(backend)
    try:
        yield
    finally:
        _current_backend.reset(token)
