"""The time and memory of every command, method, reader and Python entry point, on small and large synthetic tables."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

from benchmarks.datasets import write_synthetic_table
from benchmarks.harness import BenchmarkContext, ProcessResult, print_header, print_row, run_command, run_python
from dgd_mpi.methods import METHODS

SCRIPT_PREAMBLE = "import sys, numpy, dgd_mpi; table = numpy.load(sys.argv[1]); x, y = table[:, :-1], table[:, -1]"


def _iter_cases(context: BenchmarkContext) -> Iterator[tuple[str, Callable[[], ProcessResult]]]:
    """Yield the name and the command of each case. A command writes its table only when it is called."""
    directory = context.scratch_directory

    def run_train(
        *flags: object,
        row_count: int = 50_000,
        column_count: int = 10,
        target_count: int = 1,
        suffix: str = "csv",
        rank_count: int | None = 2,
    ) -> ProcessResult:
        data_path = write_synthetic_table(directory, row_count, column_count, target_count, suffix)
        target_positions = range(column_count + 1, column_count + target_count + 1)
        target_flags = [] if suffix == "libsvm" else ["--target", *target_positions]
        return context.run_train("--data", data_path, *target_flags, *flags, rank_count=rank_count)

    @cache
    def get_model_directory() -> Path:
        return run_train().output_directory

    def run_predict(row_count: int) -> ProcessResult:
        data_path = write_synthetic_table(directory, row_count, 10, 1, "csv")
        return run_command("predict", get_model_directory(), data_path, "--out", directory / "predictions.csv")

    def run_script(code: str, row_count: int) -> ProcessResult:
        return run_python("-c", f"{SCRIPT_PREAMBLE}; {code}", write_synthetic_table(directory, row_count, 10, 1, "npy"))

    for row_count in 1000, 50_000, 500_000, 5_000_000:
        yield f"train, {row_count:,} rows", partial(run_train, row_count=row_count)
    for column_count in 3, 500:
        yield f"train, {column_count} columns", partial(run_train, column_count=column_count)
    for feature_count in 128, 8192:
        yield f"train, {feature_count:,} features", partial(run_train, "--n-features", feature_count)
    for row_count in 1000, 50_000, 500_000, 5_000_000:
        yield f"train the kernel model, {row_count:,} rows", partial(run_train, "--model=kernel", row_count=row_count)
    yield "train, 20 targets", partial(run_train, target_count=20)
    for rank_count in 1, 16, 64:
        yield f"train, {rank_count} ranks", partial(run_train, rank_count=rank_count)
    for agent_count in 16, 1024:
        yield f"train, {agent_count:,} simulated agents", partial(run_train, "--simulate", agent_count, rank_count=None)
    yield "train, synthetic, 1,024 simulated agents", partial(context.run_train, "--simulate", 1024)
    for suffix in "csv.gz", "parquet", "npy", "txt", "libsvm":
        yield f"train, 500,000 rows from .{suffix}", partial(run_train, row_count=500_000, suffix=suffix)
    for flag in *(f"--method={name}" for name in METHODS), "--loss=huber", "--batch-size=256", "--features=linear":
        yield f"train {flag}", partial(run_train, flag)
    for row_count in 1000, 5_000_000:
        yield f"predict, {row_count:,} rows", partial(run_predict, row_count)
    estimator_code = "dgd_mpi.DecentralisedRegressor().fit(x, y).predict(x)"
    for row_count in 1000, 500_000:
        yield f"fit, {row_count:,} rows", partial(run_script, "dgd_mpi.fit(x, y)", row_count)
        yield f"estimator's fit and predict, {row_count:,} rows", partial(run_script, estimator_code, row_count)
    yield "plan, 10,000 agents", partial(run_command, "plan", "--agents", 10_000, "--samples-per-agent", 1000)
    yield "report", lambda: run_command("report", get_model_directory(), "--out", directory / "page.html")
    yield "doctor", partial(run_command, "doctor", rank_count=2)
    for command_name in "train", "predict", "plan", "study", "report", "doctor":
        yield f"{command_name} --help", partial(run_command, command_name, "--help")


def _format_report_cells(result: ProcessResult) -> tuple[object, str]:
    """Return the validation RMSE and the longest phase. Both are empty except for `train`."""
    if not result.output:
        return "", ""
    report = result.report
    longest_phase = max(report.timing.phases, key=lambda phase: phase.seconds)
    return report.validation_rmse or "", f"{longest_phase.name} {longest_phase.seconds:.1f} s"


def run_suite(context: BenchmarkContext) -> None:
    print_header("Work", "Seconds", "Peak MB", "Validation RMSE", "Longest phase")
    for case_name, command in _iter_cases(context):
        if context.is_selected(case_name):
            result = command()
            print_row(
                case_name, f"{result.seconds:.2f}", f"{result.peak_megabytes:,.0f}", *_format_report_cells(result)
            )
