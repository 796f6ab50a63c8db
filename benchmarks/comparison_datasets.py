"""The real datasets on which the default model is compared with tuned boosting. docs/performance.md credits them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.datasets import load_dataset, load_r_dataset, load_randhie
from benchmarks.tasks import Task, split_by_subject, split_by_time

TEST_FRACTION = 0.2
VALIDATION_FRACTION = 0.2  # of the training rows

FrameLoader = Callable[[Path], pd.DataFrame]  # from the data directory
TimeGetter = Callable[[pd.DataFrame], pd.Series]


@dataclass(frozen=True)
class DatasetSpec:
    """How to load and split a dataset.

    Attributes:
        load_frame: Returns all rows.
        target: The name of the target column.
        sort_column: Sorting by this column gives heterogeneous shards.
        get_times: Returns the time of each row. Only for a time series.
        subject_column: The column that identifies subjects, if they have several rows.
    """

    load_frame: FrameLoader
    target: str
    sort_column: str
    get_times: TimeGetter | None = None
    subject_column: str | None = None


def _create_loader(name: str) -> FrameLoader:
    return lambda data_directory: load_dataset(name, data_directory)[0].reset_index(drop=True)


def create_r_loader(name: str, dropped_columns: str = "", date_columns: str = "") -> FrameLoader:
    """Return a loader of the R dataset `name`. Spaces separate the names in `dropped_columns` and `date_columns`."""

    def load_frame(data_directory: Path) -> pd.DataFrame:
        frame = load_r_dataset(name).drop(columns=["rownames", *dropped_columns.split()])
        return frame.assign(**{column: pd.to_datetime(frame[column]) for column in date_columns.split()})

    return load_frame


def _load_bike(data_directory: Path) -> pd.DataFrame:
    return load_dataset("bike", data_directory)[0].astype({"dteday": "datetime64[s]"})


def _create_date_getter(*component_columns: str) -> TimeGetter:
    return lambda frame: pd.to_datetime(frame[list(component_columns)])


# The default model was developed on these.
DEVELOPMENT_DATASETS = {
    "protein": DatasetSpec(_create_loader("protein"), "RMSD", "F1"),
    "power": DatasetSpec(_create_loader("power"), "PE", "AT"),
    "wine": DatasetSpec(_create_loader("wine"), "quality", "alcohol"),
    "RandHIE": DatasetSpec(lambda data_directory: load_randhie(), "mdvis", "xage", subject_column="zper"),
    "bike": DatasetSpec(_load_bike, "cnt", "temp", lambda frame: frame["dteday"]),
    "txhousing": DatasetSpec(
        create_r_loader("ggplot2/txhousing", "volume"), "median", "sales", lambda frame: frame["date"]
    ),
    "Beijing": DatasetSpec(
        _create_loader("beijing"), "PM2.5", "TEMP", _create_date_getter("year", "month", "day", "hour")
    ),
    "flights": DatasetSpec(
        _create_loader("flights"), "arr_delay", "distance", _create_date_getter("year", "month", "day")
    ),
    "computers": DatasetSpec(create_r_loader("Ecdat/Computers"), "price", "hd", lambda frame: frame["trend"]),
}
# These were listed in advance, and no design decision was based on them.
EVALUATION_DATASETS = {
    "diamonds": DatasetSpec(create_r_loader("ggplot2/diamonds"), "price", "carat"),
    "movies": DatasetSpec(
        create_r_loader("ggplot2movies/movies", "title r1 r2 r3 r4 r5 r6 r7 r8 r9 r10"), "rating", "length"
    ),
    "CPS1988": DatasetSpec(create_r_loader("AER/CPS1988"), "wage", "experience"),
    "deliveries": DatasetSpec(create_r_loader("modeldata/deliveries"), "time_to_delivery", "distance"),
    "GSS wages": DatasetSpec(create_r_loader("stevedata/gss_wages"), "realrinc", "age"),
    "loans": DatasetSpec(
        create_r_loader("openintro/loans_full_schema", "grade sub_grade installment"), "interest_rate", "annual_income"
    ),
    "hotel rates": DatasetSpec(
        create_r_loader("modeldata/hotel_rates", date_columns="arrival_date"),
        "avg_price_per_room",
        "lead_time",
        lambda frame: frame["arrival_date"],
    ),
    "working hours": DatasetSpec(create_r_loader("Ecdat/HI", "wght"), "whrswk", "husby"),
    "check times": DatasetSpec(create_r_loader("modeldata/check_times", "package status"), "check_time", "imports"),
}


def split_randomly(frame: pd.DataFrame, target: str, **settings: str) -> Task:
    """Create a task with the keywords `settings` that predicts `target` on random rows of `frame`."""
    test_draws, validation_draws = np.random.default_rng(0).random((2, len(frame)))
    is_test = test_draws < TEST_FRACTION
    validation_mask = validation_draws[~is_test] < VALIDATION_FRACTION
    return Task(frame[~is_test], frame[is_test], target, validation_mask, settings=settings)


def iter_tasks(dataset_name: str, spec: DatasetSpec, data_directory: Path) -> Iterator[tuple[str, Task]]:
    """Yield the named tasks of the dataset `spec`. A time series has two: its last fifth, and random rows."""
    frame = spec.load_frame(data_directory).dropna(subset=spec.target)
    if spec.subject_column:
        yield f"{dataset_name}, new subjects", split_by_subject(frame, spec.target, spec.subject_column, seed=0)
    elif spec.get_times:
        times = spec.get_times(frame)
        yield f"{dataset_name}, later", split_by_time(frame, spec.target, times, times.quantile(1 - TEST_FRACTION))
        yield f"{dataset_name}, random", split_randomly(frame, spec.target, hold_out="random")
    else:
        yield dataset_name, split_randomly(frame, spec.target)
