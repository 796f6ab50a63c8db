"""The time and the network traffic of a run.

A projected time is the time that the job would take with one core for each rank.
"""

from dataclasses import dataclass, field

from dgd_mpi.schema.section import Section
from dgd_mpi.utils.serialization import stored_as

MAX_CPU_WAIT_FRACTION = 0.1  # of the job's wall time


@dataclass(frozen=True, kw_only=True)
class PhaseTiming(Section):
    """One phase of the job, over all ranks.

    Attributes:
        name: The name of the phase.
        seconds: The wall time of the slowest rank.
        slowest_rank: That rank.
        imbalance: Its time divided by the mean over ranks.
        projected_seconds: The largest projected time of a rank. None in format 1.
        work_seconds: The projected time without waiting, summed over ranks. None unless ranks shared cores.
        round_trip_count: The number of round trips over the spanning tree. None in format 1.
        message_count: The number of messages that all ranks sent.
        byte_count: The number of bytes that all ranks sent.
        world_collective_count: The number of collectives on the world communicator.
    """

    name: str = field(metadata=stored_as("phase"))
    seconds: float
    slowest_rank: int
    imbalance: float
    projected_seconds: float | None
    work_seconds: float | None
    round_trip_count: int | None = field(metadata=stored_as("round_trips"))
    message_count: int = field(metadata=stored_as("messages"))
    byte_count: int = field(metadata=stored_as("bytes"))
    world_collective_count: int = field(metadata=stored_as("world_collectives"))


@dataclass(frozen=True, kw_only=True)
class Straggler(Section):
    """A `rank` whose gradient time was `slowdown` times the median of the other ranks."""

    rank: int
    slowdown: float


@dataclass(frozen=True, kw_only=True)
class Timing(Section):
    """The times and traffic of the whole job. The first four fields and the quartiles are None without calibration.

    Attributes:
        sample_seconds: The time of one sample's gradient.
        exchange_seconds: The time of one exchange with the neighbours.
        tau: The paper's communication delay: `exchange_seconds / sample_seconds`.
        waiting_seconds: The longest total time that a rank waited for slower neighbours.
        iteration_seconds: The wall time of the training loop divided by `loop_iteration_count`.
        loop_iteration_count: The number of iterations in all stages.
        job_seconds: The wall time of the job.
        loop_seconds: The wall time of the training loop in all stages. None in format 1.
        projected_seconds: The projected time of the job. None if simulated, and in format 1.
        projected_loop_seconds: The same for the training loop.
        core_wait_seconds: The longest time that a rank was runnable but had no core. None in format 1.
        message_count: The number of messages, excluding calibration. None in format 1.
        byte_count: The same for bytes.
        round_trip_count: The same for round trips over the spanning tree.
        world_collective_count: The number of collectives on the world communicator during training.
        straggler: The rank that delayed the others, if any.
        phases: The breakdown by phase.
        sample_seconds_quartiles: The first and third quartile of `sample_seconds` over the calibration rounds.
        exchange_seconds_quartiles: The same for `exchange_seconds`.
    """

    sample_seconds: float | None
    exchange_seconds: float | None
    tau: float | None
    waiting_seconds: float | None
    iteration_seconds: float
    loop_iteration_count: int = field(metadata=stored_as("loop_iterations"))
    job_seconds: float
    loop_seconds: float | None
    projected_seconds: float | None
    projected_loop_seconds: float | None
    core_wait_seconds: float | None
    message_count: int | None = field(metadata=stored_as("messages"))
    byte_count: int | None = field(metadata=stored_as("bytes"))
    round_trip_count: int | None = field(metadata=stored_as("round_trips"))
    world_collective_count: int = field(metadata=stored_as("world_collectives_in_training"))
    straggler: Straggler | None
    phases: list[PhaseTiming]
    sample_seconds_quartiles: list[float] | None = None
    exchange_seconds_quartiles: list[float] | None = None

    @property
    def has_cpu_contention(self) -> bool:
        """Whether other processes delayed a rank significantly. Only meaningful if the run was not oversubscribed."""
        return (self.core_wait_seconds or 0) > MAX_CPU_WAIT_FRACTION * self.job_seconds
