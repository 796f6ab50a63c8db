"""Fitting under mpiexec. Importing this module initialises MPI, so only tests/mpi may use it."""

from mpi4py import MPI

import dgd_mpi

COMM = MPI.COMM_WORLD
RANK, RANK_COUNT = COMM.rank, COMM.size


def fit_local_site(inputs, targets, comm=COMM, **keywords):
    """Fit on this rank's entry of the per-site lists `inputs` and `targets`. Collective.

    Each rank writes an edge file of its own, but the settings must agree, so all ranks use the root's `topology`.
    """
    if "topology" in keywords:
        keywords["topology"] = COMM.bcast(keywords["topology"])
    return dgd_mpi.fit(inputs[RANK], targets[RANK], comm, **keywords)
