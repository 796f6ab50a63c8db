"""The output directory of a run: its file names, and the lock that keeps one run from overwriting another."""

import fcntl
import itertools
import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from dgd_mpi.errors import InputError
from dgd_mpi.schema.validation import SCENARIO_NAMES
from dgd_mpi.utils.files import ERROR_LOG_TEMPLATE

MODEL_FILE, HISTORY_FILE, TIMING_FILE, REPORT_FILE = "model.npz", "history.csv", "timing.csv", "report.json"
ITERATES_FILE, TRACE_FILE = "iterates.npy", "trace.json"
CHECKPOINT_FILE, PREVIOUS_CHECKPOINT_FILE = "checkpoint.npz", "checkpoint-previous.npz"
LEDGER_FILE = "releases.log"  # takes the place of the checkpoints under --epsilon
# Exists while a run saves its results, and so distinguishes an interrupted save from unrelated files of the same names.
SAVE_MARKER_FILE = ".saving"
# The lock is on a file, not the directory: NFS propagates a lock to other hosts only for a file open for writing.
LOCK_FILE = ".dgd-mpi.lock"
UNFINISHED_RUN_FILES = CHECKPOINT_FILE, PREVIOUS_CHECKPOINT_FILE, LEDGER_FILE, SAVE_MARKER_FILE
RESULT_FILES = MODEL_FILE, HISTORY_FILE, TIMING_FILE, REPORT_FILE, ITERATES_FILE, TRACE_FILE
REPORT_FORMAT_VERSION = 3


def _create_timestamped_directory() -> Path:
    """Create and return `runs/<timestamp>`, with a numeric suffix if that name is taken."""
    timestamp = time.strftime("%Y%m%d-%H%M%S")
    Path("runs").mkdir(exist_ok=True)
    for attempt in itertools.count(1):
        directory = Path("runs", timestamp if attempt == 1 else f"{timestamp}-{attempt}")
        try:
            directory.mkdir()
        except FileExistsError:
            continue
        return directory
    raise AssertionError


def _acquire_file_lock(path: Path) -> int:
    """Return a descriptor that holds an exclusive lock on `path`. Raise BlockingIOError if it is already locked."""
    while True:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            raise
        except OSError:
            return descriptor  # some cluster file systems do not support locks
        with suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(descriptor), path.stat()):
                return descriptor
        os.close(descriptor)  # the previous holder unlinked the file between `open` and `flock`, so retry


class DirectoryLock:
    """Exclusive write access to an output directory, held until `release`.

    The constructor creates the directory, and deletes the error logs and partial files of an earlier run.

    Args:
        output_directory: The directory to lock, or None for a new timestamped one under `runs/`.
        resume: Whether the directory may contain an unfinished run.

    Raises:
        InputError: The directory is not writable, is locked, or contains files that the run would overwrite.
    """

    def __init__(self, output_directory: str | None, resume: bool) -> None:
        try:
            self._is_new_directory = output_directory is None or not Path(output_directory).exists()
            self.directory = _create_timestamped_directory() if output_directory is None else Path(output_directory)
            self.directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"cannot create the output directory {output_directory or 'runs'}: {error.strerror}"
            ) from error
        try:
            self._lock_descriptor = _acquire_file_lock(self.directory / LOCK_FILE)
        except BlockingIOError as error:
            raise InputError(f"{self.directory} is in use by a running job; give another --out") from error
        except OSError as error:
            raise InputError(f"{self.directory} is not writable ({error.strerror}); give another --out") from error
        conflict = self._find_conflict(resume)
        if conflict:
            self.release()
            raise InputError(f"{self.directory} {conflict}")
        partial_file_patterns = (f".{name}.*.partial" for name in (f"*{CHECKPOINT_FILE}", *RESULT_FILES))
        for pattern in (ERROR_LOG_TEMPLATE.format("*"), *partial_file_patterns):
            for stale_file in self.directory.glob(pattern):
                stale_file.unlink()

    def _find_conflict(self, resume: bool) -> str:
        """Return the reason why the run must not write to the directory, or an empty string."""
        if (self.directory / REPORT_FILE).exists():
            return "contains a finished run, which is never overwritten; give another --out"
        if not resume and any((self.directory / name).exists() for name in UNFINISHED_RUN_FILES):
            return "contains an unfinished run; continue it with --resume, or give another --out"
        existing_files = [name for name in RESULT_FILES if (self.directory / name).exists()]
        if existing_files and not (self.directory / SAVE_MARKER_FILE).exists():
            return f"contains a file {existing_files[0]} that the run would overwrite; give another --out"
        return ""

    def release(self) -> None:
        """Release the lock, and remove the directory if the constructor created it and it is still empty."""
        (self.directory / LOCK_FILE).unlink(missing_ok=True)
        os.close(self._lock_descriptor)
        if self._is_new_directory:
            with suppress(OSError):  # the directory is not empty
                self.directory.rmdir()


def read_report(output_directory: str | os.PathLike[str]) -> dict[str, Any]:
    """Return the parsed report.json of the run in `output_directory`.

    Raises:
        InputError: The report is missing, corrupt or in a newer format, or the run diverged.
    """
    path = Path(output_directory) / REPORT_FILE
    try:
        report = json.loads(path.read_bytes())
        has_newer_format = report["format"] > REPORT_FORMAT_VERSION
    except OSError as error:
        raise InputError(f"{output_directory} is not a finished run: cannot read {path} ({error.strerror})") from error
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is corrupt, or is not a dgd_mpi report") from error
    if has_newer_format:
        raise InputError(f"{path} was written by dgd_mpi {report['version']}, in a newer format; upgrade to read it")
    if report.get("diverged"):
        raise InputError(
            f"{output_directory} contains a run that diverged, so it has no model; its errors are in {HISTORY_FILE}"
        )
    return report


def get_checkpoint_paths(output_directory: Path, fit_name: str) -> tuple[Path, Path]:
    """Return the paths of the latest and the previous checkpoint of the fit `fit_name`, which is "" for the first."""
    prefix = f"{fit_name}." if fit_name else ""
    return output_directory / f"{prefix}{CHECKPOINT_FILE}", output_directory / f"{prefix}{PREVIOUS_CHECKPOINT_FILE}"


def remove_checkpoints(output_directory: Path) -> None:
    """Remove the checkpoints of all fits from `output_directory`."""
    for fit_name in "", *SCENARIO_NAMES:
        for path in get_checkpoint_paths(output_directory, fit_name):
            path.unlink(missing_ok=True)
