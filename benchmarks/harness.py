"""The benchmark harness: it runs processes, measures their time and memory, and prints Markdown tables."""

import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from operator import attrgetter
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import psutil
import threadpoolctl

from dgd_mpi.schema.report import Report

REPOSITORY_ROOT = Path(__file__).parent.parent
TIMEOUT_SECONDS = 900
MIN_SAMPLING_INTERVAL_SECONDS = 0.05  # between two samples of the memory
MAX_SAMPLING_CPU_FRACTION = 0.01  # of one core

T = TypeVar("T")


def require_value(value: T | None) -> T:
    """Return `value`, an optional setting or report field without which the benchmark cannot continue."""
    if value is None:
        raise ValueError("the benchmark requires a setting or report field that is None")
    return value


@dataclass(frozen=True)
class ProcessResult:
    """The measurements and the output of a command.

    Attributes:
        seconds: The wall time from launch to exit.
        peak_megabytes: The peak resident memory, summed over all processes.
        deduplicated_megabytes: The same, with shared libraries and buffers counted once.
        output: The JSON object that the command printed, if any. For `train`, the content of report.json.
    """

    seconds: float
    peak_megabytes: float
    deduplicated_megabytes: float
    output: dict[str, Any]

    @property
    def report(self) -> Report:
        """The report of a `train` command."""
        return Report.from_dict(self.output)

    @property
    def output_directory(self) -> Path:
        """The output directory of a `train` command."""
        return Path(require_value(self.report.output_directory))


def describe_machine() -> str:
    blas = next(library for library in threadpoolctl.threadpool_info() if library["user_api"] == "blas")
    blas_description = f"{blas['internal_api']} {blas['version']} ({blas.get('architecture')} kernels)"
    return f"{os.cpu_count()} cores, Python {sys.version.split()[0]}, numpy {np.__version__}, {blas_description}"


def _measure_resident_bytes(process: psutil.Process) -> tuple[int, int]:
    """Return the resident memory of `process` and its descendants: summed, and with shared pages counted once."""
    with suppress(psutil.Error):
        memory_infos = [member.memory_info() for member in [process, *process.children(recursive=True)]]
        total_bytes = sum(info.rss for info in memory_infos)
        shared_bytes = [getattr(info, "shared", 0) for info in memory_infos]
        return total_bytes, total_bytes - sum(shared_bytes) + max(shared_bytes)
    return 0, 0


def run_python(*arguments: object, rank_count: int | None = None, env: dict[str, str] | None = None) -> ProcessResult:
    """Run and measure Python in the repository root.

    Args:
        arguments: The interpreter's arguments.
        rank_count: The number of ranks to start with mpiexec, or None for a single process without it.
        env: Additional environment variables.

    Raises:
        RuntimeError: The command failed, or was terminated after `TIMEOUT_SECONDS`.
    """
    mpiexec = shutil.which("mpiexec", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    launcher = [str(mpiexec), "-n", str(rank_count)] if rank_count else []
    command = [*launcher, sys.executable, *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as stdout:
        peak_bytes = 0, 0
        start_time = time.perf_counter()
        process = psutil.Popen(
            command, cwd=REPOSITORY_ROOT, stdout=stdout, stdin=subprocess.DEVNULL, env=os.environ | (env or {})
        )
        while process.poll() is None:
            start_cpu_time = time.process_time()
            peak_bytes = max(peak_bytes, _measure_resident_bytes(process))
            sampling_seconds = time.process_time() - start_cpu_time
            with suppress(psutil.TimeoutExpired):
                process.wait(max(MIN_SAMPLING_INTERVAL_SECONDS, sampling_seconds / MAX_SAMPLING_CPU_FRACTION))
            if time.perf_counter() - start_time > TIMEOUT_SECONDS:
                process.terminate()
        seconds = time.perf_counter() - start_time
        if exit_status := process.wait():
            raise RuntimeError(f"the command exited with status {exit_status}: {' '.join(command)}")
        stdout.seek(0)
        json_text = "".join(itertools.dropwhile(lambda line: not line.startswith("{"), stdout))
    return ProcessResult(seconds, peak_bytes[0] / 1e6, peak_bytes[1] / 1e6, json.loads(json_text or "{}"))


def run_command(name: str, *arguments: object, rank_count: int | None = None) -> ProcessResult:
    """Run and measure `python -m dgd_mpi.NAME` with `arguments`, on `rank_count` ranks if that is set."""
    return run_python("-m", f"dgd_mpi.{name}", *arguments, rank_count=rank_count)


@dataclass
class BenchmarkContext:
    """The settings and the temporary files that all suites share.

    Attributes:
        data_directory: The value of `--data`.
        scratch_directory: A temporary directory for input files and runs.
        repeat_count: The value of `--repeats`.
        name_filter: The value of `--only`: substrings of case names, separated by |.
    """

    data_directory: Path | None
    scratch_directory: Path
    repeat_count: int
    name_filter: str
    _run_indices: Iterator[int] = field(default_factory=itertools.count)

    def get_data_directory(self) -> Path:
        """Return `data_directory`, for a suite that requires `--data`."""
        return require_value(self.data_directory)

    def is_selected(self, case_name: str) -> bool:
        """Return whether `case_name` matches `name_filter`, ignoring case."""
        return any(substring in case_name.lower() for substring in self.name_filter.lower().split("|"))

    def run_train(self, *flags: object, rank_count: int | None = None) -> ProcessResult:
        """Run `train` with `flags` into a new output directory, on `rank_count` ranks if that is set."""
        output_directory = self.scratch_directory / f"run-{next(self._run_indices)}"
        result = run_command("train", "--out", output_directory, *flags, rank_count=rank_count)
        return replace(result, output=json.loads((output_directory / "report.json").read_text()))

    def run_interleaved(
        self, *commands: Callable[[], ProcessResult], key: Callable[[ProcessResult], float] = attrgetter("seconds")
    ) -> list[ProcessResult]:
        """Run `commands` alternately, `repeat_count` times, and return the median result of each by `key`."""
        repeats = [[command() for command in commands] for _ in range(self.repeat_count)]
        return [sorted(results, key=key)[len(results) // 2] for results in zip(*repeats, strict=True)]


def compute_rmse(predictions: Any, targets: Any) -> float:
    """Return the root mean squared difference of `predictions` and `targets`, each of shape (row_count,)."""
    return float(np.sqrt(np.mean(np.square(predictions - targets))))


def print_header(*column_names: str) -> None:
    print_row(*column_names)
    print_row(*["---"] * len(column_names))


def print_row(*cells: object) -> None:
    """Print `cells` as one row of a Markdown table, with floats to four significant digits."""
    formatted_cells = (f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"| {' | '.join(formatted_cells)} |", flush=True)
