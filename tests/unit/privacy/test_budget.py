"""The budget guard: the bound on a unit's contribution, the scale of the noise, refusals and the ledger."""

import math

import numpy as np
import pytest
from scipy import optimize, stats

from dgd_mpi.errors import InputError, PrivacyBudgetError
from dgd_mpi.graphs.gossip import gossip_matrix
from dgd_mpi.network.simulator import Simulator
from dgd_mpi.privacy import noise
from dgd_mpi.privacy.budget import (
    SENSITIVITY,
    BudgetGuard,
    Contributions,
    Partition,
    compute_max_colluder_count,
    sum_contributions,
)
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.privacy.release_ledger import ReleaseLedger

EPSILON, DELTA = 1.0, 1e-6
ONE_ROW = Contributions([np.zeros(1, int)], np.ones((1, 1)), np.ones(1))


def create_guard(agent_count=4):
    network = Simulator(gossip_matrix("ring", agent_count))
    return BudgetGuard(EPSILON, DELTA, network.aggregator, network), network


def release_counts(guard, share, partition=Partition.ALL, cell_count=3, name="counts"):
    return guard.release_sums(name, share, partition, [ONE_ROW] * 4, [cell_count])


def compute_exact_gaussian_delta(scale):
    """Theorem 8 of Balle and Wang (2018), for sensitivity 1."""
    shift, threshold = 1 / (2 * scale), EPSILON * scale
    return stats.norm.cdf(shift - threshold) - math.exp(EPSILON) * stats.norm.cdf(-shift - threshold)


def test_noise_without_colluders_share_meets_exact_gaussian_bound():
    guard, _ = create_guard()
    honest_fraction = (4 - guard.max_colluder_count) / 4
    exact_scale = optimize.brentq(lambda scale: compute_exact_gaussian_delta(scale) - DELTA, 1, 100)
    assert exact_scale < guard.compute_noise_std(1.0) * math.sqrt(honest_fraction) < 1.1 * exact_scale


def test_release_sums_adds_stated_noise():
    (sums,), noise_std = release_counts(create_guard()[0], 0.5, cell_count=4000)
    assert sums[1:].std() == pytest.approx(noise_std, rel=0.07)  # 6 standard errors
    assert abs(sums[1:].mean()) < 0.1 * noise_std


@pytest.mark.parametrize(("agent_count", "expected"), [(1, 0), (2, 1), (5, 1), (6, 2), (9, 3), (500, 3)])
def test_max_colluder_count_matches_docs(agent_count, expected):
    assert compute_max_colluder_count(agent_count) == expected


@pytest.mark.parametrize("row_count", [1, 7, 300])
def test_sum_contributions_bounds_one_unit_with_extreme_values(row_count):
    values = np.tile([1e100, -3.0, 2e100, np.nan, np.inf], (row_count, 1))
    unit = Contributions([np.zeros(row_count, int)] * 3, values, np.full(row_count, row_count))
    assert 0.999 * SENSITIVITY < np.linalg.norm(sum_contributions(unit, [2, 1, 5])) <= SENSITIVITY


def test_release_sums_beyond_budget_is_refused_before_sending():
    guard, network = create_guard()
    release_counts(guard, 0.2)
    for partition in Partition.TRAINING, Partition.VALIDATION:
        release_counts(guard, 0.8, partition)
    assert 0.999 * EPSILON < guard.compute_spent_epsilon() <= EPSILON
    network.aggregator.allreduce_integer_sum = None
    with pytest.raises(PrivacyBudgetError, match=r"'scores' needs 0\.001 of the privacy budget"):
        release_counts(guard, 0.001, Partition.VALIDATION, name="scores")


@pytest.mark.parametrize(
    "method_name", ["allreduce_sum", "allreduce_integer_sum", "allreduce_max", "allgather", "gather"]
)
def test_aggregator_under_guard_refuses_exact_statistics(method_name):
    _, network = create_guard()
    with pytest.raises(PrivacyBudgetError, match="COUNTS"):
        getattr(network.aggregator, method_name)(Purpose.COUNTS, np.ones((4, 1), np.int64))


def resume_guard(path, identity=None):
    guard, network = create_guard()
    ledger = ReleaseLedger(path)
    guard.attach_ledger(ledger, ledger.load_entries(identity or {"epsilon": EPSILON}))
    return guard, network


def test_ledger_after_crash_replays_and_never_draws_twice(tmp_path, monkeypatch):
    path = tmp_path / "ledger"
    guard, network = resume_guard(path)
    first_sums = release_counts(guard, 0.25).sums
    network.aggregator.allreduce_integer_sum = None  # fails after the noise is drawn
    with pytest.raises(TypeError):
        release_counts(guard, 0.25)

    later_sums = []
    for is_last_recorded in False, True:
        guard, _ = resume_guard(path)
        with monkeypatch.context() as patch:
            patch.setattr(noise, "sample_discrete_gaussian", None)
            np.testing.assert_array_equal(release_counts(guard, 0.25).sums, first_sums)
            assert not np.any(release_counts(guard, 0.25).sums)
        assert (guard.lost_release_count, guard.is_replaying) == (1, is_last_recorded)
        later_sums.append(release_counts(guard, 0.5).sums)
        with pytest.raises(PrivacyBudgetError):
            release_counts(guard, 0.01)
    np.testing.assert_array_equal(*later_sums)


def test_ledger_of_another_run_is_rejected(tmp_path):
    path = tmp_path / "ledger"
    release_counts(resume_guard(path)[0], 0.5)
    with pytest.raises(InputError, match="'epsilon' has changed"):
        resume_guard(path, {"epsilon": 2})
    with pytest.raises(InputError, match="does not match"):
        release_counts(resume_guard(path)[0], 0.5, cell_count=4)
    path.write_text("{")
    with pytest.raises(InputError, match="is corrupt"):
        resume_guard(path)
