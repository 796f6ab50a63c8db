"""The default model's error on test rows that resemble deployment, against tuned baselines and its validation error."""

import numpy as np

import dgd_mpi
from benchmarks.baselines.tuned_models import predict_baselines
from benchmarks.harness import BenchmarkContext, compute_rmse, print_header, print_row, require_value
from benchmarks.synthetic_tasks import SYNTHETIC_TASKS
from benchmarks.tasks import REAL_TASKS, Task
from dgd_mpi.schema.report import Report


def _train_default_model(task: Task, context: BenchmarkContext, seed: int) -> Report:
    data_path = context.scratch_directory / "data.csv"
    test_path = context.scratch_directory / "test.csv"
    task.training_rows.to_csv(data_path, index=False)
    task.test_rows.to_csv(test_path, index=False)
    run = dgd_mpi.run(
        data=data_path, test=test_path, target=task.target, simulate=task.agent_count, seed=seed, **task.settings
    )
    return Report.from_dict(run.report)


def _evaluate_baselines(task: Task) -> list[float]:
    """Return the test RMSE of each baseline. Their inputs exclude the subject and site columns."""
    excluded_columns = [task.target, *task.subject_columns, *filter(None, [task.site_column])]
    predictions = predict_baselines(
        task.training_rows.drop(columns=excluded_columns),
        task.training_rows[task.target].to_numpy(float),
        task.validation_mask,
        task.test_rows.drop(columns=excluded_columns),
    )
    return [compute_rmse(values, task.test_rows[task.target].to_numpy()) for values in predictions.values()]


def _run_case(case_name: str, tasks: list[Task], context: BenchmarkContext) -> None:
    """Print the row of one case, whose `tasks` are indexed by seed."""
    reports = [_train_default_model(task, context, seed) for seed, task in enumerate(tasks)]
    # The baselines keep their default seeds, so they run only once if the task does not depend on the seed.
    is_task_fixed = tasks[0].test_rows.equals(tasks[-1].test_rows)
    baseline_rmses = np.array([_evaluate_baselines(task) for task in (tasks[:1] if is_task_fixed else tasks)])
    test_rmses = np.array([report.test_rmse for report in reports])
    validation_rmses = np.array([report.validation_rmse for report in reports])
    split_types = ", ".join(sorted({require_value(report.hold_out).kind for report in reports}))
    ratio_ranges = (
        f"{ratios.min():.2f} to {ratios.max():.2f}"
        for ratios in (test_rmses / baseline_rmses.min(axis=1), validation_rmses / test_rmses)
    )
    print_row(case_name, split_types, test_rmses.mean(), *baseline_rmses.mean(axis=0), *ratio_ranges)


def run_suite(context: BenchmarkContext) -> None:
    """Print mean errors over the repeats. Each repeat's seed sets the synthetic data, the test subjects and the run."""
    seeds = range(context.repeat_count)
    print_header("Table", "Hold-out", "Ours", "Mean", "Ridge", "LightGBM", "Ours over the best", "Validation over test")
    for name in filter(context.is_selected, REAL_TASKS):
        _run_case(name, [REAL_TASKS[name](context.get_data_directory(), seed) for seed in seeds], context)
    for name in filter(context.is_selected, SYNTHETIC_TASKS):
        _run_case(name, [SYNTHETIC_TASKS[name](np.random.default_rng(seed)) for seed in seeds], context)
