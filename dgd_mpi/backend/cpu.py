"""The CPU back end, built on numpy, scipy's BLAS and LAPACK, and numba."""

from dgd_mpi.backend.base import Backend
from dgd_mpi.backend.cpu_linalg import CpuLinearAlgebra
from dgd_mpi.backend.cpu_rows import CpuRowPasses
from dgd_mpi.backend.cpu_trees import CpuTreePasses


class CpuBackend(CpuRowPasses, CpuTreePasses, CpuLinearAlgebra, Backend):
    """Runs every operation in the calling process. It has no state."""
