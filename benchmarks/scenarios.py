"""The default model's error in each scenario, under a table's own column names and under c0, c1, ...

One model is tested on random rows, new subjects and a later period. Each scenario has peers of its own, which are told
the subjects and the time, and are tuned on validation rows of that kind.
"""

import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import dgd_mpi
from benchmarks.baselines.tuned_models import predict_baselines
from benchmarks.comparison_datasets import DEVELOPMENT_DATASETS, EVALUATION_DATASETS, DatasetSpec, create_r_loader
from benchmarks.harness import BenchmarkContext, compute_rmse, print_header, print_row
from benchmarks.tasks import DEFAULT_AGENT_COUNT

MAX_ROW_COUNT = 12_000  # a longer table is sampled, by subject if it has subjects
TEST_FRACTION = 0.15  # for each scenario
VALIDATION_FRACTION = 0.2


def _get_column(name: str) -> Callable[[pd.DataFrame], pd.Series]:
    return lambda frame: frame[name]


PANEL_DATASETS = {
    "pbcseq": DatasetSpec(create_r_loader("survival/pbcseq", "futime status"), "bili", "age", subject_column="id"),
    "schools": DatasetSpec(create_r_loader("nlme/MathAchieve"), "MathAch", "SES", subject_column="School"),
    "pupils": DatasetSpec(create_r_loader("mlmRev/egsingle"), "math", "size", subject_column="childid"),
    "gapminder": DatasetSpec(create_r_loader("gapminder/gapminder"), "lifeExp", "pop", _get_column("year"), "country"),
    "cigarettes": DatasetSpec(create_r_loader("plm/Cigar"), "sales", "pop", _get_column("year"), "state"),
    "wage panel": DatasetSpec(create_r_loader("wooldridge/wagepan"), "lwage", "educ", _get_column("year"), "nr"),
}


def _draw_quantiles(values: pd.Series, seed: int) -> np.ndarray:
    """Return a random number from 0 to 1 for each row, which is the same for equal `values`."""
    codes, distinct_values = pd.factorize(values)
    return (np.random.default_rng(seed).permutation(len(distinct_values)) / len(distinct_values))[codes]


def _load_rows(spec: DatasetSpec, data_directory: Path) -> pd.DataFrame:
    frame = spec.load_frame(data_directory).dropna(subset=spec.target).reset_index(drop=True)
    units = frame[spec.subject_column] if spec.subject_column else frame.index.to_series()
    return frame[_draw_quantiles(units, seed=0) < MAX_ROW_COUNT / len(frame)].reset_index(drop=True)


def _iter_scenario_masks(
    frame: pd.DataFrame, spec: DatasetSpec, fraction: float, seed: int
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each scenario's name and a mask of about `fraction` of `frame` that imitates it, hardest first."""
    if spec.get_times:
        times = spec.get_times(frame)
        yield "later_period", (times > times.quantile(1 - fraction, interpolation="lower")).to_numpy()
    if spec.subject_column:
        yield "new_groups", _draw_quantiles(frame[spec.subject_column], seed) < fraction
    yield "like_training", np.random.default_rng(seed).random(len(frame)) < fraction


def _measure_default_model(
    training_rows: pd.DataFrame, test_sets: dict[str, pd.DataFrame], target: str, name_map: dict[str, str]
) -> dict[str, tuple[float, float]]:
    """Return each scenario's test RMSE and reported RMSE. That is the headline's if the run did not find it."""
    inputs = training_rows.drop(columns=target).rename(columns=name_map)
    run = dgd_mpi.fit(inputs, training_rows[target].rename(name_map.get(target, target)), simulate=DEFAULT_AGENT_COUNT)
    reported_rmses = {scenario["name"]: scenario["scores"]["rmse"] for scenario in run.report["scenarios"]}
    with warnings.catch_warnings(action="ignore", category=dgd_mpi.errors.UnfamiliarInputWarning):
        return {
            name: (
                compute_rmse(run.predict(rows.rename(columns=name_map)), rows[target]),
                reported_rmses.get(name, run.report["validation_rmse"]),
            )
            for name, rows in test_sets.items()
        }


def _run_dataset(dataset_name: str, spec: DatasetSpec, data_directory: Path) -> None:
    frame, target = _load_rows(spec, data_directory), spec.target
    is_training, test_sets = np.ones(len(frame), bool), {}
    for name, mask in _iter_scenario_masks(frame, spec, TEST_FRACTION, seed=1):
        test_sets[name] = frame[is_training & mask]
        is_training &= ~mask
    training_rows = frame[is_training]
    anonymous_names = {name: f"c{index}" for index, name in enumerate(frame.columns)}
    named, anonymous = (
        _measure_default_model(training_rows, test_sets, target, names) for names in ({}, anonymous_names)
    )
    for name, validation_mask in _iter_scenario_masks(training_rows, spec, VALIDATION_FRACTION, seed=2):
        test_rows = test_sets[name]
        unused_names = [target, *[spec.subject_column] * (name == "new_groups")]
        predictions = predict_baselines(
            training_rows.drop(columns=unused_names),
            training_rows[target].to_numpy(float),
            validation_mask,
            test_rows.drop(columns=unused_names),
        )
        peer_rmse = min(compute_rmse(values, test_rows[target]) for values in predictions.values())
        (rmse, reported_rmse), (anonymous_rmse, _) = named[name], anonymous[name]
        ratios = rmse / peer_rmse, anonymous_rmse / peer_rmse, rmse / reported_rmse
        print_row(dataset_name, name, rmse, peer_rmse, *(f"{ratio:.2f}" for ratio in ratios))


def run_suite(context: BenchmarkContext) -> None:
    """Print one row for each table and scenario, from one split."""
    print_header("Table", "Scenario", "Ours", "Best peer", "Ours over the peer", "Renamed", "True over reported")
    for name, spec in (DEVELOPMENT_DATASETS | EVALUATION_DATASETS | PANEL_DATASETS).items():
        if context.is_selected(name):
            _run_dataset(name, spec, context.get_data_directory())
