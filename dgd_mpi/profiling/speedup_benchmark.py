"""The speed-up benchmark of a finished run: whether it applies, and the scaling of its times to the real rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from dgd_mpi.config.runtime import TimingSettings
from dgd_mpi.data.shards import ShardedDataset
from dgd_mpi.models.base import Workload
from dgd_mpi.network.host_info import HostInfo
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.profiling.calibration import CalibrationIntervals, get_timed_cycle_length, run_calibration
from dgd_mpi.profiling.iteration_times import compute_iteration_times
from dgd_mpi.profiling.speedup import CalibrationTimings
from dgd_mpi.profiling.synthetic_workload import SyntheticWorkload
from dgd_mpi.schema.speedup import Speedup
from dgd_mpi.training.loop import TrainingLoop


@dataclass(frozen=True)
class SpeedupBenchmark:
    """Compares the iterations of `loop` with those of a single process on `workload`."""

    settings: TimingSettings
    loop: TrainingLoop
    workload: SyntheticWorkload

    def measure_intervals(self) -> CalibrationIntervals:
        """Run the calibration, and return this rank's intervals. Collective."""
        loop = self.loop
        intervals = run_calibration(self.workload, self.settings, loop.gossip_settings, loop.seed, loop.network)
        if not self.workload.uses_row_gradients:
            return intervals
        loop_intervals = [interval for interval in loop.timed_intervals if interval.iteration_count]
        # The first interval is a warm-up, in which buffers are allocated and validated.
        return intervals._replace(iteration=loop_intervals[1:] or loop_intervals)

    def aggregate_timings(self, rank_intervals: Sequence[CalibrationIntervals]) -> CalibrationTimings:
        """Return the times for the real rows, given the `rank_intervals` that `measure_intervals` gave each rank."""
        workload, gossip_settings = self.workload, self.loop.gossip_settings
        gradient_factor = 1 / workload.timed_shard_fraction
        exchange_factor = get_timed_cycle_length(gossip_settings) / gossip_settings.local_steps
        iteration_times = single_seconds = None
        if not self.settings.no_baseline:
            baseline_seconds = compute_iteration_times([rank_intervals[0].single_process]).projected_seconds
            single_seconds = baseline_seconds * sum(workload.row_counts) / workload.baseline_row_count
            iteration_intervals = [intervals.iteration for intervals in rank_intervals]
            iteration_times = compute_iteration_times(iteration_intervals, pool_intervals=workload.uses_row_gradients)
            if not workload.uses_row_gradients:
                iteration_times = iteration_times.scale_gradient_time(gradient_factor)
                iteration_times = iteration_times.scale_exchange_time(exchange_factor)
        gradient_times = compute_iteration_times([intervals.gradient for intervals in rank_intervals])
        exchange_times = compute_iteration_times([intervals.exchange for intervals in rank_intervals])
        return CalibrationTimings(
            row_counts=workload.row_counts,
            gradient_seconds=gradient_times.gradient_seconds * gradient_factor,
            exchange_seconds=exchange_times.exchange_seconds * exchange_factor,
            iteration_times=iteration_times,
            single_iteration_seconds=single_seconds,
            degree=self.loop.create_gossip().degree,
            staleness=gossip_settings.staleness,
        )

    def add_provenance(self, speedup: Speedup) -> Speedup:
        """Return `speedup` with the fields that say what was timed, and on which fraction of the rows."""
        workload = self.workload
        baseline_fraction = 1.0 if self.settings.no_baseline else workload.baseline_row_count / sum(workload.row_counts)
        timed_row_fraction = min(workload.timed_shard_fraction, baseline_fraction)
        return replace(
            speedup,
            source="training loop" if workload.uses_row_gradients else "stand-in rows",
            is_extrapolated=timed_row_fraction < 1,
            timed_row_fraction=timed_row_fraction,
            timed_shard_fraction=workload.timed_shard_fraction,
        )


def create_speedup_benchmark(
    settings: TimingSettings,
    loop: TrainingLoop,
    training_workload: Workload,
    dataset: ShardedDataset,
    hosts: Sequence[HostInfo],
) -> SpeedupBenchmark | str:
    """Return the benchmark of a run, or a sentence that says why it has none. Collective.

    Args:
        settings: The flags of the calibration.
        loop: The training loop, after its last stage.
        training_workload: The shape of one of its iterations.
        dataset: The rows of the run.
        hosts: The host of each rank, for the memory check.
    """
    if settings.no_calibration:
        return "--no-calibration disabled the calibration."
    if not training_workload.uses_gossip:
        return "The paper's formula is for iterations that gossip, and this run had none."
    if loop.batch_size:
        return "The paper's formula is for gradients from all of an agent's rows, and this run used mini-batches."
    has_timed_iterations = any(interval.iteration_count for interval in loop.timed_intervals)
    uses_row_gradients = loop.rows_per_iteration is not None and has_timed_iterations
    row_counts: list[Any] = dataset.row_counts
    if uses_row_gradients:
        row_counts = loop.network.aggregator.allgather(Purpose.COUNTS, [loop.rows_per_iteration])
    workload = SyntheticWorkload(
        row_counts=row_counts,
        feature_count=training_workload.feature_count,
        output_count=dataset.output_count,
        precision=training_workload.precision,
        loss=training_workload.loss,
        uses_row_gradients=uses_row_gradients,
        max_bytes=1e6 * settings.calibration_memory,
        block_space=training_workload.block_space,
    )
    if not workload.fits_in_memory(hosts):
        return "There was too little memory for the calibration's synthetic workload; see --calibration-memory."
    return SpeedupBenchmark(settings, loop, workload)
