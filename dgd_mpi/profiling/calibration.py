"""The calibration: micro-benchmarks that run after training, on a synthetic workload since rows stay at their sites.

The benchmarks are interleaved round-robin, so that a change in the machine's speed affects all of them equally.

- `gradient` and `exchange` time the two parts of an iteration separately, and give the predicted speed-up.
- `single_process` times iterations of equation (3) on all rows in one process, which is the baseline.
- `iteration` times them on the network, unless the training loop already did so with gradients from rows.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dgd_mpi.config.algorithm import GossipSettings
from dgd_mpi.config.runtime import TimingSettings
from dgd_mpi.methods import METHODS
from dgd_mpi.network.base import Network
from dgd_mpi.network.gossip.factory import create_gossip
from dgd_mpi.network.gossip.fixed import Gossip
from dgd_mpi.network.simulator import create_single_agent_network
from dgd_mpi.objectives.risk import Risk
from dgd_mpi.objectives.stragglers import inject_straggler_delay
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.profiling.synthetic_workload import SyntheticWorkload
from dgd_mpi.training.loop import run_iterations
from dgd_mpi.utils.timers import PhaseTimer, ProjectedClock, TimedInterval

MIN_ROUND_COUNT = 3
MAX_ROUNDS_PER_SECOND = 30
TARGET_INTERVAL_SECONDS = 0.01
MAX_REPEATS_PER_INTERVAL = 12  # more would send more bytes than many training runs do
MAX_TIMED_LOCAL_STEPS = 8  # a longer cycle is timed at this length, and its exchange time is rescaled

BenchmarkFunction = Callable[[int], object]  # its argument is the repeat count


class CalibrationIntervals(NamedTuple):
    """One rank's timed intervals for each benchmark, one for each round. Empty for a benchmark that it did not run."""

    gradient: Sequence[TimedInterval]
    exchange: Sequence[TimedInterval]
    iteration: Sequence[TimedInterval]
    single_process: Sequence[TimedInterval]


def _make_iteration_benchmark(risk: Risk, gossip: Gossip) -> BenchmarkFunction:
    def repeat_iteration(repeat_count: int) -> None:
        state = {"w": risk.create_zero_iterates()}
        run_iterations(METHODS["dgd"](), state, risk, gossip, 0.1, 0.0, 0, repeat_count)

    return repeat_iteration


def _make_gradient_benchmark(risk: Risk, network: Network) -> BenchmarkFunction:
    """Return a benchmark that synchronises the ranks as training does, so that they contend for caches and memory."""
    iterates = risk.create_zero_iterates() + 1
    token = np.zeros((1, 1))

    def repeat_gradient(repeat_count: int) -> None:
        for _ in range(repeat_count):
            risk.gradient(iterates)
            network.mix(token)

    return repeat_gradient


def _make_exchange_benchmark(risk: Risk, gossip: Gossip) -> BenchmarkFunction:
    iterates = risk.create_zero_iterates() + 1

    def repeat_exchange(repeat_count: int) -> None:
        for _ in range(repeat_count):
            gossip.mix(iterates)

    return repeat_exchange


@contextmanager
def _override_delay(delay_seconds: float, network: Network) -> Iterator[None]:
    previous_delay_seconds = network.delay_seconds
    network.delay_seconds = delay_seconds
    try:
        yield
    finally:
        network.delay_seconds = previous_delay_seconds


class _BenchmarkTimer:
    """Times one benchmark in intervals of about `TARGET_INTERVAL_SECONDS`."""

    def __init__(
        self, benchmark: BenchmarkFunction, network: Network, repeat_multiple: int = 1, delay_seconds: float = 0.0
    ) -> None:
        """Warm `benchmark` up, and select its repeat count from a trial interval. Collective.

        Args:
            benchmark: The function to time.
            network: The ranks that run it.
            repeat_multiple: The repeat count of an interval is a multiple of this.
            delay_seconds: The delay that is injected into each message of an interval.
        """
        self._benchmark = benchmark
        self._network = network
        self._repeat_multiple = self._repeat_count = repeat_multiple
        self._delay_seconds = delay_seconds
        self.intervals: list[TimedInterval] = []
        benchmark(repeat_multiple)
        self.measure_interval()
        trial = self.intervals.pop()
        max_seconds = network.aggregator.allreduce_max(Purpose.PROGRESS, [trial.end.wall_time - trial.start.wall_time])
        scale_factor = np.clip(TARGET_INTERVAL_SECONDS / max(max_seconds, 1e-9), 1, MAX_REPEATS_PER_INTERVAL)
        self._repeat_count *= int(scale_factor)

    def measure_interval(self) -> None:
        """Time one interval, and append it to `intervals`. Collective."""
        network = self._network
        # Ranks leave the barrier at different times, and one exchange resynchronises neighbours.
        network.aggregator.allreduce_max(Purpose.PROGRESS, [0])
        network.mix(np.zeros((1, 1)))
        if self._repeat_count > 1:
            self._benchmark(self._repeat_multiple)  # the previous benchmark has left other rows in the caches
        with _override_delay(self._delay_seconds, network):
            start = network.timer.take_snapshot()
            self._benchmark(self._repeat_count)
            self.intervals.append(TimedInterval(self._repeat_count, start, network.timer.take_snapshot()))


def _measure_round_robin(timers: Sequence[_BenchmarkTimer], budget_seconds: float, network: Network) -> None:
    start_time = network.timer.read_time()
    max_round_count = max(MIN_ROUND_COUNT, round(budget_seconds * MAX_ROUNDS_PER_SECOND))
    for round_count in range(1, max_round_count + 1):
        for timer in timers:
            timer.measure_interval()
        is_finished = round_count >= MIN_ROUND_COUNT and network.timer.read_time() - start_time > budget_seconds
        if network.broadcast(is_finished):
            return


def get_timed_cycle_length(gossip_settings: GossipSettings) -> int:
    """Return the number of local steps per exchange that the benchmarks use under `gossip_settings`."""
    return min(gossip_settings.local_steps, MAX_TIMED_LOCAL_STEPS)


def run_calibration(
    workload: SyntheticWorkload, settings: TimingSettings, gossip_settings: GossipSettings, seed: int, network: Network
) -> CalibrationIntervals:
    """Run the benchmarks, and return this rank's intervals. Collective.

    Args:
        workload: The shape of the rows.
        settings: The time budget, the injected delays, and whether to time the baseline.
        gossip_settings: The gossip protocol of the run.
        seed: The seed of its random choices.
        network: The ranks.
    """
    local_row_count = workload.get_rank_row_count(network.agents[0])
    runs_baseline = network.is_root and not settings.no_baseline
    features = workload.generate_rows(workload.baseline_row_count if runs_baseline else local_row_count)
    risk = workload.create_risk(features[:local_row_count])
    cycle_length = get_timed_cycle_length(gossip_settings)
    iteration_timer = single_process_timer = None
    with _override_delay(0.0, network):
        # Exchanges differ under local steps or a time-varying graph, so an interval covers whole cycles.
        blocking_gossip = create_gossip(network, replace(gossip_settings, local_steps=cycle_length, staleness=0), seed)
        repeat_multiple = cycle_length * (2 if blocking_gossip.has_fixed_matrix else 4)
        gradient_timer = _BenchmarkTimer(_make_gradient_benchmark(risk, network), network)
        benchmark = _make_exchange_benchmark(risk, blocking_gossip)
        exchange_timer = _BenchmarkTimer(benchmark, network, repeat_multiple, settings.delay)
        if not settings.no_baseline and not workload.uses_row_gradients:
            straggler = settings.parse_straggler()
            if straggler:  # gradient times are later scaled up to the whole shard, which must restore the real delay
                straggler = straggler[0], straggler[1] * workload.timed_shard_fraction
            gossip = create_gossip(network, replace(gossip_settings, local_steps=cycle_length), seed)
            # An interval ends by waiting for all pending messages, so stale gossip needs a long one.
            repeat_multiple = cycle_length * max(1, 8 * gossip_settings.staleness)
            benchmark = _make_iteration_benchmark(inject_straggler_delay(risk, straggler, network.agents), gossip)
            iteration_timer = _BenchmarkTimer(benchmark, network, repeat_multiple, settings.delay)
        if runs_baseline:  # the other ranks sleep meanwhile
            projected_clock = network.timer.projected_clock and ProjectedClock()
            single_network = create_single_agent_network(PhaseTimer(projected_clock=projected_clock))
            benchmark = _make_iteration_benchmark(workload.create_baseline_risk(features), Gossip(single_network))
            single_process_timer = _BenchmarkTimer(benchmark, single_network)
        timers = gradient_timer, exchange_timer, iteration_timer, single_process_timer
        _measure_round_robin([timer for timer in timers if timer], settings.calibration_seconds, network)
    return CalibrationIntervals(*(timer.intervals if timer else () for timer in timers))
