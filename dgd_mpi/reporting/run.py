"""The result of a training job, and its output directory."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dgd_mpi.io.output_directory import (
    HISTORY_FILE,
    ITERATES_FILE,
    MODEL_FILE,
    REPORT_FILE,
    SAVE_MARKER_FILE,
    TIMING_FILE,
    TRACE_FILE,
    UNFINISHED_RUN_FILES,
    DirectoryLock,
    remove_checkpoints,
)
from dgd_mpi.models.model import Model
from dgd_mpi.reporting.summary.run_summary import format_summary
from dgd_mpi.schema.report import Report
from dgd_mpi.utils.arrays import Array
from dgd_mpi.utils.files import open_atomic, write_csv, write_text


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """A finished run. Every rank gets the same model, history and report, but only rank 0 gets the errors by site.

    Attributes:
        model: The trained model.
        report: The content of report.json, as a plain dictionary.
        history: The rows of history.csv, one for each evaluation step.
        iterates: The final iterates, with one row for each local agent. Rank 0 has those of all agents.
        rank_timings: The rows of timing.csv, one for each rank and phase. Empty except on rank 0.
        trace: The content of trace.json, if `--trace` was set. None except on rank 0.
    """

    model: Model
    report: dict[str, Any]
    history: list[dict[str, Any]]
    iterates: Array
    rank_timings: list[dict[str, Any]]
    trace: dict[str, Any] | None = None

    def __repr__(self) -> str:
        report = Report.from_dict(self.report)
        if report.training is None:
            return f"<Run of {self.model.predictor.family}: agents={report.agent_count}; see .summary()>"
        counts = f"agents={report.agent_count}, iterations={report.training.iteration_count}"
        return f"<Run of {report.training.method}: {counts}; see .summary()>"

    def predict(self, data: Any, site: object = None) -> Array:
        """Return the predictions for the rows of `data` at `site`, as `Model.predict` does."""
        return self.model.predict(data, site)

    def predict_interval(self, data: Any, level: float = 0.9, site: object = None) -> tuple[Array, Array]:
        """Return the bounds of the `level` intervals for `data` at `site`, as `Model.predict_interval` does."""
        return self.model.predict_interval(data, level, site)

    def summary(self) -> str:
        """Return the text that the `train` command prints at the end of a run."""
        return format_summary(self.report)

    def save(self, folder: str | os.PathLike[str], iterates: bool = False) -> None:
        """Write the run's files. Under MPI, call this on rank 0 only.

        Args:
            folder: The output directory, which is created if necessary.
            iterates: Whether to write iterates.npy too.

        Raises:
            InputError: The directory is not writable, is in use, or holds another run.
        """
        lock = DirectoryLock(os.fspath(folder), resume=False)
        try:
            self.write_files(lock.directory, iterates)
        finally:
            lock.release()

    def write_files(self, output_directory: Path, save_iterates: bool) -> None:
        """Write the run's files and remove its checkpoints. The report is last, since it marks the run as finished.

        Args:
            output_directory: A directory whose lock the caller holds.
            save_iterates: Whether to write iterates.npy too.
        """
        (output_directory / SAVE_MARKER_FILE).touch()
        self.model.save(output_directory / MODEL_FILE)
        write_csv(output_directory / HISTORY_FILE, self.history)
        write_csv(output_directory / TIMING_FILE, self.rank_timings)
        if save_iterates:
            with open_atomic(output_directory / ITERATES_FILE) as file:
                np.save(file, self.iterates)
        if self.trace:
            write_text(output_directory / TRACE_FILE, json.dumps(self.trace))
        write_text(output_directory / REPORT_FILE, json.dumps(self.report, indent=1, allow_nan=False) + "\n")
        remove_checkpoints(output_directory)
        for filename in UNFINISHED_RUN_FILES:
            (output_directory / filename).unlink(missing_ok=True)
