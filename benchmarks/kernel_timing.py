"""The time and memory of the kernel model against its baselines, in interleaved runs."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.datasets import DatasetSplit, write_random_split
from benchmarks.harness import (
    BenchmarkContext,
    ProcessResult,
    compute_rmse,
    print_header,
    print_row,
    run_command,
    run_python,
)

SINGLE_THREAD_ENVIRONMENT = {"OMP_NUM_THREADS": "1"}
BASELINE_MATCHING_FLAGS = "--n-features", 1024, "--hold-out", "random"

# The synthetic problem on which single iterations are timed.
ROWS_PER_AGENT = 4096
FEATURE_COUNT = 512
STEP_SIZE = 0.1
MAX_ITERATE_DIFFERENCE = 1e-10


def _get_iteration_microseconds(result: ProcessResult) -> float:
    return result.output["timing"]["iteration_seconds"] * 1e6


def measure_iteration_times(
    context: BenchmarkContext, implementation: str, topology: str, agent_count: int, iteration_count: int
) -> tuple[float, float, float]:
    """Time gradient descent in dgd_mpi and in a baseline.

    Args:
        context: Gives the repeat count.
        implementation: A key of `baselines.gradient_descent.IMPLEMENTATIONS`.
        topology: The value of `--topology`.
        agent_count: The number of ranks, or of simulated agents for "tvopt".
        iteration_count: The number of iterations of each run.

    Returns:
        The microseconds per iteration of dgd_mpi and of the baseline, and the largest difference of their iterates.

    Raises:
        RuntimeError: The iterates differ, so the two did not do the same work.
    """
    is_simulated = implementation == "tvopt"
    rank_count = None if is_simulated else agent_count
    flags: list[object] = ["--topology", topology, "--samples-per-agent", ROWS_PER_AGENT, "--n-features", FEATURE_COUNT]
    flags += ["--iterations", iteration_count, "--step-size", STEP_SIZE, "--save-iterates", "--no-calibration"]
    if is_simulated:
        flags += ["--simulate", agent_count, "--method", "appendix-a"]
    baseline_command = "-m", "benchmarks.baselines.gradient_descent", implementation
    problem = topology, agent_count, ROWS_PER_AGENT, FEATURE_COUNT, iteration_count, STEP_SIZE
    baseline_environment = {} if is_simulated else SINGLE_THREAD_ENVIRONMENT
    result, baseline_result = context.run_interleaved(
        partial(context.run_train, *flags, rank_count=rank_count),
        partial(run_python, *baseline_command, *problem, rank_count=rank_count, env=baseline_environment),
        key=_get_iteration_microseconds,
    )
    difference = np.abs(np.load(result.output_directory / "iterates.npy") - baseline_result.output["iterates"]).max()
    if difference > MAX_ITERATE_DIFFERENCE:
        raise RuntimeError(f"the iterates of dgd_mpi and {implementation} differ by {difference:.3g}")
    return _get_iteration_microseconds(result), _get_iteration_microseconds(baseline_result), difference


def _run_baseline(
    action: str, context: BenchmarkContext, data_path: Path, target: str, *flags: object
) -> ProcessResult:
    arguments = action, context.scratch_directory / "baseline", data_path, target, *flags
    return run_python("-W", "ignore", "-m", "benchmarks.baselines.kernel_ridge", *arguments)


def measure_baseline_rmse(context: BenchmarkContext, split: DatasetSplit, *flags: object) -> float:
    """Fit the scikit-learn baseline with `flags` on `split`, and return its test RMSE."""
    _run_baseline("fit", context, split.training_path, split.target, *flags)
    return _run_baseline("predict", context, split.test_path, split.target).output["rmse"]


def measure_model_rmse(context: BenchmarkContext, output_directory: Path, split: DatasetSplit) -> float:
    """Run `predict` with the model in `output_directory`, and return its RMSE on the test file of `split`."""
    predictions_path = context.scratch_directory / "predictions.csv"
    run_command("predict", output_directory, split.test_path, "--out", predictions_path)
    return compute_rmse(pd.read_csv(predictions_path)[split.target], pd.read_csv(split.test_path)[split.target])


def _print_comparison(case_name: str, result: ProcessResult, baseline_result: ProcessResult, remark: str) -> None:
    cells = (f"{process.seconds:.2f} s, {process.peak_megabytes:,.0f} MB" for process in (result, baseline_result))
    print_row(case_name, *cells, f"{baseline_result.seconds / result.seconds:.2f}x", remark)


def _compare_iteration(
    case_name: str,
    context: BenchmarkContext,
    implementation: str,
    topology: str,
    agent_count: int,
    iteration_count: int,
) -> None:
    microseconds, baseline_microseconds, difference = measure_iteration_times(
        context, implementation, topology, agent_count, iteration_count
    )
    time_cells = f"{microseconds:,.1f} us", f"{baseline_microseconds:,.1f} us"
    ratio = baseline_microseconds / microseconds
    print_row(case_name, *time_cells, f"{ratio:.2f}x", f"iterates differ by {difference:.0e}")


def _compare_training(
    case_name: str, context: BenchmarkContext, dataset_name: str, use_fourier: bool, is_kernel_fixed: bool
) -> None:
    """Time both from a file to a saved model. A fixed kernel is the best of an untimed search by the baseline."""
    split = write_random_split(dataset_name, context)
    fit_baseline = partial(_run_baseline, "fit", context, split.training_path, split.target)
    flags = ["--features", "fourier"] if use_fourier else []
    baseline_flags = ["--model", "fourier"] if use_fourier else []
    if is_kernel_fixed:
        hyperparameters = fit_baseline(*baseline_flags).output
        flags += ["--gamma", hyperparameters["gamma"]]
        baseline_flags += ["--gamma", hyperparameters["gamma"], "--penalty", hyperparameters["penalty"]]
    result, baseline_result = context.run_interleaved(
        partial(context.run_train, *split.train_flags, *flags, *BASELINE_MATCHING_FLAGS, rank_count=2),
        partial(fit_baseline, *baseline_flags),
    )
    rmse = measure_model_rmse(context, result.output_directory, split)
    baseline_rmse = _run_baseline("predict", context, split.test_path, split.target).output["rmse"]
    _print_comparison(case_name, result, baseline_result, f"test RMSE {rmse:.4g} against {baseline_rmse:.4g}")


def _compare_prediction(case_name: str, context: BenchmarkContext) -> None:
    split = write_random_split("protein", context)
    data_path = context.scratch_directory / "resampled.csv"
    pd.read_csv(split.test_path).sample(1_000_000, replace=True, random_state=0).to_csv(data_path, index=False)
    output_directory = context.run_train(*split.train_flags, *BASELINE_MATCHING_FLAGS, rank_count=2).output_directory
    _run_baseline("fit", context, split.training_path, split.target)
    result, baseline_result = context.run_interleaved(
        partial(
            run_command, "predict", output_directory, data_path, "--out", context.scratch_directory / "predictions.csv"
        ),
        partial(_run_baseline, "predict", context, data_path, split.target),
    )
    _print_comparison(case_name, result, baseline_result, "CSV to CSV")


def _compare_startup(case_name: str, context: BenchmarkContext) -> None:
    result, baseline_result = context.run_interleaved(
        partial(context.run_train, rank_count=64),
        partial(run_python, "-c", "import numpy, mpi4py.MPI", rank_count=64, env=SINGLE_THREAD_ENVIRONMENT),
    )
    _print_comparison(case_name, result, baseline_result, "the baseline is a lower bound")


CASES: dict[str, Callable[[str, BenchmarkContext], None]] = {
    "One iteration on 2 ranks / DISROPT": partial(
        _compare_iteration, implementation="disropt", topology="ring", agent_count=2, iteration_count=10_000
    ),
    "One iteration on 2 ranks / a plain loop": partial(
        _compare_iteration, implementation="numpy", topology="ring", agent_count=2, iteration_count=10_000
    ),
    "The same iterates on a star of 5 / DISROPT (oversubscribed)": partial(
        _compare_iteration, implementation="disropt", topology="star", agent_count=5, iteration_count=50
    ),
    "One iteration of 16 simulated agents / tvopt": partial(
        _compare_iteration, implementation="tvopt", topology="ring", agent_count=16, iteration_count=1000
    ),
    "Beijing, given kernel / Nystroem + Ridge": partial(
        _compare_training, dataset_name="beijing", use_fourier=False, is_kernel_fixed=True
    ),
    "Protein, all tuning / Nystroem + Ridge, 6 x 6 grid": partial(
        _compare_training, dataset_name="protein", use_fourier=False, is_kernel_fixed=False
    ),
    "Beijing, given kernel, Fourier / RBFSampler + Ridge": partial(
        _compare_training, dataset_name="beijing", use_fourier=True, is_kernel_fixed=True
    ),
    "Protein, all tuning, Fourier / RBFSampler + Ridge, 6 x 6 grid": partial(
        _compare_training, dataset_name="protein", use_fourier=True, is_kernel_fixed=False
    ),
    "Predicting 1,000,000 rows / the scikit-learn pipeline": _compare_prediction,
    "No-argument run on 64 ranks / importing numpy and mpi4py": _compare_startup,
}


def run_suite(context: BenchmarkContext) -> None:
    print_header("Work / baseline", "dgd_mpi", "Baseline", "Ratio", "Check")
    for case_name, run_case in CASES.items():
        if context.is_selected(case_name):
            run_case(case_name, context)
