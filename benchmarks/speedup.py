"""The speed-up of whole jobs and of single iterations, the accuracy of the projected clock, and the scaling plot."""

import compileall
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial

import pandas as pd

from benchmarks.datasets import write_random_split, write_synthetic_table
from benchmarks.harness import (
    REPOSITORY_ROOT,
    BenchmarkContext,
    ProcessResult,
    print_header,
    print_row,
    require_value,
    run_command,
    run_python,
)
from benchmarks.kernel_timing import measure_iteration_times, measure_model_rmse
from dgd_mpi.reporting.html import plot_style
from dgd_mpi.schema.speedup import Speedup
from dgd_mpi.studies import scaling
from dgd_mpi.studies.speedup_runs import aggregate_repeats, load_run_rows

KERNEL_FLAGS = "--model", "kernel", "--no-calibration"
# The rank count and the additional flags, by case name. The search selects 2,048 features, whose Gram matrices scale
# better than the rest of the job, so 1,024 features are also timed.
BEIJING_CASES: dict[str, tuple[int, tuple[object, ...]]] = {
    "beijing on two": (2, ()),
    "beijing on two, narrow": (2, ("--n-features", 1024)),
    "beijing on many": (32, ()),
    "beijing on many, narrow": (32, ("--n-features", 1024)),
}
EQUATION_RANK_COUNTS = 2, 8, 64
EQUATION_ROWS_PER_AGENT = 2048
PLOT_PATH = REPOSITORY_ROOT / "docs" / "figures" / "scaling.png"
PLOT_RANK_COUNTS = 1, 2, 4, 16, 64
PLOT_ROWS_PER_AGENT = 8192


def _get_projected_seconds(result: ProcessResult) -> float:
    """Return the job's time with one core per rank. It is the wall time unless the run was oversubscribed."""
    return require_value(result.report.timing.projected_seconds)


def _print_speedup(case_name: str, serial_result: ProcessResult, parallel_result: ProcessResult, remark: str) -> None:
    serial_seconds = _get_projected_seconds(serial_result)
    parallel_seconds = _get_projected_seconds(parallel_result)
    qualifier = "projected" if parallel_result.report.is_oversubscribed else "measured"
    reports = serial_result.report, parallel_result.report
    if any(not report.is_oversubscribed and report.timing.has_cpu_contention for report in reports):
        qualifier += ", but distorted by CPU contention"
    details = f"{serial_seconds:.2f} s against {parallel_seconds:.2f} s; {remark}"
    print_row(case_name, f"{serial_seconds / parallel_seconds:.2f}, {qualifier}", details)


def _measure_beijing(context: BenchmarkContext) -> None:
    """Print the speed-up of whole jobs on the shuffled Beijing rows, partitioned into one file per rank."""
    if context.data_directory is None:
        print_row("Beijing", "skipped", "it requires --data")
        return
    split = write_random_split("beijing", context)
    header_line, *data_lines = split.training_path.read_text().splitlines(keepends=True)

    @cache  # the cases share their serial runs
    def run_job(rank_count: int, flags: tuple[object, ...]) -> ProcessResult:
        for rank in range(rank_count):
            shard_path = context.scratch_directory / f"beijing-{rank_count}-{rank}.csv"
            shard_path.write_text("".join([header_line, *data_lines[rank::rank_count]]))
        path_pattern = context.scratch_directory / f"beijing-{rank_count}-{{rank}}.csv"
        data_flags = "--data", path_pattern, "--target", split.target, "--hold-out", "random"
        return context.run_train(*data_flags, *KERNEL_FLAGS, *flags, rank_count=rank_count)

    for case_name in filter(context.is_selected, BEIJING_CASES):
        rank_count, flags = BEIJING_CASES[case_name]
        serial_result = run_job(1, flags)
        parallel_result = run_job(rank_count, flags)
        serial_rmse = measure_model_rmse(context, serial_result.output_directory, split)
        parallel_rmse = measure_model_rmse(context, parallel_result.output_directory, split)
        feature_count = require_value(parallel_result.report.training).features.feature_count
        description = f"Beijing, {feature_count:,} features, {rank_count} ranks over 1"
        _print_speedup(
            description, serial_result, parallel_result, f"test RMSE {serial_rmse:.2f} and {parallel_rmse:.2f}"
        )


def _measure_large_table(context: BenchmarkContext) -> None:
    rank_count = 64
    directory = context.scratch_directory
    table_path = write_synthetic_table(directory, 4_000_000, suffix="parquet")
    frame = pd.read_parquet(table_path)
    for rank in range(rank_count):
        frame[rank::rank_count].to_parquet(directory / f"part-{rank}.parquet", index=False)
    flags = "--target", "y0", *KERNEL_FLAGS
    serial_result = context.run_train("--data", table_path, *flags, rank_count=1)
    for layout, data_path in ("one file", table_path), ("one file per rank", directory / "part-{rank}.parquet"):
        parallel_result = context.run_train("--data", data_path, *flags, rank_count=rank_count)
        rmses = " and ".join(f"{result.report.validation_rmse:.4f}" for result in (serial_result, parallel_result))
        description = f"4,000,000 rows in {layout}, {rank_count} ranks over 1"
        _print_speedup(description, serial_result, parallel_result, f"validation RMSE {rmses}")


def _compare_with_formula(context: BenchmarkContext) -> None:
    for rank_count in EQUATION_RANK_COUNTS:
        result = run_python("-m", "benchmarks.iteration_speedup", EQUATION_ROWS_PER_AGENT, rank_count=rank_count)
        for case in result.output["cases"]:
            speedup = Speedup.from_dict(case["speedup"])
            explanation = require_value(speedup.explanation)
            if speedup.verdict == "oversubscribed":
                observed = f"{speedup.projected:.3g}, projected"
                explanation = explanation.rsplit(". ", 1)[0] + "."  # the last sentence is about the measured value
            else:
                observed = f"{speedup.measured:.3g}, measured"
            delay_ratio = case["tau"] / EQUATION_ROWS_PER_AGENT
            description = f"Equation (3), n = {rank_count}, {case['topology']}, tau = {delay_ratio:.2g} m"
            print_row(description, observed, f"{speedup.predicted:.3g} predicted. {explanation}")


def _measure_cg_traffic(context: BenchmarkContext) -> None:
    data_path = write_synthetic_table(context.scratch_directory, 40_000)
    timing = context.run_train("--data", data_path, "--target", "y0", "--method", "cg", rank_count=16).report.timing
    megabytes = require_value(timing.byte_count) / 1e6
    print_row("Bytes of cg, 16 ranks, 40,000 rows", f"{megabytes:.0f} MB", f"{timing.round_trip_count} round trips")


def _measure_oversubscribed_job(context: BenchmarkContext) -> None:
    data_path = write_synthetic_table(context.scratch_directory, 50_000)
    result = context.run_train("--data", data_path, "--target", "y0", "--model", "kernel", rank_count=64)
    print_row(
        "Oversubscribed: 50,000 rows on 64 ranks",
        f"{result.seconds:.1f} s, {result.peak_megabytes / 1e3:.1f} GB",
        f"launch to exit; {result.deduplicated_megabytes / 1e3:.1f} GB with shared pages counted once",
    )


def _compare_iteration_times(context: BenchmarkContext) -> None:
    for implementation, baseline_name in ("disropt", "DISROPT"), ("blas", "a bare symv and exchange"):
        microseconds, baseline_microseconds, _ = measure_iteration_times(context, implementation, "ring", 2, 10_000)
        print_row(
            f"One iteration / {baseline_name}",
            f"{baseline_microseconds / microseconds:.2f} times as fast",
            f"{microseconds:.1f} us against {baseline_microseconds:.1f} us",
        )


@contextmanager
def _pin_to_one_core() -> Iterator[None]:
    original_cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(original_cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, original_cores)


def _measure_projection_error(context: BenchmarkContext) -> None:
    def train_on_one_core(*flags: object) -> ProcessResult:
        with _pin_to_one_core():
            return context.run_train(*flags, rank_count=2)

    data_path = write_synthetic_table(context.scratch_directory, 50_000)
    for delay_seconds in 0, 0.002:
        flags = "--data", data_path, "--target", "y0", "--delay", delay_seconds, *KERNEL_FLAGS
        commands = partial(train_on_one_core, *flags), partial(context.run_train, *flags, rank_count=2)
        results = context.run_interleaved(*commands, key=_get_projected_seconds)
        projected_seconds, measured_seconds = map(_get_projected_seconds, results)
        print_row(
            f"Projection, 2 ranks, delay {delay_seconds * 1e3:g} ms",
            f"{projected_seconds / measured_seconds - 1:+.1%}",
            f"{projected_seconds:.2f} s projected on one core, {measured_seconds:.2f} s on two",
        )


def _write_scaling_plot(context: BenchmarkContext) -> None:
    output_directory = context.scratch_directory / "scaling"
    max_rank_count = max(PLOT_RANK_COUNTS)
    flags: list[object] = ["--agents", *PLOT_RANK_COUNTS, "--samples-per-agent", PLOT_ROWS_PER_AGENT]
    flags += ["--total-samples", PLOT_ROWS_PER_AGENT * max_rank_count, "--topology", "expander"]
    flags += ["--iterations", 200, "--repeats", 1, "--out", output_directory]
    run_command("study", "speedup", *flags)
    runs = load_run_rows(output_directory.glob("runs-*/*"))
    if any(run["disturbed"] for run in runs):
        print_row("Figure", "not written", "CPU contention slowed a run that has one core per rank")
        return
    series_by_type = scaling.build_scaling_series(aggregate_repeats(runs))
    with plot_style.use_plot_style():
        figure, all_axes = plot_style.create_subplots(2)
        for axes, (scaling_type, (series,)) in zip(all_axes, series_by_type.items(), strict=True):
            scaling.plot_scaling(axes, scaling_type, [series])
            loop_speedup, job_speedup = (series.compute_speedup(name)[-1] for name in scaling.DURATION_COLUMNS.values())
            description = f"Figure: {scaling_type} scaling to {max_rank_count} ranks"
            print_row(description, f"loop {loop_speedup:.1f}, whole job {job_speedup:.1f}", series.name)
        plot_style.write_png(figure, PLOT_PATH)


# --only matches these keys, which docs/timing.md lists.
CASES = {
    " ".join(BEIJING_CASES): _measure_beijing,
    "millions": _measure_large_table,
    "equation": _compare_with_formula,
    "bytes": _measure_cg_traffic,
    "crowd": _measure_oversubscribed_job,
    "iteration": _compare_iteration_times,
    "projection": _measure_projection_error,
    "figure": _write_scaling_plot,
}


def run_suite(context: BenchmarkContext) -> None:
    compileall.compile_dir(REPOSITORY_ROOT / "dgd_mpi", quiet=1)  # as an installation does
    start_time = time.perf_counter()
    print_header("Work", "Result", "Details")
    for case_name, run_case in CASES.items():
        if context.is_selected(case_name):
            run_case(context)
    print(f"\nThe suite took {time.perf_counter() - start_time:.0f} s.")
