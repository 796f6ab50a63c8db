"""`fit` on a caller's communicator, with any number of ranks."""

import numpy as np
import pytest

import dgd_mpi

from support.datasets import SITE_ROW_COUNTS, make_heterogeneous_sites, make_smooth_data
from support.method_cases import LINEAR_SETTINGS
from support.mpi_fit import COMM, RANK, RANK_COUNT
from support.references import run_equation_3

pytestmark = pytest.mark.mpi


@pytest.mark.parametrize("decay", [0.0, 0.6])
@pytest.mark.parametrize("gradient", ["rows", "gram"])
def test_dgd_matches_equation_3(topology, reference_matrix, gradient, decay):
    inputs, targets = make_heterogeneous_sites(SITE_ROW_COUNTS[:RANK_COUNT])
    settings = {"topology": topology, "gradient": gradient, "step_size": 0.05, "step_decay": decay, "iterations": 15}
    run = dgd_mpi.fit(inputs[RANK], targets[RANK], COMM, method="dgd", **settings, **LINEAR_SETTINGS)
    expected = run_equation_3(reference_matrix, inputs, targets, 0.05, 15, decay)
    np.testing.assert_allclose(run.iterates, expected[[RANK]] if RANK else expected, rtol=0, atol=1e-10)
    np.testing.assert_allclose(run.predict(np.eye(4)), expected.mean(axis=0), rtol=0, atol=1e-10)


def test_fit_on_subcommunicator_preserves_pending_user_messages():
    color = RANK % 2
    member_ranks = list(range(color, RANK_COUNT, 2))
    subcomm = COMM.Split(color)
    inputs, targets = make_heterogeneous_sites([SITE_ROW_COUNTS[rank] for rank in member_ranks], seed=color)
    settings = LINEAR_SETTINGS | {"topology": "path", "iterations": 5 + color}

    request = subcomm.isend(RANK, (subcomm.rank + 1) % subcomm.size, tag=1)
    first, second = (dgd_mpi.fit(inputs[subcomm.rank], targets[subcomm.rank], subcomm, **settings) for _ in range(2))
    assert subcomm.recv(tag=1) == member_ranks[subcomm.rank - 1]
    request.wait()
    subcomm.Free()

    assert np.array_equal(first.iterates, second.iterates)
    expected = dgd_mpi.fit_sites(inputs, targets, **settings)
    np.testing.assert_allclose(
        first.model.predictor.coefficients, expected.model.predictor.coefficients, rtol=0, atol=1e-12
    )


def assert_communicator_usable():
    run = dgd_mpi.fit(*make_smooth_data(30, RANK), COMM, iterations=2, **LINEAR_SETTINGS)
    assert run.report["samples"] == [30] * RANK_COUNT


def test_invalid_rows_on_one_rank_raise_on_all_ranks():
    inputs, targets = make_smooth_data(30, RANK)
    if RANK == RANK_COUNT - 1:
        inputs[:, 1] = np.inf
    with pytest.raises(dgd_mpi.InputError, match="column 2"):
        dgd_mpi.fit(inputs, targets, COMM, **LINEAR_SETTINGS)
    assert_communicator_usable()


def test_inconsistent_settings_raise_on_all_ranks():
    if RANK_COUNT > 1:  # not a skip, because the launching test treats skips as failures
        with pytest.raises(dgd_mpi.InputError, match="disagree on seed"):
            dgd_mpi.fit(*make_smooth_data(30, RANK), COMM, seed=RANK, **LINEAR_SETTINGS)
    assert_communicator_usable()
