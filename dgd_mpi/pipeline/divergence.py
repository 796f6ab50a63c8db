"""The output of a run that diverged: its history and a short report, without a model."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dgd_mpi import __version__
from dgd_mpi.config.settings import Settings
from dgd_mpi.errors import DivergenceError
from dgd_mpi.io.output_directory import (
    HISTORY_FILE,
    REPORT_FILE,
    REPORT_FORMAT_VERSION,
    remove_checkpoints,
)
from dgd_mpi.network.base import Network
from dgd_mpi.schema.report import DivergedStage, DivergenceReport
from dgd_mpi.utils.files import write_csv, write_text


def _write_divergence_files(output_directory: Path, error: DivergenceError) -> None:
    write_csv(output_directory / HISTORY_FILE, error.history)
    write_text(output_directory / REPORT_FILE, json.dumps(error.report, indent=1, allow_nan=False) + "\n")
    remove_checkpoints(output_directory)  # a resumed run would diverge again


@contextmanager
def report_divergence(settings: Settings, network: Network) -> Iterator[None]:
    """Complete the report of a `DivergenceError` from the block, save it if `settings` have --out, and re-raise."""
    try:
        yield
    except DivergenceError as error:
        error.report = DivergenceReport(
            format_version=REPORT_FORMAT_VERSION,
            package_version=__version__,
            message=str(error),
            agent_count=network.size,
            stage=DivergedStage.from_dict(error.report) if error.report else None,
            settings=settings.to_keywords(),
        ).to_dict()
        if settings.run.out and network.is_root:
            output_directory = Path(settings.run.out)
            _write_divergence_files(output_directory, error)
            error.args = (f"{error}. Its history is in {output_directory / HISTORY_FILE}",)
        raise
