"""The paper's delay tau, the predicted and measured speed-ups, and a verdict, computed from calibration times."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dgd_mpi.profiling.iteration_times import IterationTimes
from dgd_mpi.schema.speedup import IterationOverhead, Speedup, TimeToErrorSpeedup
from dgd_mpi.theory.runtime import compute_iteration_time
from dgd_mpi.utils.arrays import Array
from dgd_mpi.utils.formatting import format_duration

SPEEDUP_RELATIVE_TOLERANCE = 0.15  # within which a speed-up agrees with the formula
MIN_SUPER_LINEAR_RATIO = 1.03
LARGEST_SHARD_FRACTION = 0.99  # a shard with this fraction of the maximum row count is one of the largest


@dataclass(frozen=True, eq=False)
class CalibrationTimings:
    """The calibration's times per iteration, scaled to the real rows.

    Attributes:
        row_counts: The number of rows of each rank.
        gradient_seconds: The gradient on each rank's rows, shape (rank_count, round_count).
        exchange_seconds: One exchange, in the same shape.
        iteration_times: Whole iterations on the network. None under --no-baseline.
        single_iteration_seconds: Equation (3) on all rows in one process, shape (round_count,). None likewise.
        degree: The degree of one iteration under the gossip protocol in use.
        staleness: The value of --staleness.
    """

    row_counts: Sequence[int]
    gradient_seconds: Array
    exchange_seconds: Array
    iteration_times: IterationTimes | None
    single_iteration_seconds: Array | None
    degree: float
    staleness: int = 0

    def is_below_clock_resolution(self) -> bool:
        """Return whether a time was measured as 0. Some systems count CPU time in ticks of several milliseconds."""
        measurements = [_compute_seconds_per_sample(self)]
        if self.iteration_times:
            measurements.append(self.iteration_times.projected_seconds)
        return any(_compute_median(seconds) <= 0 for seconds in measurements)


class DelayMetrics(NamedTuple):
    """The medians and quartiles, over the calibration rounds, of one sample's gradient and of one exchange."""

    sample_seconds: float
    sample_seconds_quartiles: list[float]
    exchange_seconds: float
    exchange_seconds_quartiles: list[float]

    @property
    def tau(self) -> float:
        """The paper's communication delay: the time of an exchange, in units of one sample's gradient."""
        return self.exchange_seconds / self.sample_seconds


@dataclass(frozen=True)
class _IterationCosts:
    """The terms that explain a speed-up, with the meanings that they have in `Speedup`.

    The projected speed-up over the predicted one is exactly `single_row_cost * formula_seconds / actual_seconds`.
    """

    formula_seconds: float
    actual_seconds: float
    single_row_cost: float
    overhead: IterationOverhead


def _compute_quartiles(values: Array) -> list[float]:
    return np.percentile(values, [25, 75]).tolist()


def _compute_median(values: Array) -> float:
    return float(np.median(values))


def _compute_seconds_per_sample(timings: CalibrationTimings) -> Array:
    """Return each round's gradient time per row on the largest shards, which determine the time of an iteration."""
    row_counts = np.array(timings.row_counts)
    is_largest = row_counts >= LARGEST_SHARD_FRACTION * row_counts.max()
    return np.median(timings.gradient_seconds[is_largest], axis=0) / row_counts.max()


def compute_delay_metrics(timings: CalibrationTimings) -> DelayMetrics:
    """Return the two times in `timings` that define tau."""
    sample_seconds = _compute_seconds_per_sample(timings)
    has_neighbours = len(timings.row_counts) > 1
    exchange_seconds = timings.exchange_seconds.max(axis=0) * has_neighbours  # an iteration waits for the slowest rank
    return DelayMetrics(
        sample_seconds=_compute_median(sample_seconds),
        sample_seconds_quartiles=_compute_quartiles(sample_seconds),
        exchange_seconds=_compute_median(exchange_seconds),
        exchange_seconds_quartiles=_compute_quartiles(exchange_seconds),
    )


def _compute_overhead(
    timings: CalibrationTimings, times: IterationTimes, sample_seconds: float, formula_seconds: float
) -> IterationOverhead:
    gradient_seconds = _compute_median(times.gradient_seconds.max(axis=0)) - max(timings.row_counts) * sample_seconds
    weighted_sum_seconds = _compute_median(times.weighted_sum_seconds.max(axis=0)) - timings.degree * sample_seconds
    total_seconds = _compute_median(times.projected_seconds) - formula_seconds
    return IterationOverhead(
        gradient_seconds=gradient_seconds,
        weighted_sum_seconds=weighted_sum_seconds,
        waiting_seconds=total_seconds - (gradient_seconds + weighted_sum_seconds),
    )


def _explain_deviation(costs: _IterationCosts, is_above: bool, straggler_rank: int | None) -> str:
    """Return a clause on the main cause of a speed-up above or below the formula's."""
    row_cost, overhead = costs.single_row_cost, costs.overhead
    if (row_cost > costs.formula_seconds / costs.actual_seconds) == is_above:
        if is_above:
            return (
                f"a row costs the single process {row_cost:.2f} times what it costs a rank, "
                "since a smaller fraction of its rows fits in the caches"
            )
        return (
            f"a row costs a rank {1 / row_cost:.2f} times what it costs the single process, which shares no cache or "
            "memory bandwidth and makes one call for all rows"
        )
    gradient_name = "the slowest rank's gradient and update"
    if straggler_rank is not None:
        gradient_name = f"the gradient of rank {straggler_rank}"
    terms = [
        (gradient_name, overhead.gradient_seconds),
        ("the weighted sum", overhead.weighted_sum_seconds),
        ("waiting for neighbours", overhead.waiting_seconds),
    ]
    term_name, term_seconds = (min if is_above else max)(terms, key=lambda term: term[1])
    return (
        f"an iteration takes {format_duration(costs.actual_seconds)} instead of "
        f"{format_duration(costs.formula_seconds)}, and {term_name} takes {format_duration(abs(term_seconds))} "
        f"{'less' if is_above else 'more'} than the formula allows"
    )


def _classify_speedup(
    projected: float, predicted: float, costs: _IterationCosts, rank_count: int, straggler_rank: int | None
) -> tuple[str, str]:
    """Return the verdict on the `projected` speed-up, and its explanation."""
    if projected > MIN_SUPER_LINEAR_RATIO * rank_count and costs.single_row_cost > MIN_SUPER_LINEAR_RATIO:
        return "super-linear", (
            f"It is above {rank_count} because of caches: a rank's shard fits them better, so a row costs "
            f"the single process {costs.single_row_cost:.2f} times as much."
        )
    deviation = projected / predicted - 1
    if abs(deviation) <= SPEEDUP_RELATIVE_TOLERANCE:
        return "agrees", f"That is within {max(abs(deviation), 0.01):.0%} of the formula."
    verdict = "above" if deviation > 0 else "below"
    cause = _explain_deviation(costs, deviation > 0, straggler_rank)
    return verdict, f"That is {abs(deviation):.0%} {verdict} the formula: {cause}."


def compute_speedup_metrics(timings: CalibrationTimings, ranks_per_core: float, straggler_rank: int | None) -> Speedup:
    """Return the speed-up of one iteration. In the formula, nm is the number of all rows and m the largest shard's.

    Args:
        timings: The calibration's times.
        ranks_per_core: The largest ratio of ranks to cores on a host.
        straggler_rank: The rank to name if the gradient time explains a deviation from the formula.
    """
    row_counts, delay = timings.row_counts, compute_delay_metrics(timings)
    # The formula's time for an iteration, in units of one sample's gradient.
    formula_time = compute_iteration_time(max(row_counts), delay.tau, timings.degree, staleness=timings.staleness)
    predicted = sum(row_counts) / formula_time
    core_bound = len(row_counts) / max(ranks_per_core, 1)
    speedup = Speedup(predicted=predicted, measured=None, projected=None, core_bound=core_bound)
    times, single_seconds = timings.iteration_times, timings.single_iteration_seconds
    if times is None or single_seconds is None:
        return replace(speedup, verdict="unmeasured", explanation="--no-baseline disabled the single-process baseline.")

    median_single_seconds = _compute_median(single_seconds)
    formula_seconds = formula_time * delay.sample_seconds
    costs = _IterationCosts(
        formula_seconds=formula_seconds,
        actual_seconds=_compute_median(times.projected_seconds),
        single_row_cost=median_single_seconds / sum(row_counts) / delay.sample_seconds,
        overhead=_compute_overhead(timings, times, delay.sample_seconds, formula_seconds),
    )
    projected = median_single_seconds / costs.actual_seconds
    verdict, explanation = _classify_speedup(projected, predicted, costs, len(row_counts), straggler_rank)
    if ranks_per_core > 1:
        verdict = "oversubscribed"
        explanation += f" The ranks shared cores, which limits the measured speed-up to {core_bound:.3g}."
    return replace(
        speedup,
        measured=median_single_seconds / _compute_median(times.wall_seconds),
        projected=projected,
        measured_quartiles=_compute_quartiles(single_seconds / times.wall_seconds),
        projected_quartiles=_compute_quartiles(single_seconds / times.projected_seconds),
        single_iteration_seconds=median_single_seconds,
        network_iteration_seconds=costs.actual_seconds,
        formula_iteration_seconds=costs.formula_seconds,
        overhead=costs.overhead,
        single_row_cost=costs.single_row_cost,
        verdict=verdict,
        explanation=explanation,
    )


def compute_time_to_error_speedup(
    speedup: Speedup, single_iteration_count: int, distributed_iteration_count: int, source: str
) -> TimeToErrorSpeedup:
    """Return the paper's speed-up to the same error: that of one iteration, times t_single / t_distributed.

    Args:
        speedup: The speed-up of one iteration.
        single_iteration_count: t_single.
        distributed_iteration_count: t_distributed.
        source: The origin of the two counts, as a noun phrase.
    """

    def scale_speedup(value: float | None) -> float | None:
        return value and value * single_iteration_count / distributed_iteration_count

    return TimeToErrorSpeedup(
        predicted=scale_speedup(speedup.predicted),
        measured=scale_speedup(speedup.measured),
        projected=scale_speedup(speedup.projected),
        single_iteration_count=single_iteration_count,
        distributed_iteration_count=distributed_iteration_count,
        source=source,
    )
