"""Test RMSE under --epsilon on four sites, against DP-EBM on the pooled rows. Both get the same declared bounds."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

import dgd_mpi
from benchmarks.comparison_datasets import DEVELOPMENT_DATASETS, EVALUATION_DATASETS, DatasetSpec, split_randomly
from benchmarks.harness import REPOSITORY_ROOT, BenchmarkContext, compute_rmse, print_header, print_row
from benchmarks.tasks import Task

SITE_COUNT = 4
DELTA = 1e-6
MAX_ROW_COUNT = 60_000
CURVE_EPSILONS = (0.1, 0.3, 1, 3, 10)
CURVE_DATASET_NAMES = ("protein", "bike", "diamonds", "hotel rates")
FIGURE_PATH = REPOSITORY_ROOT / "docs" / "figures" / "epsilon.png"


def _describe_field(column: pd.Series) -> dict[str, Any]:
    """Return the schema's field for `column`. Its observed range stands in for bounds that a user would know."""
    values = column.dropna()
    if column.dtype.kind == "M":
        bounds = {"minimum": values.min().isoformat(), "maximum": values.max().isoformat()}
        return {"name": column.name, "type": "date", "constraints": bounds}
    if column.dtype.kind not in "fiu":
        return {"name": column.name, "type": "string", "constraints": {"enum": sorted(set(map(str, values)))}}
    bounds = {"minimum": float(values.min()), "maximum": float(values.max())}
    return {"name": column.name, "type": "number" if (values % 1).any() else "integer", "constraints": bounds}


def load_task(spec: DatasetSpec, context: BenchmarkContext) -> tuple[Task, list[dict[str, Any]]]:
    """Return a random split of the dataset `spec`, and the fields of its schema. The unit of privacy is the row."""
    frame = spec.load_frame(context.get_data_directory()).dropna(subset=spec.target)
    frame = frame.drop(columns=[spec.subject_column] if spec.subject_column else [])
    frame = frame.sample(MAX_ROW_COUNT, random_state=0) if len(frame) > MAX_ROW_COUNT else frame
    return split_randomly(frame, spec.target), [_describe_field(frame[name]) for name in frame]


def measure_private_model(task: Task, fields: list[dict[str, Any]], epsilon: float, seed: int) -> tuple[float, ...]:
    """Return the test RMSE, the coverage of the 90% intervals, and the run's own noisy validation RMSE."""
    sites = [task.training_rows.iloc[index::SITE_COUNT] for index in range(SITE_COUNT)]
    inputs, targets = [site.drop(columns=task.target) for site in sites], [site[task.target] for site in sites]
    run = dgd_mpi.fit_sites(inputs, targets, epsilon=epsilon, delta=DELTA, schema={"fields": fields}, seed=seed)
    test_targets, coverage = task.test_rows[task.target].to_numpy(), np.nan
    if run.model.interval_models:
        lower, upper = run.predict_interval(task.test_rows)
        coverage = np.mean((lower <= test_targets) & (test_targets <= upper))
    return compute_rmse(run.predict(task.test_rows), test_targets), coverage, run.report["validation_rmse"] or np.nan


def measure_dp_ebm(task: Task, fields: list[dict[str, Any]], epsilon: float) -> float:
    """Return the test RMSE of DP-EBM with its defaults. It rejects missing values, so it gets exact medians free."""
    from interpret.privacy import DPExplainableBoostingRegressor

    frame = pd.concat([task.training_rows, task.test_rows])
    targets, is_training = frame.pop(task.target).to_numpy(float), np.arange(len(frame)) < len(task.training_rows)
    is_nominal = [field["type"] == "string" for field in fields if field["name"] != task.target]
    inputs = np.column_stack(
        [
            pd.factorize(column)[0] if nominal else pd.to_numeric(column.fillna(column.median()))
            for (_, column), nominal in zip(frame.items(), is_nominal, strict=True)
        ]
    ).astype(float)
    model = DPExplainableBoostingRegressor(
        epsilon=epsilon,
        delta=DELTA,
        feature_types=["nominal" if nominal else "continuous" for nominal in is_nominal],
        privacy_bounds=np.column_stack([inputs.min(axis=0), inputs.max(axis=0)]),
        privacy_target_min=targets.min(),
        privacy_target_max=targets.max(),
        n_jobs=1,
    ).fit(inputs[is_training], targets[is_training])
    return compute_rmse(model.predict(inputs[~is_training]), targets[~is_training])


def _measure_both(task: Task, fields: list[dict[str, Any]], epsilon: float, repeat_count: int) -> Iterator[float]:
    """Yield the RMSE of the mean and of DP-EBM, and then the results of `measure_private_model`, as means."""
    yield compute_rmse(task.training_rows[task.target].mean(), task.test_rows[task.target])
    yield np.mean([measure_dp_ebm(task, fields, epsilon) for _ in range(repeat_count)])
    yield from np.mean([measure_private_model(task, fields, epsilon, seed) for seed in range(repeat_count)], axis=0)


def compare_errors(context: BenchmarkContext) -> None:
    """Print the errors at epsilon 1. Hyperparameters were chosen on the training rows of the development tables."""
    for group_name, datasets in ("evaluation", EVALUATION_DATASETS), ("development", DEVELOPMENT_DATASETS):
        print_header(f"{group_name} table", "rows", "mean", "DP-EBM", "--epsilon 1", "ratio", "coverage", "reported")
        ratios = []
        for name in filter(context.is_selected, datasets):
            task, fields = load_task(datasets[name], context)
            mean_rmse, ebm_rmse, rmse, coverage, reported_rmse = _measure_both(task, fields, 1, context.repeat_count)
            ratios.append(rmse / ebm_rmse)
            print_row(name, len(task.training_rows), mean_rmse, ebm_rmse, rmse, ratios[-1], coverage, reported_rmse)
        if ratios:
            print(f"\nGeometric mean of the ratios: {np.exp(np.mean(np.log(ratios))):.3f}\n")


def plot_error_curves(context: BenchmarkContext) -> None:
    """Write the figure of the test RMSE against epsilon."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 3.2), layout="constrained")
    all_axes = figure.subplots(1, len(CURVE_DATASET_NAMES))
    for axes, name in zip(all_axes, CURVE_DATASET_NAMES, strict=True):
        task, fields = load_task((DEVELOPMENT_DATASETS | EVALUATION_DATASETS)[name], context)
        results = [list(_measure_both(task, fields, epsilon, context.repeat_count)) for epsilon in CURVE_EPSILONS]
        mean_rmse, ebm_rmse, rmse, *_ = np.transpose(results)
        axes.plot(CURVE_EPSILONS, rmse, "o-", label=f"--epsilon, {SITE_COUNT} sites")
        axes.plot(CURVE_EPSILONS, ebm_rmse, "s-", label="DP-EBM, pooled")
        axes.plot(CURVE_EPSILONS, mean_rmse, ":", color="grey", label="the exact mean")
        axes.set(xscale="log", xlabel="epsilon", title=f"{name}, {len(task.training_rows):,} rows")
        axes.set_xticks(CURVE_EPSILONS, map(str, CURVE_EPSILONS))
        axes.set_ylim(0, 1.5 * mean_rmse[0])
    all_axes[0].set_ylabel("test RMSE")
    all_axes[0].legend(frameon=False, loc="lower left")
    figure.savefig(FIGURE_PATH, dpi=110)
    print(f"Wrote {FIGURE_PATH}")
