"""The speed-up of a run over one process that holds all rows.

A speed-up is predicted by the paper's formula, measured by the wall clock, or projected for one core per rank.
"""

from dataclasses import dataclass, field

from dgd_mpi.schema.section import Section
from dgd_mpi.utils.serialization import stored_as


@dataclass(frozen=True, kw_only=True)
class IterationOverhead(Section):
    """The seconds by which each part of an iteration exceeded the formula's time. A value can be negative."""

    gradient_seconds: float = field(metadata=stored_as("gradient"))
    weighted_sum_seconds: float = field(metadata=stored_as("weighted_sum"))
    waiting_seconds: float = field(metadata=stored_as("waiting"))


@dataclass(frozen=True, kw_only=True)
class TimeToErrorSpeedup(Section):
    """The paper's speed-up to the same error: that of one iteration, times t_single / t_distributed.

    Attributes:
        predicted: From `Speedup.predicted`.
        measured: From `Speedup.measured`.
        projected: From `Speedup.projected`.
        single_iteration_count: t_single.
        distributed_iteration_count: t_distributed.
        source: The origin of the two counts, as a noun phrase.
    """

    predicted: float | None
    measured: float | None
    projected: float | None
    single_iteration_count: int = field(metadata=stored_as("t_single"))
    distributed_iteration_count: int = field(metadata=stored_as("t_distributed"))
    source: str


@dataclass(frozen=True, kw_only=True)
class SingleProcessRun(Section):
    """The single-process baseline of `--whole-job`.

    Attributes:
        has_reached_error: Whether it reached the error of the distributed run.
        seconds: Its wall time until then, or until its last evaluation step.
        iteration_count: Its number of iterations. Only for conjugate gradients that ended above that error.
        method: Its optimisation method.
    """

    has_reached_error: bool = field(metadata=stored_as("reached"))
    seconds: float
    iteration_count: int | None = field(default=None, metadata=stored_as("iterations"))
    method: str


@dataclass(frozen=True, kw_only=True)
class WholeJobSpeedup(Section):
    """The result of `--whole-job`: the speed-up to the same error, including set-up.

    Attributes:
        measured: By the wall clock.
        projected: For one core per rank. None in format 1.
        network_seconds: The wall time of the distributed run.
        single_process_run: The fastest single-process run.
        single_iteration_count: The iterations of the run's method in one process.
        distributed_iteration_count: Its iterations on the network.
        time_to_error: The paper's speed-up for those two counts. None in format 1.
        explanation: The result as a sentence.
    """

    measured: float
    projected: float | None
    network_seconds: float
    single_process_run: SingleProcessRun = field(metadata=stored_as("single"))
    single_iteration_count: int = field(metadata=stored_as("t_single"))
    distributed_iteration_count: int = field(metadata=stored_as("t_distributed"))
    time_to_error: TimeToErrorSpeedup | None = field(metadata=stored_as("paper"))
    explanation: str


@dataclass(frozen=True, kw_only=True)
class Speedup(Section):
    """The speed-up of one iteration. Without calibration, only `explanation` and `whole_job` can be set.

    Attributes:
        predicted: By the formula nm / (m + tau + Deg(P)).
        measured: By the wall clock.
        projected: For one core per rank.
        core_bound: The upper bound on `measured` that the number of cores sets.
        measured_quartiles: The first and third quartile of `measured` over the calibration rounds.
        projected_quartiles: The same for `projected`.
        single_iteration_seconds: The time of an iteration in one process.
        network_iteration_seconds: The projected time of an iteration on the network.
        formula_iteration_seconds: The formula's time for an iteration.
        overhead: The difference between those two times, by cause.
        single_row_cost: The time per row in one process, divided by the time per row in a rank.
        verdict: How `projected` compares with `predicted`, such as "agrees" or "below".
        explanation: That comparison in sentences, or the reason why there is no speed-up.
        source: What was timed: "training loop" or "stand-in rows" (a synthetic workload).
        is_extrapolated: Whether only a fraction of the rows was timed.
        timed_row_fraction: That fraction of all rows.
        timed_shard_fraction: That fraction of one rank's rows.
        time_to_error: The speed-up to the same error, if the run followed Theorem 1.
        whole_job: The result of `--whole-job`.
    """

    predicted: float | None
    measured: float | None
    projected: float | None
    core_bound: float | None = None
    measured_quartiles: list[float] | None = None
    projected_quartiles: list[float] | None = None
    single_iteration_seconds: float | None = None
    network_iteration_seconds: float | None = None
    formula_iteration_seconds: float | None = None
    overhead: IterationOverhead | None = field(default=None, metadata=stored_as("seconds_beyond_formula"))
    single_row_cost: float | None = None
    verdict: str | None = None
    explanation: str | None = None
    source: str | None = None
    is_extrapolated: bool | None = field(default=None, metadata=stored_as("extrapolated"))
    timed_row_fraction: float | None = field(default=None, metadata=stored_as("share_of_rows_timed"))
    timed_shard_fraction: float | None = field(default=None, metadata=stored_as("share_of_shard_timed"))
    time_to_error: TimeToErrorSpeedup | None = field(default=None, metadata=stored_as("whole"))
    whole_job: WholeJobSpeedup | None = None
