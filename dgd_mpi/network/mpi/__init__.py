"""The MPI implementation of the network. Only this package imports mpi4py, and importing it initialises MPI."""

from dgd_mpi.comm.launcher import disable_ucx, hide_stale_variables, is_under_srun, validate_launcher_protocol
from dgd_mpi.errors import InputError


def _format_installation_hint() -> str:
    from ctypes.util import find_library

    hint = "Load your cluster's MPI module, or `pip install mpich`, or train without MPI using --simulate N"
    if mpich_library := find_library("mpich"):  # the library's name on Debian and Ubuntu
        return (
            f"{hint}. To use this system's MPICH, put a symbolic link named libmpi.so.12 to its {mpich_library} "
            "in a directory on LD_LIBRARY_PATH"
        )
    return hint


validate_launcher_protocol()
if is_under_srun():
    disable_ucx()
try:
    with hide_stale_variables():
        from mpi4py import MPI
except (ImportError, RuntimeError) as error:
    raise InputError(
        f"no MPI library could be loaded ({str(error).splitlines()[0]}). {_format_installation_hint()}"
    ) from error

__all__ = ["MPI"]
