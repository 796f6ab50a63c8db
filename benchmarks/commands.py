"""The time and memory of the evaluate, predict and report commands, on a small and a large table."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd

from benchmarks.harness import BenchmarkContext, ProcessResult, print_header, print_row, run_command

ROW_COUNTS = 1000, 5_000_000
TRAINING_ROW_COUNT = 20_000
COLUMN_COUNT = 8
AGENT_COUNT = 2


def _write_table(path: Path, row_count: int, seed: int) -> Path:
    """Write an identifier, numeric inputs, a category, a site, a heteroscedastic target and a binary target."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, COLUMN_COUNT)).round(3)
    signal = np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2]
    frame = pd.DataFrame(x, columns=[f"x{index}" for index in range(COLUMN_COUNT)]).assign(
        ticket=np.arange(row_count),
        colour=pd.Categorical.from_codes(rng.integers(0, 3, row_count), ["red", "green", "blue"]),
        site=rng.integers(0, 12, row_count),
        y=(signal + np.exp(x[:, 3] / 2) * rng.normal(size=row_count) / 2).round(3),
        ill=(signal + rng.logistic(size=row_count) > 2).astype(int),
    )
    with duckdb.connect() as connection:
        connection.execute("SET enable_progress_bar = false").from_df(frame).write_csv(str(path))
    return path


def _prepare_cases(
    directory: Path, row_count: int, regressor_path: Path, classifier_path: Path
) -> dict[str, Callable[[], ProcessResult]]:
    """Write tables of `row_count` rows to `directory`, and return the commands on them by case name."""
    data_path = _write_table(directory / "table.csv", row_count, 1)
    for agent in range(AGENT_COUNT):
        _write_table(directory / f"part-{agent}.csv", row_count // AGENT_COUNT, 2 + agent)
    evaluate = partial(run_command, "evaluate")
    predict = partial(run_command, "predict", regressor_path, data_path, "--out", directory / "predictions.csv")
    return {
        "evaluate": partial(evaluate, regressor_path, data_path),
        "evaluate --site-column, 12 sites": partial(evaluate, regressor_path, data_path, "--site-column", "site"),
        f"evaluate, {AGENT_COUNT} ranks": partial(
            evaluate, regressor_path, directory / "part-*.csv", rank_count=AGENT_COUNT
        ),
        "evaluate, classes": partial(evaluate, classifier_path, data_path),
        "predict": predict,
        "predict --interval 0.9": partial(predict, "--interval", 0.9),
        "predict --keep": partial(predict, "--keep", "ticket", "colour"),
    }


def run_suite(context: BenchmarkContext) -> None:
    """Print the time from launch to exit of each selected command, on default models."""
    data_path = _write_table(context.scratch_directory / "training.csv", TRAINING_ROW_COUNT, 0)
    train = partial(context.run_train, "--simulate", AGENT_COUNT, "--data", data_path)
    regressor_path = train("--drop", "ticket", "site", "ill", "--target", "y").output_directory
    classifier_path = train("--drop", "ticket", "site", "y", "--target", "ill", "--loss", "logistic").output_directory
    print_header("Command", "Rows", "Seconds", "Peak MB")
    for row_count in ROW_COUNTS:
        cases = _prepare_cases(context.scratch_directory, row_count, regressor_path, classifier_path)
        for case_name, command in cases.items():
            if context.is_selected(case_name):
                (result,) = context.run_interleaved(command)
                print_row(case_name, f"{row_count:,}", f"{result.seconds:.2f}", f"{result.peak_megabytes:,.0f}")
    (result,) = context.run_interleaved(partial(run_command, "report", regressor_path))
    print_row("report", "any", f"{result.seconds:.2f}", f"{result.peak_megabytes:,.0f}")
