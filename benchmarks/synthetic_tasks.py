"""Synthetic tasks on which a naive validation split or hyperparameter search fails."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from numpy.random import Generator

from benchmarks.tasks import Task

TEST_ROW_COUNT = 4000


def _create_frame(x: np.ndarray, y: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


def _compute_signal(x: np.ndarray) -> np.ndarray:
    return np.sin(2 * x[:, 0]) + x[:, 1] ** 2 / 2 + x[:, 2]


def _split_independent_rows(frame: pd.DataFrame, **settings: object) -> Task:
    training_rows = frame[:-TEST_ROW_COUNT]
    validation_mask = np.arange(len(training_rows)) % 5 == 0
    return Task(training_rows, frame[-TEST_ROW_COUNT:], "y", validation_mask, settings=settings)


def _make_smooth_frame(rng: Generator, training_row_count: int, noise_std: float = 1.0) -> pd.DataFrame:
    x = rng.standard_normal((training_row_count + TEST_ROW_COUNT, 5))
    return _create_frame(x, _compute_signal(x) + noise_std * rng.standard_normal(len(x)))


def _make_duplicates_task(rng: Generator) -> Task:
    task = _split_independent_rows(_make_smooth_frame(rng, 400))
    row_indices = rng.permutation(np.repeat(np.arange(400), 3))
    return Task(task.training_rows.iloc[row_indices], task.test_rows, "y", task.validation_mask[row_indices])


def _make_repeated_measures_task(
    rng: Generator,
    subject_count: int,
    visit_count: int,
    subject_column: str | None,
    jitter_std: float = 0.0,
    shuffle: bool = False,
) -> Task:
    """Make a task in which each subject has fixed covariates and a random effect. Each test row is a new subject."""
    subject_indices = np.append(
        np.repeat(np.arange(subject_count), visit_count), subject_count + np.arange(TEST_ROW_COUNT)
    )
    row_count = len(subject_indices)
    covariates = rng.standard_normal((subject_count + TEST_ROW_COUNT, 4))
    effects = rng.standard_normal(subject_count + TEST_ROW_COUNT)
    observed_covariates = covariates[subject_indices] + jitter_std * rng.standard_normal((row_count, 4))
    x = np.column_stack([observed_covariates, rng.standard_normal(row_count)])
    y = _compute_signal(x) + x[:, 4] / 2 + effects[subject_indices] + 0.3 * rng.standard_normal(row_count)
    frame = _create_frame(x, y)
    if subject_column:
        frame[subject_column] = [f"P{index}" for index in subject_indices]
    training_row_count = subject_count * visit_count
    row_indices = rng.permutation(training_row_count) if shuffle else np.arange(training_row_count)
    validation_mask = subject_indices[row_indices] % 5 == 0
    subject_columns = [subject_column] if subject_column else []
    return Task(frame.iloc[row_indices], frame[-TEST_ROW_COUNT:], "y", validation_mask, subject_columns)


def _make_linear_task(rng: Generator, row_count: int, column_count: int) -> Task:
    x = rng.standard_normal((row_count + TEST_ROW_COUNT, column_count))
    y = x @ rng.standard_normal(column_count) + 0.3 * rng.standard_normal(len(x))
    return _split_independent_rows(_create_frame(x, y))


def _make_irrelevant_columns_task(rng: Generator) -> Task:
    x = rng.standard_normal((5000 + TEST_ROW_COUNT, 500))
    y = np.sin(x[:, :3] @ rng.standard_normal(3)) + x[:, 0] * x[:, 1] + 0.3 * rng.standard_normal(len(x))
    return _split_independent_rows(_create_frame(x[:, rng.permutation(500)], y))


def _make_log_normal_task(rng: Generator) -> Task:
    x = rng.standard_normal((4000 + TEST_ROW_COUNT, 5))
    y = _compute_signal(x) + 0.3 * rng.standard_normal(len(x))
    return _split_independent_rows(_create_frame(np.exp(2 * x), y), deal="sorted:x0")


def _make_heavy_tailed_task(rng: Generator) -> Task:
    x = rng.standard_normal((4000 + TEST_ROW_COUNT, 5))
    return _split_independent_rows(_create_frame(x, _compute_signal(x) + rng.standard_t(3, len(x))))


def _make_high_cardinality_task(rng: Generator, category_count: int) -> Task:
    frame = _make_smooth_frame(rng, 25 * category_count, noise_std=0.5)
    brand_indices = rng.integers(category_count, size=len(frame))
    frame["y"] += 2 * rng.standard_normal(category_count)[brand_indices]
    return _split_independent_rows(frame.assign(brand=[f"B{index}" for index in brand_indices]))


def _make_unit_mismatch_task(rng: Generator) -> Task:
    frame = _make_smooth_frame(rng, 4000, noise_std=0.3)
    frame["site"] = rng.choice(list("abcd"), len(frame))
    frame["x0"] *= np.where(frame["site"] == "d", 1000, 1)
    return _split_independent_rows(frame, site_column="site")


def _make_sorted_target_task(rng: Generator) -> Task:
    task = _split_independent_rows(_make_smooth_frame(rng, 3000, noise_std=0.3))
    return Task(task.training_rows.sort_values("y"), task.test_rows, "y", task.validation_mask)


def _make_pure_noise_task(rng: Generator) -> Task:
    x = rng.standard_normal((500 + TEST_ROW_COUNT, 8))
    return _split_independent_rows(_create_frame(x, rng.standard_normal(len(x))))


SYNTHETIC_TASKS: dict[str, Callable[[Generator], Task]] = {
    "400 rows, three times each": _make_duplicates_task,
    "150 patients, 5 visits": partial(
        _make_repeated_measures_task, subject_count=150, visit_count=5, subject_column="patient"
    ),
    "150 unnamed subjects, 5 visits, shuffled": partial(
        _make_repeated_measures_task, subject_count=150, visit_count=5, subject_column=None, shuffle=True
    ),
    "150 unnamed subjects whose covariates vary": partial(
        _make_repeated_measures_task, subject_count=150, visit_count=8, subject_column=None, jitter_std=0.05
    ),
    "80 categories that may be subjects, 40 rows each": partial(
        _make_repeated_measures_task, subject_count=80, visit_count=40, subject_column="unit"
    ),
    "linear, 200 rows of 60 columns": partial(_make_linear_task, row_count=200, column_count=60),
    "linear, 1,000 rows of 300 columns": partial(_make_linear_task, row_count=1000, column_count=300),
    "3 useful columns among 500": _make_irrelevant_columns_task,
    "log-normal inputs, sorted sites": _make_log_normal_task,
    "heavy-tailed noise": _make_heavy_tailed_task,
    "300 brands": partial(_make_high_cardinality_task, category_count=300),
    "3,000 brands": partial(_make_high_cardinality_task, category_count=3000),
    "one site in other units": _make_unit_mismatch_task,
    "sorted by the target": _make_sorted_target_task,
    "pure noise": _make_pure_noise_task,
}
