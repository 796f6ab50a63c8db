"""No command unpickles anything that another rank sent."""

from support.datasets import make_step_data, write_table
from support.processes import run_python

# mpi4py binds `pickle.loads` when it is imported, so the replacement also covers its lower-case methods.
SCRIPT = """
import pickle, sys

def guard_function(function):
    def call_unless_forbidden(*arguments, **keywords):
        # numba unpickles its own cache of compiled code, which is a local file.
        if not sys._getframe(1).f_globals["__name__"].startswith("numba."):
            raise AssertionError("a message was unpickled")
        return function(*arguments, **keywords)
    return call_unless_forbidden

pickle.loads, pickle.load = guard_function(pickle.loads), guard_function(pickle.load)

import pytest
from mpi4py.MPI import COMM_WORLD
import dgd_mpi
from support.blends import reduce_blend_budget

with pytest.raises(AssertionError, match="unpickled"):
    COMM_WORLD.allgather(None)

reduce_blend_budget(pytest.MonkeyPatch(), max_round_count=4)
table = {"data": "site{rank}.csv", "target": "y"}
run = dgd_mpi.run(**table, out="run", checkpoint_every=0.2)
assert run.model.predictor.family == "blend"
assert dgd_mpi.score("run", table["data"], comm=COMM_WORLD)
with pytest.raises(dgd_mpi.InputError, match="disagree on seed"):
    dgd_mpi.run(**table, seed=COMM_WORLD.rank)
with pytest.raises(dgd_mpi.InputError, match="missing.edges"):
    dgd_mpi.run(**table, topology="missing.edges")
with pytest.raises(dgd_mpi.InputError, match="only1.csv"):
    dgd_mpi.run(data="only{rank}.csv", target="y")
"""


def test_mpi_job_never_unpickles(tmp_path):
    for seed, name in enumerate(["site0", "site1", "only0"]):
        write_table(tmp_path / f"{name}.csv", *make_step_data(100, seed=seed))
    run_python("-c", SCRIPT, ranks=2, cwd=tmp_path)
