"""Theorem 1, compared with values derived separately and with a literal transcription in 60-digit decimals."""

import math
import random
from decimal import Decimal, localcontext

import pytest

from dgd_mpi.errors import InputError
from dgd_mpi.theory.tuning import (
    big_data_threshold,
    conditions,
    log_big_data_terms,
    mixing_time,
    optimal_rate,
    theorem1,
)


def compute_reference_tuning(*parameters):
    """Return Theorem 1's iteration count and its two factors, for the positional parameters of `theorem1`."""
    with localcontext(prec=60):
        n, m, gap, r, gamma = map(Decimal, parameters)
        base = (n * m) ** (1 / (2 * r + gamma))
        if m >= n ** (2 * r / gamma):
            factor = max(1, ((n * m) ** (2 * r / (2 * r + gamma)) / (m * gap**gamma)) ** (1 / gamma))
        else:
            factor = (n * m) ** (r / (2 * r + gamma)) / (m.sqrt() * gap)
        return int(base * factor) + 1, float(base), float(factor)


def test_theorem1_on_ring_of_64_agents():
    tuning = theorem1(64, 1000, 2 / 3 * (1 - math.cos(math.pi / 32)), 1, 0.5)
    assert (tuning.iterations, tuning.single_machine_iterations, tuning.branch) == (68_931, 84, "otherwise")


def test_theorem1_first_branch_with_powers_of_two():
    # N = 2^10, so base = 2^4, and factor = (2^8 / (2^9 * 2^-2))^2 = 4.
    tuning = theorem1(2, 512, 1 / 16, 1, 0.5, kappa_squared=2)
    assert (tuning.iterations, tuning.single_machine_iterations, tuning.branch) == (65, 17, "concentrated")
    assert (tuning.step_size, tuning.single_machine_step_size) == pytest.approx((8 / 65, 8 / 17))


def test_theorem1_matches_reference_on_random_parameters():
    rng = random.Random(0)
    covered_branches = set()
    for _ in range(300):
        parameters = (
            rng.randint(1, 30),
            10 ** rng.uniform(0, 9),
            10 ** rng.uniform(-3, 0),
            rng.uniform(0.5, 2),
            rng.uniform(0.2, 1),
        )
        iteration_count, base, factor = compute_reference_tuning(*parameters)
        tuning = theorem1(*parameters)
        assert tuning.iterations == iteration_count
        assert (tuning.factor, tuning.step_size) == pytest.approx((factor, base / iteration_count), rel=1e-12)
        covered_branches.add((tuning.branch, tuning.factor == 1))
    assert len(covered_branches) == 3


def test_theorem1_rounds_exact_power_up_to_next_integer():
    for root in range(1, 300):
        assert theorem1(1, root**3, 1, 1, 1).iterations == root + 1
        assert theorem1(1, root**5, 1, 1, 0.5).iterations == root**2 + 1
        assert theorem1(1, (root + 1) ** 3 - 1, 1, 1, 1).iterations == root + 1


def test_theorem1_factor_is_inverse_gap_at_branch_boundary():
    for agent_count in range(2, 40):
        at_boundary = theorem1(agent_count, agent_count**4, 0.1, 1, 0.5)
        below_boundary = theorem1(agent_count, agent_count**4 - 1e-6, 0.1, 1, 0.5)
        assert (at_boundary.branch, below_boundary.branch) == ("concentrated", "otherwise")
        assert (at_boundary.factor, below_boundary.factor) == pytest.approx((10, 10))


def test_big_data_threshold_is_maximum_of_two_terms():
    assert big_data_threshold(4, 0.25, 1, 0.5) == pytest.approx(4**9)
    assert big_data_threshold(4, 0.01, 1, 0.5) == pytest.approx(4**4 * 10**5)
    assert big_data_threshold(4, 0.25, 0.5, 1) == math.inf


def test_theorem1_factor_reaches_one_at_first_big_data_term():
    threshold = math.exp(log_big_data_terms(4, 0.25, 1, 0.5)[0])
    assert threshold == pytest.approx(4**4 * 32)
    assert theorem1(4, threshold * 0.99, 0.25, 1, 0.5).factor > 1
    assert theorem1(4, threshold * 1.01, 0.25, 1, 0.5).factor == 1


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        # m = n^9, and 10 >= 4 log 10 = 9.2
        pytest.param((10, 10**9, 1, 1, 0.5), [True, True, True, True], id="all-hold"),
        pytest.param((10, 10**9 - 1, 1, 1, 0.5), [True, True, False, True], id="too-few-rows"),
        # 4 log 12.5 = 10.1
        pytest.param((10, 10**9, 0.8, 1, 0.5), [True, True, True, False], id="small-gap"),
        pytest.param((10, 10**9, 1, 0.5, 1), [True, False, False, True], id="exponents-at-boundary"),
        pytest.param((10, 10**9, 1, 0.4, 1), [False, False, False, True], id="small-source"),
    ],
)
def test_conditions_report_which_hold(parameters, expected):
    assert [condition.holds for condition in conditions(*parameters)] == expected


def test_formulas_handle_overflowing_powers():
    assert big_data_threshold(10_000, 1e-7, 1, 0.001) == math.inf
    assert theorem1(10_000, 100, 1e-7, 1, 0.001).branch == "otherwise"
    assert conditions(10_000, 100, 1e-7, 1, 0.001)[2].statement.endswith("m is 100 and needs 10^16004")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("source", 0.49),
        ("source", math.nan),
        ("capacity", 0),
        ("capacity", 1.1),
        ("gap", 0),
        ("agents", 0),
        ("samples_per_agent", 0),
        ("kappa_squared", 0),
    ],
)
def test_theorem1_rejects_out_of_range_parameter(name, value):
    with pytest.raises(InputError):
        theorem1(**{"agents": 4, "samples_per_agent": 10, "gap": 0.5, "source": 1, "capacity": 0.5} | {name: value})


def test_mixing_time_rounds_up():
    assert mixing_time(100, 0.1, 1) == 93  # 20 log 100 = 92.1


def test_optimal_rate_matches_closed_form():
    assert optimal_rate(100_000, 1, 0.5) == pytest.approx(1e-4)
