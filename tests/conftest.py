import gc
import importlib
import os
import subprocess
import sys

import pytest

from dgd_mpi.utils.threads import configure_blas_threads

# Collection imports all of these. The groups take about equally long to compile to bytecode.
LARGE_MODULE_GROUPS = [
    ["scipy.stats", "sklearn.utils.estimator_checks"],
    ["pandas", "polars", "matplotlib.figure", "networkx"],
]
COMPILE_SCRIPT = "import dgd_mpi.backend.tree_inference, dgd_mpi.backend.tree_training"

configure_blas_threads()
# Scripts that tests start in other processes use these helpers too.
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.path.dirname(__file__), os.environ.get("PYTHONPATH")]))
os.environ["DGD_MPI_NOISE_KEY"] = "a public key, so that tests repeat on every machine"
gc.set_threshold(100_000)  # as in the commands: imports allocate many objects and no garbage


def pytest_collection(session):
    """Let xdist workers import different libraries first, so that in a new environment each is compiled only once."""
    if worker_id := getattr(session.config, "workerinput", {}).get("workerid"):
        for module_name in LARGE_MODULE_GROUPS[int(worker_id.removeprefix("gw")) % len(LARGE_MODULE_GROUPS)]:
            importlib.import_module(module_name)


def pytest_collection_finish():
    """Exclude the imported modules and the collected tests from later garbage collections."""
    gc.freeze()


@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop(session):
    """Fill numba's disk cache while the xdist workers collect, so that they do not each compile the same loops."""
    if session.config.pluginmanager.has_plugin("dsession"):
        subprocess.run([sys.executable, "-c", COMPILE_SCRIPT], capture_output=True)  # the tests report any failure


@pytest.fixture(scope="session", autouse=True)
def skip_fsync():
    """Do not wait for the disk in this process. The processes that tests start, and may kill, still do."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(os, "fsync", lambda descriptor: None)
        yield


@pytest.fixture
def skip_explanations(monkeypatch):
    """For tests of training alone. Importances and effect curves take a third of a tiny run."""
    monkeypatch.setattr("dgd_mpi.pipeline.fit_evaluation._FitEvaluator.explain_model", lambda self, seed: None)
