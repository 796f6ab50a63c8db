"""Every registered method gives the simulator's result on five ranks, with every compatible gossip and objective."""

import numpy as np
import pytest

import dgd_mpi

from support.method_cases import METHOD_CASE_PARAMETERS, format_case_id, prepare_case
from support.mpi_fit import RANK, fit_local_site

pytestmark = pytest.mark.mpi(min_size=5)


@pytest.mark.parametrize("case", METHOD_CASE_PARAMETERS, ids=format_case_id)
def test_mpi_run_matches_simulator(graph_directory, case, skip_explanations):
    inputs, targets, keywords = prepare_case(case, graph_directory)
    run = fit_local_site(inputs, targets, **keywords)
    if RANK == 0:
        simulated_run = dgd_mpi.fit_sites(inputs, targets, **keywords)
        np.testing.assert_allclose(run.iterates, simulated_run.iterates, rtol=0, atol=1e-10)
        for key in "iterations", "step_size", "training_rmse", "messages":
            assert run.report[key] == pytest.approx(simulated_run.report[key], rel=1e-10)
        assert run.report["bytes"] == simulated_run.report["bytes"]
