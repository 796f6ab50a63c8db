"""Decentralised optimisation methods. Defining a `Method` subclass with a `name` registers it for `--method`."""

# The import order is the order of METHODS, in which messages list the methods.
from dgd_mpi.methods import accelerated, admm, baselines, conjugate_gradients, dgd

# isort: split
from dgd_mpi.methods import appendix_a, directed, exact
from dgd_mpi.methods.base import METHODS, Converged, Method, State
from dgd_mpi.methods.flags import Flag

__all__ = [
    "METHODS",
    "Converged",
    "Flag",
    "Method",
    "State",
    "accelerated",
    "admm",
    "appendix_a",
    "baselines",
    "conjugate_gradients",
    "dgd",
    "directed",
    "exact",
]
