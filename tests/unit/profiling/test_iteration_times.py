"""The time of one iteration, from the timed intervals of two ranks."""

from dgd_mpi.profiling.iteration_times import compute_iteration_times
from dgd_mpi.utils.timers import TimedInterval, TimerSnapshot

# Rank 1 starts 100 s late in projected time, and rank 0 spends that time in its exchanges.
EARLY_INTERVAL = TimedInterval(10, TimerSnapshot(0, 0, 0, 0), TimerSnapshot(260, 130, 115, 5))
LATE_INTERVAL = TimedInterval(10, TimerSnapshot(200, 100, 7, 0), TimerSnapshot(258, 129, 11, 5))


def test_interval_lasts_from_latest_start_to_latest_end():
    times = compute_iteration_times([[EARLY_INTERVAL], [LATE_INTERVAL]])
    assert times.wall_seconds.tolist() == [6]
    assert times.projected_seconds.tolist() == [3]
    assert times.gradient_seconds.tolist() == [[1], [2]]
    assert times.exchange_seconds.tolist() == [[11.5], [0.4]]


def test_pooled_intervals_are_weighted_by_iteration_count():
    short_interval = TimedInterval(2, TimerSnapshot(0, 0, 0, 0), TimerSnapshot(18, 18, 0, 0))
    rank_intervals = [[EARLY_INTERVAL, short_interval], [LATE_INTERVAL, short_interval]]
    assert compute_iteration_times(rank_intervals, pool_intervals=True).projected_seconds.tolist() == [(30 + 18) / 12]
