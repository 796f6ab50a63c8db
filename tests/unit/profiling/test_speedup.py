"""The delay tau, the speed-ups and their verdict, from synthetic calibration times."""

import numpy as np
import pytest

from dgd_mpi.profiling.iteration_times import IterationTimes
from dgd_mpi.profiling.speedup import CalibrationTimings, compute_delay_metrics, compute_speedup_metrics


def make_timings(row_counts, iteration_us=None, single_us=None, gradient_us=1000, ranks_per_core=1):
    """Return timings in which a sample takes 1 us, an exchange 247 us, and Deg(P) = 3. One round in 5 is an outlier.

    The `_us` arguments are in microseconds: an iteration on the network, one in a single process, and its gradient.
    """
    round_scales = np.array([1, 1, 30, 1, 1]) * 1e-6
    rank_round_scales = np.outer(np.ones(len(row_counts)), round_scales)
    iteration_times = iteration_us and IterationTimes(
        wall_seconds=ranks_per_core * iteration_us * round_scales,
        projected_seconds=iteration_us * round_scales,
        gradient_seconds=gradient_us * rank_round_scales,
        exchange_seconds=0 * rank_round_scales,
        weighted_sum_seconds=3 * rank_round_scales,
    )
    return CalibrationTimings(
        row_counts=row_counts,
        gradient_seconds=np.outer(row_counts, round_scales),
        exchange_seconds=247 * rank_round_scales,
        iteration_times=iteration_times,
        single_iteration_seconds=single_us and single_us * round_scales,
        degree=3,
    )


@pytest.mark.parametrize(
    ("row_counts", "expected"), [([1000] * 4, 4000 / 1250), ([1000, 200, 50], 1250 / 1250)], ids=["equal", "unequal"]
)
def test_predicted_speedup_follows_formula(row_counts, expected):
    timings = make_timings(row_counts)
    delay = compute_delay_metrics(timings)
    assert [delay.sample_seconds, delay.exchange_seconds, delay.tau] == pytest.approx([1e-6, 247e-6, 247])
    assert compute_speedup_metrics(timings, 1, None).predicted == pytest.approx(expected)


@pytest.mark.parametrize(
    ("iteration_us", "gradient_us", "single_us", "ranks_per_core", "straggler_rank", "verdict", "explanation"),
    [
        pytest.param(1300, 1000, 4000, 1, None, "agrees", "4%", id="agrees"),
        pytest.param(2500, 2200, 4000, 1, 2, "below", "rank 2 takes 1.2 ms more", id="straggler"),
        pytest.param(2500, 1100, 4000, 1, None, "below", "neighbours takes 1.15 ms more", id="waiting"),
        pytest.param(1300, 1000, 2000, 1, None, "below", "a row costs a rank 2.00 times", id="row-cost"),
        pytest.param(1020, 1000, 4000, 1, None, "above", "23%", id="above"),
        pytest.param(1250, 1000, 8000, 1, None, "super-linear", "caches", id="super-linear"),
        pytest.param(1250, 1000, 4000, 2, None, "oversubscribed", "measured speed-up to 2", id="oversubscribed"),
        pytest.param(None, None, None, 1, None, "unmeasured", "baseline", id="unmeasured"),
    ],
)
def test_measured_speedup_depends_only_on_iteration_times(
    iteration_us, gradient_us, single_us, ranks_per_core, straggler_rank, verdict, explanation
):
    timings = make_timings([1000] * 4, iteration_us, single_us, gradient_us, ranks_per_core)
    speedup = compute_speedup_metrics(timings, ranks_per_core, straggler_rank)
    assert speedup.measured == (single_us and pytest.approx(single_us / iteration_us / ranks_per_core))
    assert speedup.projected == (single_us and pytest.approx(single_us / iteration_us))
    assert speedup.predicted == pytest.approx(3.2)
    assert speedup.verdict == verdict
    assert explanation in speedup.explanation


@pytest.mark.parametrize(
    ("round_seconds", "expected"), [([0, 0, 0.004], True), ([0, 0.004, 0.004], False)], ids=["zero", "positive"]
)
def test_is_below_clock_resolution_checks_median(round_seconds, expected):
    timings = CalibrationTimings([10, 10], np.array([round_seconds] * 2), np.ones((2, 3)), None, None, 2)
    assert timings.is_below_clock_resolution() == expected
