"""Reading and validating the output directory of a finished run."""

import csv
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dgd_mpi.errors import InputError
from dgd_mpi.io.output_directory import HISTORY_FILE, REPORT_FILE, TIMING_FILE, read_report
from dgd_mpi.reporting.scores import ERROR_MEASURES
from dgd_mpi.schema.report import Report
from dgd_mpi.schema.section import SchemaError
from dgd_mpi.utils.arrays import Array

StageHistory = dict[str, Array]  # the columns of history.csv that a stage filled, each of shape (evaluation_count,)


@dataclass(frozen=True, eq=False)
class SavedRun:
    """The contents of an output directory, without the model.

    Attributes:
        name: The path of the directory, for display.
        report: The content of report.json.
        stage_histories: The content of history.csv by stage name, in the order of execution.
        phase_seconds: The wall times by phase name, each of shape `(rank_count,)`. A simulated run has one rank.
    """

    name: str
    report: Report
    stage_histories: dict[str, StageHistory]
    phase_seconds: dict[str, Array]


def _make_corrupt_file_error(path: Path, detail: str = "") -> InputError:
    cause = f" ({detail})" if detail else ""
    return InputError(f"{path} is corrupt or was not written by dgd_mpi{cause}; copy the run directory again")


def _read_grouped_columns(
    path: Path, group_column: str, value_columns: set[str] | None = None
) -> dict[str, dict[str, Array]]:
    """Return the non-empty values of a CSV file's `value_columns` (default: all), grouped by `group_column`."""
    groups: dict[str, dict[str, list[float]]] = {}
    try:
        with path.open(newline="", encoding="utf-8") as file:
            for row in csv.DictReader(file, restval="truncated"):  # not a number, so a short row raises ValueError
                columns = groups.setdefault(row.pop(group_column), {})
                for name in value_columns or row:
                    if row[name]:
                        columns.setdefault(name, []).append(float(row[name]))
    except OSError as error:
        raise InputError(f"cannot read {path} ({error.strerror}); pass the complete run directory") from error
    except (KeyError, TypeError, ValueError, csv.Error) as error:
        raise _make_corrupt_file_error(path) from error
    return {group: {name: np.array(values) for name, values in columns.items()} for group, columns in groups.items()}


def _is_complete_history(history: StageHistory) -> bool:
    """Return whether `history` has iterations and at least one error, in columns of equal length."""
    has_error = any(measure.history_column in history for measure in ERROR_MEASURES)
    return "iteration" in history and has_error and len({*map(len, history.values())}) == 1


def read_run(directory: Path) -> SavedRun:
    """Read the run in `directory`.

    Raises:
        InputError: A file is missing, corrupt or of a newer format, or the run diverged.
    """
    try:
        report = Report.from_dict(read_report(directory))
    except SchemaError as error:
        raise _make_corrupt_file_error(directory / REPORT_FILE, str(error)) from error
    stage_histories = _read_grouped_columns(directory / HISTORY_FILE, "stage")
    if not all(map(_is_complete_history, stage_histories.values())):
        raise _make_corrupt_file_error(directory / HISTORY_FILE)
    phase_columns = _read_grouped_columns(directory / TIMING_FILE, "phase", {"seconds"})
    phase_seconds = {phase: columns.get("seconds", np.empty(0)) for phase, columns in phase_columns.items()}
    rank_count = 1 if report.is_simulated else report.agent_count
    if {*map(len, phase_seconds.values())} != {rank_count}:
        raise _make_corrupt_file_error(directory / TIMING_FILE)
    name = str(directory) if directory.name else directory.resolve().name
    return SavedRun(name, report, stage_histories, phase_seconds)
