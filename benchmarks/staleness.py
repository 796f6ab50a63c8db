"""The speed-up from --staleness on 2 ranks, when an exchange takes as long as a gradient.

All runs of a problem have the same rows and use Theorem 1's tuning, so the table also shows each final excess risk.
"""

from functools import partial

from benchmarks.harness import BenchmarkContext, ProcessResult, print_header, print_row, require_value
from dgd_mpi.schema.timing import Timing

COMMON_FLAGS = "--n-features", 512, "--gradient", "rows", "--no-calibration"
PROBLEM_FLAGS = {
    "r = 0.5, m = 16,384": ("--samples-per-agent", 16_384, "--source", 0.5),
    "r = 1, m = 65,536": ("--samples-per-agent", 65_536),
}
STALENESS_VALUES = 0, 1, 2
PILOT_ITERATION_COUNT = 60


def _sum_phase_seconds(timing: Timing, *phase_names: str) -> float:
    return sum(phase.seconds for phase in timing.phases if phase.name in phase_names)


def _get_loop_seconds(result: ProcessResult) -> float:
    return require_value(result.report.timing.loop_seconds)


def _compute_durations(result: ProcessResult) -> list[float]:
    """Return the seconds of the iterations, of the training loop with its evaluation steps, and of the whole job."""
    timing = result.report.timing
    iteration_seconds = _sum_phase_seconds(timing, "gradient", "exchange", "weighted sum")
    return [iteration_seconds, _get_loop_seconds(result), timing.job_seconds]


def run_suite(context: BenchmarkContext) -> None:
    """Set the delay to the time of a gradient in a pilot run. "Wait over gradient" is the observed tau / m."""
    speedup_columns = "Speed-up: iterations", "With evaluation steps", "Whole job"
    print_header(
        "Problem", "--staleness", "Iterations", "Excess risk", "Wait over gradient", "Job, s", *speedup_columns
    )
    for problem_name, problem_flags in PROBLEM_FLAGS.items():
        if not context.is_selected(problem_name):
            continue
        run_train = partial(context.run_train, *COMMON_FLAGS, *problem_flags, rank_count=2)
        pilot_timing = run_train("--iterations", PILOT_ITERATION_COUNT).report.timing
        delay_seconds = _sum_phase_seconds(pilot_timing, "gradient") / PILOT_ITERATION_COUNT
        commands = (partial(run_train, "--delay", delay_seconds, "--staleness", value) for value in STALENESS_VALUES)
        results = context.run_interleaved(*commands, key=_get_loop_seconds)
        synchronous_durations = _compute_durations(results[0])
        for staleness, result in zip(STALENESS_VALUES, results, strict=True):
            training, timing = require_value(result.report.training), result.report.timing
            wait_ratio = _sum_phase_seconds(timing, "exchange") / _sum_phase_seconds(timing, "gradient")
            duration_pairs = zip(synchronous_durations, _compute_durations(result), strict=True)
            speedups = (synchronous_seconds / seconds for synchronous_seconds, seconds in duration_pairs)
            cells = training.iteration_count, training.excess_risk, wait_ratio, timing.job_seconds
            print_row(problem_name, staleness, *cells, *speedups)
