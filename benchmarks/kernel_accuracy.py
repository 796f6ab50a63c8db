"""The kernel model's test RMSE on random splits, with 16 agents on a ring, against scikit-learn on the pooled rows."""

from pathlib import Path

import numpy as np
from scipy.linalg import eigh

import dgd_mpi
from benchmarks.datasets import DATASET_NAMES, DatasetSplit, write_random_split
from benchmarks.harness import BenchmarkContext, compute_rmse, print_header, print_row, require_value
from benchmarks.kernel_timing import measure_baseline_rmse
from dgd_mpi.loading.prediction_input import load_labelled_file
from dgd_mpi.models.kernel.predictor import KernelPredictor
from dgd_mpi.utils.arrays import iter_block_slices

PENALTIES = np.logspace(-7, 1, 17)
INTERCEPT_SCALE = 1e3  # so large that the penalty hardly affects the intercept


def _compute_pooled_rmse(output_directory: Path, split: DatasetSplit) -> float:
    """Return the test RMSE of exact ridge regression on the features of a run and all training rows of `split`.

    The first tenth of the rows selects the penalty.
    """
    model = dgd_mpi.load(output_directory)
    predictor = model.predictor
    assert isinstance(predictor, KernelPredictor)
    inputs, targets = load_labelled_file(model.encoding, str(split.training_path))
    test_inputs, test_targets = load_labelled_file(model.encoding, str(split.test_path))
    eigenvalues, eigenvectors = eigh(predictor.feature_map.compute_norm_matrix())
    whitening_matrix = eigenvectors / np.sqrt(np.maximum(eigenvalues, 1e-10 * eigenvalues[-1]))
    feature_means = predictor.feature_map(predictor.transform_inputs(inputs[:2000])).mean(axis=0)

    def compute_design_matrix(rows: np.ndarray) -> np.ndarray:
        features = predictor.feature_map(predictor.transform_inputs(rows))
        return np.column_stack([(features - feature_means) @ whitening_matrix, np.full(len(rows), INTERCEPT_SCALE)])

    def compute_gram_matrix(row_indices: np.ndarray) -> np.ndarray:
        """Return the Gram matrix of the design matrix, augmented with the centred targets."""
        blocks = (row_indices[block] for block in iter_block_slices(len(row_indices), 4096))
        augmented = (
            np.hstack([compute_design_matrix(inputs[rows]), targets[rows] - targets.mean()]) for rows in blocks
        )
        return np.asarray(sum(block.T @ block for block in augmented))

    def solve_ridge(gram: np.ndarray, penalty: float) -> np.ndarray:
        return np.linalg.solve(gram[:-1, :-1] + penalty * np.eye(len(gram) - 1), gram[:-1, -1])

    validation_gram, training_gram = map(compute_gram_matrix, np.split(np.arange(len(targets)), [len(targets) // 10]))

    def compute_validation_error(penalty: float) -> float:
        residual_weights = np.append(solve_ridge(training_gram, penalty), -1)
        return float(residual_weights @ validation_gram @ residual_weights)

    coefficients = solve_ridge(training_gram + validation_gram, min(PENALTIES, key=compute_validation_error))
    return compute_rmse(compute_design_matrix(test_inputs[:]) @ coefficients + targets.mean(), test_targets[:, 0])


def _evaluate_split(context: BenchmarkContext, split: DatasetSplit) -> dict[str, list[float]]:
    """Return, by shard type, the RMSE, the baseline's RMSE, and the worst agent's RMSE over the pooled solution's."""
    baseline_rmse = measure_baseline_rmse(context, split, "--dtype", "float64")
    flags = "--test", split.test_path, "--simulate", 16, "--topology", "ring", "--hold-out", "random"
    metrics = {}
    for shard_type, partitioning in ("random", "random"), ("sorted", f"sorted:{split.sort_column}"):
        result = context.run_train(*split.train_flags, *flags, "--deal", partitioning, "--model", "kernel")
        report = result.report
        pooled_rmse = _compute_pooled_rmse(result.output_directory, split)
        worst_agent_ratio = require_value(report.worst_agent_test_rmse) / pooled_rmse
        metrics[shard_type] = [require_value(report.test_rmse), baseline_rmse, worst_agent_ratio]
    return metrics


def run_suite(context: BenchmarkContext) -> None:
    """Print means over the repeats, each of which is a different split."""
    print_header("Table", "Shards", "dgd_mpi", "Nystroem", "Ratio", "In the worst split", "Worst agent / pooled")
    ratios_by_shard_type: dict[str, list[float]] = {"random": [], "sorted": []}
    for name in filter(context.is_selected, DATASET_NAMES):
        metrics_by_split = [
            _evaluate_split(context, write_random_split(name, context, seed)) for seed in range(context.repeat_count)
        ]
        for shard_type, ratios in ratios_by_shard_type.items():
            rmses, baseline_rmses, agent_ratios = np.array([metrics[shard_type] for metrics in metrics_by_split]).T
            ratios.append(rmses.mean() / baseline_rmses.mean())
            ratio_cells = (
                f"{ratio:.3f}" for ratio in (ratios[-1], (rmses / baseline_rmses).max(), agent_ratios.mean())
            )
            print_row(name, shard_type, rmses.mean(), baseline_rmses.mean(), *ratio_cells)
    for shard_type, ratios in ratios_by_shard_type.items():
        print_row("geometric mean", shard_type, "", "", f"{np.exp(np.log(ratios).mean()):.3f}", "", "")
