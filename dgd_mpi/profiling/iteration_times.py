"""The time of one iteration on the network, computed from the timed intervals of all ranks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dgd_mpi.utils.arrays import Array
from dgd_mpi.utils.timers import TimedInterval, TimerSnapshot


@dataclass(frozen=True, eq=False)
class IterationTimes:
    """Seconds per iteration in each timed interval. If ranks share cores, all but `wall_seconds` are projected.

    Attributes:
        wall_seconds: The whole iteration on the network by the wall clock, shape (interval_count,).
        projected_seconds: The same with one core for each rank.
        gradient_seconds: The gradient and the update, shape (rank_count, interval_count).
        exchange_seconds: The exchange with the neighbours, in the same shape.
        weighted_sum_seconds: The weighted sum of their iterates, in the same shape.
    """

    wall_seconds: Array
    projected_seconds: Array
    gradient_seconds: Array
    exchange_seconds: Array
    weighted_sum_seconds: Array

    def scale_gradient_time(self, factor: float) -> "IterationTimes":
        """Return the times that would result if each gradient took `factor` times as long."""
        added_seconds = self.gradient_seconds.max(axis=0) * (factor - 1)
        return replace(
            self,
            wall_seconds=self.wall_seconds + added_seconds,
            projected_seconds=self.projected_seconds + added_seconds,
            gradient_seconds=self.gradient_seconds * factor,
        )

    def scale_exchange_time(self, factor: float) -> "IterationTimes":
        """Return the times that would result if everything but the gradient took `factor` times as long."""
        saved_seconds = (self.projected_seconds - self.gradient_seconds.max(axis=0)) * (1 - factor)
        return replace(
            self,
            wall_seconds=self.wall_seconds - saved_seconds,
            projected_seconds=self.projected_seconds - saved_seconds,
            exchange_seconds=self.exchange_seconds * factor,
            weighted_sum_seconds=self.weighted_sum_seconds * factor,
        )


def _stack_snapshots(rank_snapshots: Sequence[Sequence[TimerSnapshot]]) -> Any:
    """Return one `TimerSnapshot` whose fields are arrays of shape (rank_count, interval_count)."""
    return TimerSnapshot(*np.moveaxis(np.array(rank_snapshots), 2, 0))


def compute_iteration_times(
    rank_intervals: Sequence[Sequence[TimedInterval]], pool_intervals: bool = False
) -> IterationTimes:
    """Return the seconds per iteration in each interval.

    Ranks start an interval at different times, so it is taken to last from the latest start to the latest end.

    Args:
        rank_intervals: Each rank's measurements of the same intervals.
        pool_intervals: Whether to treat all intervals as one.
    """
    iteration_counts = np.array([interval.iteration_count for interval in rank_intervals[0]])
    starts = _stack_snapshots([[interval.start for interval in intervals] for intervals in rank_intervals])
    ends = _stack_snapshots([[interval.end for interval in intervals] for intervals in rank_intervals])

    def divide_by_iterations(seconds: Array) -> Array:
        if pool_intervals:
            return seconds.sum(axis=-1, keepdims=True) / iteration_counts.sum()
        return seconds / iteration_counts

    def compute_network_seconds(start_times: Array, end_times: Array) -> Array:
        # Under a large clock skew the latest rank is merely the one whose clock is ahead, hence the lower bound.
        min_durations = (end_times - start_times).min(axis=0)
        return divide_by_iterations(np.maximum(end_times.max(axis=0) - start_times.max(axis=0), min_durations))

    exchange_seconds = divide_by_iterations(ends.exchange_seconds - starts.exchange_seconds)
    weighted_sum_seconds = divide_by_iterations(ends.weighted_sum_seconds - starts.weighted_sum_seconds)
    rank_seconds = divide_by_iterations(ends.projected_time - starts.projected_time)
    return IterationTimes(
        wall_seconds=compute_network_seconds(starts.wall_time, ends.wall_time),
        projected_seconds=compute_network_seconds(starts.projected_time, ends.projected_time),
        gradient_seconds=rank_seconds - exchange_seconds - weighted_sum_seconds,
        exchange_seconds=exchange_seconds,
        weighted_sum_seconds=weighted_sum_seconds,
    )
