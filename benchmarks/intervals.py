"""The default model's 90% prediction intervals on test rows: their coverage, their width and their cost in accuracy."""

import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import dgd_mpi
from benchmarks.datasets import load_dataset, load_r_dataset, load_randhie
from benchmarks.harness import BenchmarkContext, compute_rmse, print_header, print_row
from benchmarks.tasks import REAL_TASKS, Task, TaskLoader, split_by_subject
from dgd_mpi.models.model import Model
from dgd_mpi.splitting.splitter import Splitter

INTERVAL_LEVEL = 0.9
MAX_TEST_ROW_COUNT = 20_000
MIN_SITE_TEST_ROW_COUNT = 500  # for a site's coverage to be reported
SMALL_TASK_SPLITS_PER_REPEAT = 10  # the error on a small table varies greatly between splits


def _create_random_split_loader(dataset_name: str, training_row_count: int, **settings: object) -> TaskLoader:
    def load_task(data_directory: Path, seed: int) -> Task:
        frame, target, _ = load_dataset(dataset_name, data_directory)
        frame = frame.dropna(subset=target).drop_duplicates().sample(frac=1, random_state=seed)
        test_rows = frame[training_row_count:][:MAX_TEST_ROW_COUNT]
        return Task(
            frame[:training_row_count], test_rows, target, np.zeros(0), settings={"hold_out": "random"} | settings
        )

    return load_task


def _create_claims_loader(loss: str, sigma: float) -> TaskLoader:
    """Return a loader of synthetic insurance data. 90% of policies have no claim; sizes are log-normal with `sigma`."""

    def load_task(data_directory: Path, seed: int) -> Task:
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(40_000, 5))
        claim_counts = rng.poisson(np.exp(-2.5 + 0.6 * x[:, 0] + 0.4 * np.abs(x[:, 1]) - 0.3 * x[:, 2]))
        costs = claim_counts * rng.lognormal(7 + 0.2 * x[:, 3], sigma)
        frame = pd.DataFrame(x, columns=list("abcde")).assign(cost=costs)
        return Task(frame[:20_000], frame[20_000:], "cost", np.zeros(0), settings={"loss": loss})

    return load_task


def _load_randhie_costs(data_directory: Path, seed: int) -> Task:
    frame = load_randhie().drop(columns="mdvis").assign(meddol=load_r_dataset("sampleSelection/RandHIE")["meddol"])
    return split_by_subject(frame, "meddol", "zper", seed, site_column="site", loss="tweedie")


def _load_schools(data_directory: Path, seed: int) -> Task:
    frame = load_r_dataset("mlmRev/Hsb82").drop(columns="rownames")
    return split_by_subject(frame, "mAch", "school", seed, group_column="school")


LARGE_TASKS: dict[str, TaskLoader] = {
    "protein": _create_random_split_loader("protein", 30_000),
    "power": _create_random_split_loader("power", 6000),
    "wine": _create_random_split_loader("wine", 2800),
    "bike, rows at random": _create_random_split_loader("bike", 12_000),
    "flights, rows at random": _create_random_split_loader("flights", 30_000, site_column="origin"),
    "RandHIE visits, new subjects": REAL_TASKS["RandHIE"],
    "RandHIE costs, new subjects": _load_randhie_costs,
    "pbcseq, new subjects": REAL_TASKS["pbcseq"],
    "Hsb82, new schools": _load_schools,
    "synthetic claims of similar size, Tweedie": _create_claims_loader("tweedie", 0.3),
    "synthetic claims with a heavy tail": _create_claims_loader("squared", 1.5),
    "bike, a later period": REAL_TASKS["bike"],
}
SMALL_TASKS = {
    f"{name}, {row_count} rows": _create_random_split_loader(name, row_count)
    for name in ("wine", "power")
    for row_count in (200, 1000)
}


def _train_model(task: Task, data_path: Path, seed: int) -> Model:
    return dgd_mpi.run(data=data_path, target=task.target, simulate=task.agent_count, seed=seed, **task.settings).model


def _compute_min_site_coverage(task: Task, is_covered: np.ndarray) -> float:
    """Return the lowest coverage among the sites with enough test rows, or NaN if the task has no sites."""
    if not task.site_column:
        return np.nan
    sites = pd.Series(is_covered).groupby(task.test_rows[task.site_column].to_numpy()).agg(["mean", "size"])
    return sites["mean"][sites["size"] >= MIN_SITE_TEST_ROW_COUNT].min()


def _compute_metrics(task: Task, data_path: Path, seed: int) -> list[float]:
    """Return the coverage, its minimum over terciles of the prediction and over sites, the width ratio and the cost."""
    task.training_rows.to_csv(data_path, index=False)
    model = _train_model(task, data_path, seed)
    targets = task.test_rows[task.target].to_numpy()
    predictions = model.predict(task.test_rows)
    lower, upper = model.predict_interval(task.test_rows, INTERVAL_LEVEL)
    is_covered = (lower <= targets) & (targets <= upper)
    coverage = is_covered.mean()
    min_tercile_coverage = min(tercile.mean() for tercile in np.array_split(is_covered[np.argsort(predictions)], 3))

    # The constant-width interval has the same coverage on the test rows, and the same lower limit.
    half_width = np.quantile(np.abs(predictions - targets), coverage)
    lower_limit = 0 if lower.min() >= 0 else -np.inf
    constant_widths = predictions + half_width - np.maximum(predictions - half_width, lower_limit)
    width_ratio = np.mean(upper - lower) / constant_widths.mean()

    with mock.patch.object(Splitter, "_compute_calibration_fraction", return_value=0.0):
        uncalibrated_predictions = _train_model(task, data_path, seed).predict(task.test_rows)
    cost = compute_rmse(predictions, targets) / compute_rmse(uncalibrated_predictions, targets) - 1
    return [coverage, min_tercile_coverage, _compute_min_site_coverage(task, is_covered), width_ratio, cost]


def run_suite(context: BenchmarkContext) -> None:
    """Print means over the splits. The cost is the relative increase in test RMSE from reserving calibration rows."""
    print_header("Table", "Splits", "Coverage", "Range", "Worst tercile", "Worst site", "Width over constant", "Cost")
    data_path = context.scratch_directory / "training.csv"
    for name, load_task in (LARGE_TASKS | SMALL_TASKS).items():
        if not context.is_selected(name):
            continue
        split_count = context.repeat_count * (SMALL_TASK_SPLITS_PER_REPEAT if name in SMALL_TASKS else 1)
        tasks = (load_task(context.get_data_directory(), seed) for seed in range(split_count))
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            metrics = np.array([_compute_metrics(task, data_path, seed) for seed, task in enumerate(tasks)])
        coverages, tercile_coverages, site_coverages, width_ratios, costs = metrics.T
        standard_error = f" ± {costs.std(ddof=1) / split_count**0.5:.1%}" if split_count > 1 else ""
        print_row(
            name,
            split_count,
            f"{coverages.mean():.1%}",
            f"{coverages.min():.1%} to {coverages.max():.1%}",
            f"{tercile_coverages.mean():.1%}",
            "" if np.isnan(site_coverages.mean()) else f"{site_coverages.mean():.1%}",
            f"{width_ratios.mean():.2f}",
            f"{costs.mean():+.1%}{standard_error}",
        )
