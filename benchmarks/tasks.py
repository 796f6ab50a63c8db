"""Prediction tasks on real datasets, whose test rows resemble deployment: a later period, or new subjects."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.datasets import load_dataset, load_r_dataset, load_randhie

DEFAULT_AGENT_COUNT = 4


@dataclass(frozen=True)
class Task:
    """A regression problem with a fixed test set.

    Attributes:
        training_rows: The inputs and the target for training.
        test_rows: The same columns for testing.
        target: The name of the target column.
        validation_mask: The training rows on which the baselines are tuned. dgd_mpi infers its own split.
        subject_columns: The identifiers of subjects, which are withheld from the baselines.
        settings: Keywords of `dgd_mpi.run`.
    """

    training_rows: pd.DataFrame
    test_rows: pd.DataFrame
    target: str
    validation_mask: np.ndarray
    subject_columns: list[str] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)

    @property
    def site_column(self) -> str | None:
        return self.settings.get("site_column")

    @property
    def agent_count(self) -> int:
        """The number of sites, or `DEFAULT_AGENT_COUNT` if the task has no site column."""
        return self.training_rows[self.site_column].nunique() if self.site_column else DEFAULT_AGENT_COUNT


TaskLoader = Callable[[Path, int], Task]  # from the data directory and a seed


def split_by_time(frame: pd.DataFrame, target: str, times: pd.Series, test_start: Any, **settings: Any) -> Task:
    """Create a task that tests on a later period. The baselines validate on the last fifth of the training rows.

    Args:
        frame: All rows. Those without a target are dropped.
        target: The name of the target column.
        times: The time of each row.
        test_start: The first time of the test period.
        settings: See `Task.settings`.
    """
    has_target = frame[target].notna()
    frame, times = frame[has_target], times[has_target]
    is_training = times < test_start
    validation_mask = (times[is_training] > times[is_training].quantile(0.8)).to_numpy()
    return Task(frame[is_training], frame[~is_training], target, validation_mask, settings=settings)


def split_by_subject(frame: pd.DataFrame, target: str, subject_column: str, seed: int, **settings: Any) -> Task:
    """Create a task that tests on 30% of the subjects. The baselines validate on a fifth of the others.

    Args:
        frame: All rows.
        target: The name of the target column.
        subject_column: The name of the column that identifies subjects.
        seed: The seed of the split.
        settings: See `Task.settings`.
    """
    subjects = frame[subject_column].unique()
    subject_quantiles = np.random.default_rng(seed).permutation(len(subjects)) / len(subjects)
    row_quantiles = frame[subject_column].map(dict(zip(subjects, subject_quantiles, strict=True)))
    is_test = row_quantiles >= 0.7
    validation_mask = (row_quantiles[~is_test] < 0.14).to_numpy()
    return Task(frame[~is_test], frame[is_test], target, validation_mask, [subject_column], settings)


def _load_beijing_stations(data_directory: Path) -> tuple[pd.DataFrame, pd.Series]:
    station_frames = map(pd.read_csv, sorted(data_directory.glob("beijing/*.csv")))
    frame = pd.concat(station_frames, ignore_index=True).drop(columns="No")
    return frame, pd.to_datetime(frame[["year", "month", "day", "hour"]])


def _load_beijing_nowcast(data_directory: Path, seed: int) -> Task:
    frame, times = _load_beijing_stations(data_directory)
    return split_by_time(frame.drop(columns="PM10"), "PM2.5", times, pd.Timestamp("2016-03-01"), site_column="station")


def _load_beijing_forecast(data_directory: Path, seed: int) -> Task:
    frame, times = _load_beijing_stations(data_directory)
    frame = frame.drop(columns=["year", "month", "day", "hour"]).assign(time=times)
    frame["tomorrow"] = frame.groupby("station")["PM2.5"].shift(-24)
    return split_by_time(frame, "tomorrow", times, pd.Timestamp("2016-03-01"), site_column="station")


def _load_bike(data_directory: Path, seed: int) -> Task:
    frame, target, _ = load_dataset("bike", data_directory)
    frame["dteday"] = pd.to_datetime(frame["dteday"])
    return split_by_time(frame, target, frame["dteday"], pd.Timestamp("2012-08-01"))


def _load_flights(data_directory: Path, seed: int) -> Task:
    frame, target, _ = load_dataset("flights", data_directory)
    return split_by_time(frame, target, pd.to_datetime(frame[["year", "month", "day"]]), pd.Timestamp("2013-11-01"))


def _load_pbcseq(data_directory: Path, seed: int) -> Task:
    frame = load_r_dataset("survival/pbcseq").drop(columns=["rownames", "futime", "status"])
    return split_by_subject(frame, "bili", "id", seed)


def _load_randhie_visits(data_directory: Path, seed: int) -> Task:
    return split_by_subject(load_randhie(), "mdvis", "zper", seed, site_column="site")


REAL_TASKS: dict[str, TaskLoader] = {
    "Beijing, a day ahead": _load_beijing_forecast,
    "Beijing, the same hour": _load_beijing_nowcast,
    "bike": _load_bike,
    "flights": _load_flights,
    "pbcseq": _load_pbcseq,
    "RandHIE": _load_randhie_visits,
}
