"""The result types of a study, and statistics over its repeats.

A table is a list of rows, each a dictionary by CSV column name. An estimate occupies two columns: NAME for the value
and NAME_se for its standard error, which is None if there is only one repeat.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dgd_mpi.errors import InputError
from dgd_mpi.utils.arrays import Array
from dgd_mpi.utils.rng import create_rng

ResultRow = dict[str, Any]

BOOTSTRAP_RESAMPLE_COUNT = 200


@dataclass(frozen=True)
class SummaryMetric:
    """The main metric of a study, which a sweep plots against the number of agents.

    Attributes:
        label: The name of the metric, used as the plot title.
        series: An estimate named "value" for each series of the plot.
    """

    label: str
    series: dict[str, ResultRow]


@dataclass(frozen=True)
class StudyResult:
    """The output of the study NAME.

    Attributes:
        rows: The table that is written to NAME.csv.
        figure: The figure that is written to NAME.png.
        summary_lines: The lines that are printed.
        extra_tables: Tables by KEY, written to NAME-KEY.csv.
        extra_figures: Figures by KEY, written to NAME-KEY.png.
        summary_metric: Required if the study uses `sweep_agent_counts`.
    """

    rows: list[ResultRow]
    figure: Figure
    summary_lines: list[str]
    extra_tables: dict[str, list[ResultRow]] = field(default_factory=dict)
    extra_figures: dict[str, Figure] = field(default_factory=dict)
    summary_metric: SummaryMetric | None = None


def compute_mean_and_error(name: str, values: Sequence[float] | Array) -> ResultRow:
    """Return the mean of `values`, which has one entry for each repeat, as the estimate `name`."""
    standard_error = float(np.std(values, ddof=1) / np.sqrt(len(values))) if len(values) > 1 else None
    return {name: float(np.mean(values)), f"{name}_se": standard_error}


def sample_bootstrap_indices(repeat_count: int) -> Array:
    """Return resampled repeat indices, with shape (BOOTSTRAP_RESAMPLE_COUNT, repeat_count). The seed is fixed."""
    return create_rng(0, "bootstrap").integers(repeat_count, size=(BOOTSTRAP_RESAMPLE_COUNT, repeat_count))


def bootstrap_statistic(name: str, statistic: Callable[[Array], float], values: Array) -> ResultRow:
    """Return a statistic of the mean over repeats, with its bootstrap standard error.

    Args:
        name: The name of the resulting estimate.
        statistic: A function of the mean of `values` over the first axis.
        values: The measurements, with shape (repeat_count, ...).
    """
    replicates = [statistic(values[indices].mean(axis=0)) for indices in sample_bootstrap_indices(len(values))]
    standard_error = float(np.std(replicates)) if len(values) > 1 else None
    return {name: statistic(values.mean(axis=0)), f"{name}_se": standard_error}


def fit_log_log_slope(sizes: Sequence[float] | Array, values: Array) -> ResultRow:
    """Return the least-squares slope of log(mean value) against log(size), as the estimate "slope".

    Args:
        sizes: The x values, with shape (size_count,).
        values: The y values, with shape (repeat_count, size_count).
    """
    return bootstrap_statistic("slope", lambda mean: float(np.polyfit(np.log(sizes), np.log(mean), 1)[0]), values)


def format_with_error(row: ResultRow, name: str, format_spec: str = ".3g") -> str:
    """Format the estimate `name` of `row` as "VALUE +- ERROR", or as "not reached" if it is NaN.

    A fixed-point `format_spec` applies to both numbers. Otherwise the error has two significant digits.
    """
    if np.isnan(row[name]):
        return "not reached"
    value_text = format(row[name], format_spec)
    standard_error = row[f"{name}_se"]
    if standard_error is None:
        return value_text
    error_format_spec = format_spec if "f" in format_spec else ".2g"
    return f"{value_text} +- {standard_error:{error_format_spec}}"


def extract_column(rows: Iterable[ResultRow], name: str) -> Array:
    """Return the column `name` of `rows` as a float array, with NaN for None."""
    return np.array([row[name] for row in rows], float)


def plot_error_bars(axes: Axes, rows: Sequence[ResultRow], x_column: str, y_column: str, **line_style: Any) -> None:
    """Plot the estimate `y_column` against `x_column`, with bars of one standard error.

    `line_style` is passed to `Axes.errorbar`.
    """
    axes.errorbar(
        extract_column(rows, x_column),
        extract_column(rows, y_column),
        np.nan_to_num(extract_column(rows, f"{y_column}_se")),
        **line_style,
    )


def group_rows(rows: Iterable[ResultRow], *column_names: str) -> dict[tuple[Any, ...], list[ResultRow]]:
    """Group `rows` by the tuple of their values in `column_names`, in order of first appearance."""
    groups: dict[tuple[Any, ...], list[ResultRow]] = {}
    for row in rows:
        groups.setdefault(tuple(row[name] for name in column_names), []).append(row)
    return groups


def scale_estimate(row: ResultRow, name: str, factor: float, new_name: str) -> ResultRow:
    """Return the estimate `name` of `row`, multiplied by `factor`, as the estimate `new_name`."""
    standard_error = row[f"{name}_se"]
    return {new_name: row[name] * factor, f"{new_name}_se": None if standard_error is None else standard_error * factor}


def extract_estimate(row: ResultRow, name: str) -> ResultRow:
    """Return the estimate `name` of `row` under the name "value", as `SummaryMetric.series` requires."""
    return scale_estimate(row, name, 1, "value")


def validate_slope_sizes(requested_sizes: Iterable[int], flag_name: str) -> list[int]:
    """Return the distinct `requested_sizes` in ascending order.

    Raises:
        InputError: There are fewer than two. The message names `flag_name`.
    """
    sizes = sorted(set(requested_sizes))
    if len(sizes) < 2:
        raise InputError(f"a slope needs at least two different values of {flag_name}")
    return sizes
