"""Large kernel models: the rate of one pass, the time from a file to a model, and the memory."""

import itertools
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from benchmarks.datasets import DatasetSplit, load_dataset
from benchmarks.harness import BenchmarkContext, ProcessResult, print_header, print_row, run_python
from benchmarks.kernel_timing import measure_model_rmse
from dgd_mpi.backend import get_backend
from dgd_mpi.backend.devices import create_cuda_backend
from dgd_mpi.features.kernel_maps import NystroemMap
from dgd_mpi.features.whitening import MU_TO_PENALTY_RATIO

TABLE_NAMES = "3droad", "beijing", "wide"
FEATURE_COUNTS = 4096, 16_384
BASELINE_ITERATION_COUNT = 20
ITERATION_COUNTS = 2, 3, 5, 7, 10, 14, 20, 28, 40, 56
EQUAL_ERROR_RATIO = 1.01  # both sides stop within this ratio of the baseline's lowest test RMSE
PENALTY = 1e-7
WHITENING = MU_TO_PENALTY_RATIO * PENALTY
TUNING_ROW_COUNT, TUNING_FEATURE_COUNT = 30_000, 2048
MAX_STORED_MEMORY_FRACTION = 0.7
# The arithmetic instructions of one value in a gradient pass on a CPU, besides one for each column: two for the norms,
# two products with vectors, and the profile.
CPU_INSTRUCTION_COUNTS = {"gaussian": 17, "matern": 20}
GPU_SPECIAL_FUNCTION_COUNTS = {"gaussian": 2, "matern": 4}  # a pass on a GPU evaluates each value twice


def _measure_seconds(function: Callable[[], object], clock: Callable[[], float], repeat_count: int = 7) -> float:
    """Return the shortest time of `function` on `clock`. The first call, which may compile, is among them."""
    durations = []
    for _ in range(repeat_count):
        start_time = clock()
        function()
        durations.append(clock() - start_time)
    return min(durations)


def _measure_cpu_multiply_add_rate() -> float:
    left, right = np.random.default_rng(0).standard_normal((2, 1536, 1536), np.float32)
    return 1536**3 / _measure_seconds(lambda: left @ right, time.process_time)


def measure_passes(device: str) -> None:
    """Print the kernel values per second of a gradient pass on one core or GPU, beside a ceiling measured with it.

    On a CPU the ceiling executes every instruction at the rate of sgemm. On a GPU it is the lower of the rates of the
    special function units and of the tensor cores.
    """
    backend, rng, is_gpu = get_backend(), np.random.default_rng(0), device == "cuda"
    row_count, feature_count, clock = 8192, 4096, time.process_time
    if is_gpu:
        from benchmarks.gpu_ceilings import measure_special_function_rate, measure_tf32_multiply_add_rate

        backend, row_count, feature_count = create_cuda_backend(0, "this host"), 1_000_000, 65_536
        clock, special_function_rate, tensor_rate = (
            time.perf_counter,
            measure_special_function_rate(),
            measure_tf32_multiply_add_rate(),
        )
    print_header("Kernel", "Columns", "Values a second", "Ceiling", "Ceiling over measured")
    for kernel, column_count in itertools.product(("gaussian", "matern"), (3, 12, 90)):
        inputs = rng.standard_normal((row_count, column_count))
        feature_map = NystroemMap(kernel, np.full(column_count, column_count**-0.5), inputs[:feature_count])
        operator = backend.bind_feature_operator(feature_map.factorize_features(inputs), "float32")
        coefficients, targets = rng.standard_normal((feature_count, 1)), inputs[:, :1].copy()
        run_pass = partial(operator.sum_gradients, coefficients, lambda rows, scores, y=targets: scores - y[rows])
        rate = row_count * feature_count / _measure_seconds(run_pass, clock)
        if is_gpu:
            ceiling = min(
                special_function_rate / GPU_SPECIAL_FUNCTION_COUNTS[kernel], tensor_rate / 6 / (column_count + 2)
            )
        else:
            ceiling = _measure_cpu_multiply_add_rate() / (column_count + CPU_INSTRUCTION_COUNTS[kernel])
        print_row(kernel, column_count, rate, ceiling, ceiling / rate)


def _load_table(name: str, data_directory: Path) -> tuple[pd.DataFrame, str]:
    """Return the numeric columns and complete rows of the table `name`, so that both sides get the same inputs."""
    if name == "3droad":
        return pd.read_csv(data_directory / "3droad.csv.gz", names=["road", "x", "y", "altitude"]), "altitude"
    if name == "beijing":
        frame, target, _ = load_dataset(name, data_directory)
        return frame.select_dtypes("number").dropna(), target
    rng = np.random.default_rng(0)  # synthetic: 90 noisy measurements of 8 factors, on which the target depends
    factors = rng.standard_normal((222_222, 8))
    frame = pd.DataFrame(factors @ rng.standard_normal((8, 90)) + rng.standard_normal((len(factors), 90)))
    signal = np.sin(factors[:, :4] + factors[:, 4:]).sum(axis=1)
    return frame.add_prefix("x").assign(y=signal + rng.normal(0, 0.3, len(frame))), "y"


def _run_baseline(split: DatasetSplit, device: str, *flags: object) -> ProcessResult:
    arguments = split.training_path.with_suffix(".pt"), split.training_path, split.target, "--device", device
    environment = {"OMP_NUM_THREADS": "2"} if device == "cpu" else {}
    return run_python(
        "-m", "benchmarks.baselines.nystroem_cg", *arguments, "--penalty", PENALTY, *flags, env=environment
    )


def _write_split(frame: pd.DataFrame, target: str, path_prefix: Path) -> DatasetSplit:
    split = DatasetSplit(Path(f"{path_prefix}-train.csv"), Path(f"{path_prefix}-test.csv"), target, target)
    frame.iloc[len(frame) // 10 :].to_csv(split.training_path, index=False, float_format="%.7g")
    frame.iloc[: len(frame) // 10].to_csv(split.test_path, index=False, float_format="%.7g")
    return split


@cache
def _prepare_table(name: str, data_directory: Path, scratch_directory: Path) -> tuple[DatasetSplit, float, int]:
    """Return the files, the gamma that is best for ridge regression on some training rows, and the row count."""
    frame, target = _load_table(name, data_directory)
    frame = frame.sample(frac=1, random_state=0)
    sample = frame.iloc[-TUNING_ROW_COUNT:]
    sample = (sample - sample.mean()) / sample.std()
    inputs, targets = sample.drop(columns=target).to_numpy(), sample[target].to_numpy()
    half_count = len(inputs) // 2

    def compute_validation_error(gamma: float) -> float:
        feature_map = NystroemMap("gaussian", np.full(inputs.shape[1], gamma**0.5), inputs[:TUNING_FEATURE_COUNT])
        training, validation = np.split(feature_map(inputs), [half_count])
        matrix = training.T @ training + 0.1 * feature_map.compute_norm_matrix() + 1e-8 * np.eye(TUNING_FEATURE_COUNT)
        return np.std(validation @ np.linalg.solve(matrix, targets[:half_count] @ training) - targets[half_count:])

    gamma = min(4.0 ** np.arange(-1, 5) / inputs.shape[1], key=compute_validation_error)
    return _write_split(frame, target, scratch_directory / name), float(gamma), len(frame) - len(frame) // 10


def _get_kernel_flags(gamma: float, feature_count: int) -> list[object]:
    return ["--gamma", gamma, "--n-features", feature_count]


def _run_train(context: BenchmarkContext, split: DatasetSplit, device: str, *flags: object) -> ProcessResult:
    """Train for a fixed number of `cg` steps on all rows, as one owner, like the baseline."""
    fixed_flags = [
        "--kernel",
        "gaussian",
        "--method",
        "cg",
        "--validation",
        "0",
        "--privacy",
        "none",
        "--hold-out",
        "random",
        "--quiet",
    ]
    all_flags = *split.train_flags, *fixed_flags, "--whitening", WHITENING, "--device", device, *flags
    if device == "cpu":
        return context.run_train(*all_flags, rank_count=2)
    return context.run_train(*all_flags, "--simulate", 1)


def _get_available_bytes(device: str) -> int:
    if device == "cpu":
        return psutil.virtual_memory().available
    import torch

    return torch.cuda.mem_get_info()[0]


def _compare_training(context: BenchmarkContext, name: str, feature_count: int, device: str) -> None:
    split, gamma, row_count = _prepare_table(name, context.get_data_directory(), context.scratch_directory)
    kernel_flags = _get_kernel_flags(gamma, feature_count)
    stored_bytes = 4 * (row_count + 4 * feature_count) * feature_count
    can_store = stored_bytes < MAX_STORED_MEMORY_FRACTION * _get_available_bytes(device)
    run_baseline = partial(_run_baseline, split, device, *kernel_flags, *["--store"] * can_store, "--iterations")
    baseline_errors = run_baseline(BASELINE_ITERATION_COUNT, "--test", split.test_path).output["rmse"]
    max_error = EQUAL_ERROR_RATIO * min(baseline_errors)
    baseline_count = next(count for count, error in enumerate(baseline_errors, 1) if error <= max_error)
    run_train = partial(_run_train, context, split, device, *kernel_flags, "--iterations")
    for count in ITERATION_COUNTS:
        if (error := measure_model_rmse(context, run_train(count).output_directory, split)) <= max_error:
            break
    result, baseline = context.run_interleaved(partial(run_train, count), partial(run_baseline, baseline_count))
    print_row(
        name,
        f"{feature_count:,}",
        f"{result.seconds:.1f} s, {count} steps, {result.output['features']['gradient']}",
        f"{baseline.seconds:.1f} s, {baseline_count} steps, {'stored' if can_store else 'recomputed'}",
        f"{baseline.seconds / result.seconds:.2f}x",
        f"{error:.4g} against {baseline_errors[baseline_count - 1]:.4g}",
    )


def compare_training(device: str, context: BenchmarkContext) -> None:
    """Time both sides from a CSV file to a saved model, on 2 cores or on one GPU, each with its fewest steps.

    The baseline stores the kernel matrix whenever that fits in memory, which is its faster form.
    """
    print_header("Table", "Features", "dgd_mpi", "Baseline", "Ratio", "Test RMSE")
    for name, feature_count in itertools.product(TABLE_NAMES, FEATURE_COUNTS):
        if context.is_selected(f"{name} {feature_count}"):
            _compare_training(context, name, feature_count, device)


def measure_memory(context: BenchmarkContext) -> None:
    """Print the peak memory of each of 2 ranks that train 32,768 features on 3droad."""
    split, gamma, row_count = _prepare_table("3droad", context.get_data_directory(), context.scratch_directory)
    result = _run_train(context, split, "cpu", *_get_kernel_flags(gamma, 32_768), "--iterations", 5)
    print_header("Rows", "Features", "Seconds", "MB a rank", "Test RMSE")
    error = measure_model_rmse(context, result.output_directory, split)
    print_row(f"{row_count:,}", "32,768", result.seconds, result.peak_megabytes / 2, error)
