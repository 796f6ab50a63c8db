"""Decentralised non-parametric regression over MPI.

The public names are imported lazily, so that importing the package neither loads numpy nor initialises MPI.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

if TYPE_CHECKING:
    from dgd_mpi.api import fit as fit
    from dgd_mpi.api import fit_sites as fit_sites
    from dgd_mpi.api import run as run
    from dgd_mpi.errors import InputError as InputError
    from dgd_mpi.estimator import DecentralisedClassifier as DecentralisedClassifier
    from dgd_mpi.estimator import DecentralisedRegressor as DecentralisedRegressor
    from dgd_mpi.methods import Flag as Flag
    from dgd_mpi.methods import Method as Method
    from dgd_mpi.models.model import load as load
    from dgd_mpi.scoring import score as score

_EXPORT_MODULES = {
    "fit": "api",
    "fit_sites": "api",
    "run": "api",
    "InputError": "errors",
    "DecentralisedClassifier": "estimator",
    "DecentralisedRegressor": "estimator",
    "Flag": "methods",
    "Method": "methods",
    "load": "models.model",
    "score": "scoring",
}


def __getattr__(name: str) -> Any:
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module 'dgd_mpi' has no attribute {name!r}")
    return getattr(importlib.import_module(f"dgd_mpi.{_EXPORT_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*_EXPORT_MODULES, "__version__"]
