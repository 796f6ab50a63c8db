"""Per-phase profiling of one process's time and traffic, and a virtual clock for ranks that share cores.

A projected time is the time that would be measured if every rank had a dedicated core.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

MAX_TRACE_SPANS = 100_000  # per rank; beyond this, per-iteration spans are dropped and only phases are traced

_injected_delay_seconds = 0.0  # total duration of this process's `sleep_precisely` calls, minus their CPU time


def read_busy_seconds() -> float:
    """Return this process's CPU time plus the injected delays, which simulate a slow host."""
    return time.process_time() + _injected_delay_seconds


def read_core_wait_seconds() -> float:
    """Return the time that this thread has spent runnable but waiting for a core. It is 0 except on Linux."""
    try:
        return int(Path("/proc/thread-self/schedstat").read_text().split()[1]) / 1e9
    except OSError:
        return 0.0


def sleep_precisely(seconds: float, has_dedicated_core: bool = False) -> None:
    """Wait for `seconds`. Since `time.sleep` overshoots, the end of the interval is a busy-wait.

    With `has_dedicated_core` the busy-wait is longer, as it would be inside MPI: a sleep would leave the caches cold.
    """
    global _injected_delay_seconds
    deadline, start_cpu_seconds = time.perf_counter() + seconds, time.process_time()
    busy_wait_seconds = 0.25 if has_dedicated_core else 3e-4
    if seconds > busy_wait_seconds:
        time.sleep(seconds - busy_wait_seconds)
    while time.perf_counter() < deadline:
        pass
    _injected_delay_seconds += seconds - (time.process_time() - start_cpu_seconds)


class ProjectedClock:
    """A virtual clock that shows the time as if every rank had a dedicated core.

    It advances with this process's computation, and is stopped inside MPI calls. Messages carry the sender's time, and
    the receiver advances to the projected arrival time. The maximum over all ranks is thus the critical path.

    Args:
        busy_clock: Returns the cumulative seconds of this process's computation.

    Attributes:
        last_wait_interval: The projected start and end time of the latest wait.
        wait_seconds: The part of the projected time that this rank has spent waiting.
    """

    def __init__(self, busy_clock: Callable[[], float] = read_busy_seconds) -> None:
        self._busy_clock = busy_clock
        self._offset_seconds = -busy_clock()
        self._stop_time = 0.0
        self.last_wait_interval = 0.0, 0.0
        self.wait_seconds = 0.0

    def read_time(self) -> float:
        """Return the projected seconds since the clock was created."""
        return self._busy_clock() + self._offset_seconds

    def stop_clock(self) -> float:
        """Record and return the current time. `resume_clock` discards the CPU time that is used in between."""
        self._stop_time = self.read_time()
        return self._stop_time

    def resume_clock(self, ready_time: float = 0.0, transfer_seconds: float = 0.0) -> None:
        """Set the clock to the later of the stop time and `ready_time`, plus `transfer_seconds`."""
        resume_time = max(self._stop_time, ready_time) + transfer_seconds
        self.wait_seconds += resume_time - self._stop_time
        self.last_wait_interval = self._stop_time, resume_time
        self._offset_seconds = resume_time - self._busy_clock()


@dataclass(slots=True)
class PhaseStatistics:
    """One rank's time and traffic in one phase.

    Attributes:
        seconds: The wall-clock time.
        message_count: The number of messages sent.
        byte_count: The number of bytes sent.
        collective_count: The number of collective operations over all ranks, as opposed to messages along graph edges.
        tree_pass_count: The number of passes up or down the spanning tree.
        projected_seconds: The time by the `ProjectedClock`.
        work_seconds: The part of `projected_seconds` in which the rank was not waiting.
    """

    seconds: float = 0.0
    message_count: int = 0
    byte_count: int = 0
    collective_count: int = 0
    tree_pass_count: int = 0
    projected_seconds: float = 0.0
    work_seconds: float = 0.0


class TimerSnapshot(NamedTuple):
    """The readings of a `PhaseTimer` at one instant. All except `wall_time` are projected if ranks share cores.

    Attributes:
        wall_time: The Unix time, which is comparable between hosts as far as their clocks are synchronised.
        projected_time: The projected time, which is also comparable between ranks.
        exchange_seconds: The cumulative time of the "exchange" phase.
        weighted_sum_seconds: The cumulative time of the "weighted sum" phase.
    """

    wall_time: float
    projected_time: float
    exchange_seconds: float
    weighted_sum_seconds: float


class TimedInterval(NamedTuple):
    """The snapshots before and after `iteration_count` consecutive iterations with no other work between them."""

    iteration_count: int
    start: TimerSnapshot
    end: TimerSnapshot


class PhaseTimer:
    """A profiler of exclusive times: time is attributed to the innermost phase only, so the phases sum to the total.

    Args:
        clock: Returns the wall-clock time in seconds.
        projected_clock: The virtual clock, or None if the projected time equals the wall-clock time.

    Attributes:
        phases: The statistics by phase name. Time outside any phase is attributed to "other".
        current_phase: The statistics of the innermost active phase.
        trace_spans: A list of (phase name, start time, end time), or None if tracing is disabled.
    """

    def __init__(
        self, clock: Callable[[], float] = time.perf_counter, projected_clock: ProjectedClock | None = None
    ) -> None:
        self.read_time = clock
        self.start_time = self._phase_start_time = clock()
        self._initial_core_wait_seconds = read_core_wait_seconds()
        self.projected_clock = projected_clock
        self._last_projected_time = self._last_wait_seconds = 0.0
        self.phases: defaultdict[str, PhaseStatistics] = defaultdict(PhaseStatistics)
        self.current_phase = self.phases["other"]
        self.trace_spans: list[tuple[str, float, float]] | None = None

    @contextmanager
    def measure_phase(self, name: str) -> Iterator[None]:
        """Attribute the time and traffic of the `with` block to the phase `name`."""
        outer_phase = self.current_phase
        start_time = self._switch_phase(self.phases[name])
        try:
            yield
        finally:
            end_time = self._switch_phase(outer_phase)
            if self.trace_spans is not None:
                self.trace_spans.append((name, start_time, end_time))

    def _switch_phase(self, phase: PhaseStatistics) -> float:
        """Add the elapsed time to the current phase, make `phase` current, and return the wall-clock time."""
        now = self.read_time()
        self.current_phase.seconds += now - self._phase_start_time
        if self.projected_clock:
            self._record_projected_time(
                self.current_phase, self.projected_clock.read_time(), self.projected_clock.wait_seconds
            )
        self.current_phase, self._phase_start_time = phase, now
        return now

    def _record_projected_time(self, phase: PhaseStatistics, end_time: float, total_wait_seconds: float) -> None:
        """Add the projected time up to `end_time` to `phase`. `total_wait_seconds` is cumulative at `end_time`."""
        elapsed_seconds = end_time - self._last_projected_time
        phase.projected_seconds += elapsed_seconds
        phase.work_seconds += elapsed_seconds - (total_wait_seconds - self._last_wait_seconds)
        self._last_projected_time, self._last_wait_seconds = end_time, total_wait_seconds

    @contextmanager
    def suspend_projection(self, wait_seconds: float = 0.0) -> Iterator[None]:
        """Count the `with` block as `wait_seconds` of projected time. Use it for a wait without a message timestamp."""
        if self.projected_clock:
            self.projected_clock.stop_clock()
        try:
            yield
        finally:
            if self.projected_clock:
                self.projected_clock.resume_clock(transfer_seconds=wait_seconds)

    def record_exchange(self, start_time: float, receive_time: float, message_count: int, byte_count: int) -> None:
        """Record one neighbour exchange and the weighted sum that follows it, which must have just ended.

        This is the only timing call in the training loop.

        Args:
            start_time: The value of `read_time` at the start of the exchange.
            receive_time: The value of `read_time` at the end of the exchange and the start of the weighted sum.
            message_count: The number of messages sent.
            byte_count: Their total size.
        """
        end_time = self.read_time()
        exchange_phase = self.phases["exchange"]
        exchange_phase.seconds += receive_time - start_time
        exchange_phase.message_count += message_count
        exchange_phase.byte_count += byte_count
        self.phases["weighted sum"].seconds += end_time - receive_time
        self._phase_start_time += end_time - start_time  # excludes both from the enclosing phase
        if self.trace_spans is not None and len(self.trace_spans) < MAX_TRACE_SPANS:
            self.trace_spans += ("exchange", start_time, receive_time), ("weighted sum", receive_time, end_time)
        if self.projected_clock:
            self._record_projected_exchange(self.projected_clock)

    def _record_projected_exchange(self, clock: ProjectedClock) -> None:
        end_time = clock.stop_clock()
        start_time, receive_time = clock.last_wait_interval
        self._record_projected_time(self.current_phase, start_time, clock.wait_seconds - (receive_time - start_time))
        self._record_projected_time(self.phases["exchange"], receive_time, clock.wait_seconds)
        self._record_projected_time(self.phases["weighted sum"], end_time, clock.wait_seconds)
        clock.resume_clock()

    def record_send(self, byte_count: int) -> None:
        """Add one message of `byte_count` bytes to the current phase."""
        self.current_phase.message_count += 1
        self.current_phase.byte_count += byte_count

    def snapshot_phases(self) -> dict[str, PhaseStatistics]:
        """Return a copy of the statistics up to now. Without a projected clock, projected times equal measured ones."""
        self._switch_phase(self.current_phase)
        if self.projected_clock:
            return {name: replace(phase) for name, phase in self.phases.items()}
        return {
            name: replace(phase, projected_seconds=phase.seconds, work_seconds=0.0)
            for name, phase in self.phases.items()
        }

    def take_snapshot(self) -> TimerSnapshot:
        """Return the current clock readings, which delimit a `TimedInterval`."""
        wall_time = time.time()
        exchange, weighted_sum = self.phases["exchange"], self.phases["weighted sum"]
        if self.projected_clock:
            return TimerSnapshot(
                wall_time, self.projected_clock.read_time(), exchange.projected_seconds, weighted_sum.projected_seconds
            )
        return TimerSnapshot(wall_time, wall_time, exchange.seconds, weighted_sum.seconds)

    def count_collectives(self) -> int:
        """Return the number of collective operations in all phases."""
        return sum(phase.collective_count for phase in self.phases.values())

    def get_elapsed_seconds(self) -> float:
        """Return the wall-clock time since the timer was created."""
        return self.read_time() - self.start_time

    def get_core_wait_seconds(self) -> float:
        """Return the time that this thread has waited for a core since the timer was created."""
        return read_core_wait_seconds() - self._initial_core_wait_seconds

    def get_projected_seconds(self) -> float:
        """Return the elapsed time as it would be if every rank had a dedicated core."""
        return self.projected_clock.read_time() if self.projected_clock else self.get_elapsed_seconds()
