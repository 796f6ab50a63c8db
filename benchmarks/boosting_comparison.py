"""The default model against boosted trees on the pooled rows: test error, training and prediction time, and traffic."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import dgd_mpi
from benchmarks.baselines.boosted_trees import FIT_FUNCTIONS, VALIDATION_COLUMN
from benchmarks.comparison_datasets import DEVELOPMENT_DATASETS, EVALUATION_DATASETS, iter_tasks
from benchmarks.harness import (
    BenchmarkContext,
    ProcessResult,
    compute_rmse,
    print_header,
    print_row,
    require_value,
    run_command,
    run_python,
)
from benchmarks.tasks import REAL_TASKS, Task

SHARD_COUNT = 16
SEEDS = range(5)
MIN_TIMED_ROW_COUNT = 30_000  # training and test rows together; smaller tasks are not timed
PREDICTION_ROW_COUNT = 1_000_000


@dataclass(frozen=True)
class TaskFiles:
    """The CSV files of `task` in `directory`, and the commands that train and predict on them."""

    name: str
    task: Task
    sort_column: str
    directory: Path

    @property
    def training_path(self) -> Path:
        return self.directory / "training.csv"

    @property
    def baseline_training_path(self) -> Path:
        """The training rows without the subject columns, and with a column that marks the validation rows."""
        return self.directory / "baseline-training.csv"

    @property
    def test_path(self) -> Path:
        return self.directory / "test.csv"

    @property
    def train_flags(self) -> list[object]:
        setting_flags = (f"--{name.replace('_', '-')}={value}" for name, value in self.task.settings.items())
        return ["--data", self.training_path, "--target", self.task.target, *setting_flags]

    def write_files(self) -> None:
        task = self.task
        task.training_rows.to_csv(self.training_path, index=False)
        baseline_rows = task.training_rows.drop(columns=task.subject_columns)
        baseline_rows = baseline_rows.assign(**{VALIDATION_COLUMN: task.validation_mask})
        baseline_rows.to_csv(self.baseline_training_path, index=False)
        task.test_rows.to_csv(self.test_path, index=False)

    def fit_baseline(self, library: str) -> ProcessResult:
        return self._run_baseline("fit", library, self.baseline_training_path)

    def predict_baseline(self, library: str, data_path: Path) -> ProcessResult:
        """Predict for `data_path` with the model that `fit_baseline` saved for `library`."""
        return self._run_baseline("predict", library, data_path)

    def evaluate_baseline(self, library: str) -> float:
        """Return the test RMSE of the model that `fit_baseline` saved for `library`."""
        return self.predict_baseline(library, self.test_path).output["rmse"]

    def measure_test_rmse(self, context: BenchmarkContext, *flags: object) -> float:
        """Train dgd_mpi with the additional `flags`, and return its test RMSE."""
        return require_value(context.run_train(*self.train_flags, "--test", self.test_path, *flags).report.test_rmse)

    def _run_baseline(self, action: str, library: str, data_path: Path) -> ProcessResult:
        date_columns = self.task.training_rows.select_dtypes("datetime")
        arguments = action, library, self.directory / library, data_path, self.task.target, "--dates", *date_columns
        return run_python("-m", "benchmarks.baselines.boosted_trees", *arguments)


def _iter_task_files(context: BenchmarkContext) -> Iterator[TaskFiles]:
    """Write and yield each selected task. Its files overwrite those of the previous task."""
    for dataset_name, spec in (DEVELOPMENT_DATASETS | EVALUATION_DATASETS).items():
        for task_name, task in iter_tasks(dataset_name, spec, context.get_data_directory()):
            if context.is_selected(task_name):
                files = TaskFiles(task_name, task, spec.sort_column, context.scratch_directory)
                files.write_files()
                yield files


def compare_errors(context: BenchmarkContext) -> None:
    """Print each model's test RMSE as a multiple of tuned LightGBM's."""
    print_header(
        "Table", "Rows", "LightGBM's RMSE", "Ours, random shards", "Ours, sorted shards", "CatBoost", "XGBoost"
    )
    ratios_by_task = []
    for files in _iter_task_files(context):
        test_rmses = {}
        for partitioning in "random", f"sorted:{files.sort_column}":
            flags = "--simulate", SHARD_COUNT, "--deal", partitioning
            test_rmses[partitioning] = files.measure_test_rmse(context, *flags)
        for library in FIT_FUNCTIONS:
            files.fit_baseline(library)
            test_rmses[library] = files.evaluate_baseline(library)
        lightgbm_rmse = test_rmses.pop("LightGBM")
        ratios = np.array(list(test_rmses.values())) / lightgbm_rmse
        ratios_by_task.append(ratios)
        print_row(
            files.name, f"{len(files.task.training_rows):,}", lightgbm_rmse, *(f"{ratio:.3f}" for ratio in ratios)
        )
    geometric_means = np.exp(np.log(ratios_by_task).mean(axis=0))
    print_row("Geometric mean", "", "", *(f"{ratio:.3f}" for ratio in geometric_means))


def measure_seed_variation(context: BenchmarkContext) -> None:
    """Print the range of the test RMSE over `SEEDS`."""
    print_header("Table", "Minimum RMSE", "Maximum RMSE", "Relative range")
    for files in _iter_task_files(context):
        test_rmses = [files.measure_test_rmse(context, "--simulate", 4, "--seed", seed) for seed in SEEDS]
        print_row(files.name, min(test_rmses), max(test_rmses), f"{max(test_rmses) / min(test_rmses) - 1:.1%}")


def compare_times(context: BenchmarkContext) -> None:
    """Print the time from a file to a saved model on 2 ranks or 2 threads, and from a file to its predictions."""
    training_columns = "Ours, s", "LightGBM, s", "Ratio", "Our RMSE over theirs"
    print_header("Table", *training_columns, "Predicting: ours, s", "LightGBM, s", "Model, MB")
    for files in _iter_task_files(context):
        test_rows = files.task.test_rows
        if len(files.task.training_rows) + len(test_rows) < MIN_TIMED_ROW_COUNT:
            continue
        training, baseline_training = context.run_interleaved(
            partial(context.run_train, *files.train_flags, rank_count=2), partial(files.fit_baseline, "LightGBM")
        )
        output_directory = training.output_directory
        test_rmse = run_command("evaluate", output_directory, files.test_path, "--json").output["rmse"]
        rmse_ratio = test_rmse / files.evaluate_baseline("LightGBM")

        resampled_path = files.directory / "resampled.csv"
        test_rows.sample(PREDICTION_ROW_COUNT, replace=True, random_state=0).to_csv(resampled_path, index=False)
        predictions_path = files.directory / f"{output_directory.name}.csv"
        prediction = run_command("predict", output_directory, resampled_path, "--out", predictions_path)
        baseline_prediction = files.predict_baseline("LightGBM", resampled_path)
        print_row(
            files.name,
            f"{training.seconds:.1f}",
            f"{baseline_training.seconds:.1f}",
            f"{baseline_training.seconds / training.seconds:.1f}",
            f"{rmse_ratio:.3f}",
            f"{prediction.seconds:.1f}",
            f"{baseline_prediction.seconds:.1f}",
            f"{(output_directory / 'model.npz').stat().st_size / 1e6:.1f}",
        )


def measure_traffic(context: BenchmarkContext) -> None:
    """Print the traffic of training on the protein dataset, and its time over slow links."""
    spec = DEVELOPMENT_DATASETS["protein"]
    ((task_name, task),) = iter_tasks("protein", spec, context.get_data_directory())
    files = TaskFiles(task_name, task, spec.sort_column, context.scratch_directory)
    files.write_files()
    print_header("Job", "Seconds", "MB sent", "Round trips", "Test RMSE")
    cases = ("4 ranks", (), 4), ("8 ranks, 20 ms on every message", ("--delay", 0.02), 8)
    for case_name, delay_flags, rank_count in cases:
        if context.is_selected(case_name):
            flags = *files.train_flags, "--test", files.test_path, *delay_flags, "--no-calibration"
            result = context.run_train(*flags, rank_count=rank_count)
            report = result.report
            megabytes = round(require_value(report.timing.byte_count) / 1e6)
            print_row(case_name, result.seconds, megabytes, report.timing.round_trip_count, report.test_rmse)
    if context.is_selected(case_name := "XGBoost, 4 workers"):
        result = files.fit_baseline("XGBoost")
        print_row(
            case_name, result.seconds, round(result.output["bytes"] / 1e6), "", files.evaluate_baseline("XGBoost")
        )


def compare_local_models(context: BenchmarkContext) -> None:
    """Print each Beijing station's test RMSE under the shared model, and under a default model of only its rows."""
    task = REAL_TASKS["Beijing, the same hour"](context.get_data_directory(), 0)
    all_rows = pd.concat([task.training_rows, task.test_rows]).sort_index()
    is_test = np.random.default_rng(0).random(len(all_rows)) < 0.2
    data_path = context.scratch_directory / "rows.csv"
    splits: dict[str, tuple[pd.DataFrame, pd.DataFrame, dict[str, Any]]] = {
        "later": (task.training_rows, task.test_rows, {}),
        "random": (all_rows[~is_test], all_rows[is_test], {"hold_out": "random"}),
    }
    print_header("Test rows", "Station", "Shared RMSE", "Local-only RMSE", "Local-only over shared")
    for split_name, (training_rows, test_rows, settings) in splits.items():
        if not context.is_selected(split_name):
            continue
        training_rows.to_csv(data_path, index=False)
        shared_run = dgd_mpi.run(data=data_path, target=task.target, site_column="station", simulate=12, **settings)
        for station, station_rows in training_rows.groupby("station"):
            station_rows.drop(columns="station").to_csv(data_path, index=False)
            local_run = dgd_mpi.run(data=data_path, target=task.target, simulate=1, **settings)
            station_test_rows = test_rows[test_rows["station"] == station]
            shared_rmse = compute_rmse(shared_run.predict(station_test_rows), station_test_rows[task.target])
            local_rmse = compute_rmse(local_run.predict(station_test_rows), station_test_rows[task.target])
            print_row(split_name, station, shared_rmse, local_rmse, f"{local_rmse / shared_rmse:.3f}")
