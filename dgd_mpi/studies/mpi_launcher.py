"""Sequential launch of the MPI training runs of the `speedup` study."""

import itertools
import os
import shlex
import shutil
import subprocess
import sys
import time
from argparse import Namespace
from pathlib import Path

import psutil

from dgd_mpi.cli.runner import log
from dgd_mpi.config.options import format_flag
from dgd_mpi.errors import DgdError, InputError
from dgd_mpi.graphs.gossip import gossip_matrix
from dgd_mpi.utils.threads import get_usable_cores

DEFAULT_RANK_COUNTS = [1, 2, 4, 8, 16, 32, 64]
DEFAULT_SAMPLES_PER_RANK = 4096  # in weak scaling, and at the largest rank count in strong scaling
ESTIMATED_BYTES_PER_RANK = 150e6  # approximate peak memory of one rank at the default sizes
FORWARDED_OPTIONS = "n_features", "iterations", "calibration_seconds", "calibration_memory"
# Open MPI 5 and 4, respectively, need these to start more ranks than cores. Other launchers ignore them.
OVERSUBSCRIBE_ENVIRONMENT = {
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
}


def _count_physical_cores() -> int:
    return min(len(get_usable_cores()), psutil.cpu_count(logical=False) or 1)


def _resolve_launcher_command(launcher: str | None) -> list[str]:
    """Split the value of `--launcher` into arguments, and resolve the path of its executable."""
    try:
        program, *options = shlex.split(launcher or "mpiexec")
    except ValueError as error:
        raise InputError(f"--launcher {launcher!r} is not a command; give one such as 'mpiexec -f hosts'") from error
    # Search the interpreter's directory first: an MPI installed by pip is there, and is the one that mpi4py loads.
    search_path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    executable = shutil.which(program, path=search_path)
    if executable is None:
        raise InputError(f"{program} was not found. Install the mpich extra, or name your launcher with --launcher")
    return [executable, *options]


def _launch_training(launcher_command: list[str], rank_count: int, options: dict[str, object]) -> None:
    """Run `train` on `rank_count` ranks and wait for it to exit."""
    command = [*launcher_command, "-n", str(rank_count), sys.executable, "-m", "dgd_mpi.train", "--quiet"]
    command += [f"{format_flag(name)}={value}" for name, value in options.items()]
    environment = (OVERSUBSCRIBE_ENVIRONMENT if rank_count > _count_physical_cores() else {}) | dict(os.environ)
    exit_status = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, check=False).returncode
    if exit_status:
        error_type = InputError if exit_status == InputError.exit_status else DgdError
        raise error_type(f"this run ended with status {exit_status}: {shlex.join(command)}")


def _select_default_rank_counts() -> list[int]:
    """Return the default rank counts that fit in the available memory, and always 1 and 2."""
    available_bytes = psutil.virtual_memory().available
    return [count for count in DEFAULT_RANK_COUNTS if count <= 2 or count * ESTIMATED_BYTES_PER_RANK < available_bytes]


def _list_run_sizes(flags: Namespace) -> list[tuple[int, int]]:
    """Return the distinct (rank count, rows per rank) pairs of the weak and strong scaling series."""
    rank_counts = flags.agents or _select_default_rank_counts()
    per_rank_row_counts = flags.samples_per_agent or []
    total_row_counts = flags.total_samples or []
    if not per_rank_row_counts and not total_row_counts:
        per_rank_row_counts = [DEFAULT_SAMPLES_PER_RANK]
        total_row_counts = [DEFAULT_SAMPLES_PER_RANK * max(rank_counts)]
    if total_row_counts and min(total_row_counts) < max(rank_counts):
        raise InputError(f"--total-samples {min(total_row_counts)} leaves no row for some of {max(rank_counts)} ranks")
    sizes = (
        (rank_count, row_count)
        for rank_count in rank_counts
        for row_count in [*per_rank_row_counts, *(total // rank_count for total in total_row_counts)]
    )
    return list(dict.fromkeys(sizes))


def launch_runs(flags: Namespace) -> list[Path]:
    """Run every configuration that `flags` describe, and return the output directories."""
    launcher_command = _resolve_launcher_command(flags.launcher)
    sizes = _list_run_sizes(flags)
    rank_counts = dict.fromkeys(rank_count for rank_count, _ in sizes)
    for topology, rank_count in itertools.product(flags.topology, rank_counts):
        gossip_matrix(topology, rank_count)  # validate every graph before the first run
    # Repeats are the outermost loop, so that a period of background load affects only one repeat of a configuration.
    configurations = list(itertools.product(range(flags.repeats), sizes, flags.topology, flags.delay))
    sweep_directory = flags.out / time.strftime(f"runs-%Y%m%d-%H%M%S-{os.getpid()}")
    run_directories = []
    for run_number, (repeat_index, (rank_count, row_count), topology, delay) in enumerate(configurations, 1):
        description = f"n = {rank_count}, m = {row_count:,}, {topology}, delay {delay:g} s"
        log(f"run {run_number} of {len(configurations)}: {description}")
        run_directory = sweep_directory / f"{run_number:03}"
        options = {"samples_per_agent": row_count, "topology": topology, "delay": delay, "gradient": "rows"}
        options |= {name: getattr(flags, name) for name in FORWARDED_OPTIONS}
        options |= {"seed": flags.seed + repeat_index, "out": run_directory}
        _launch_training(launcher_command, rank_count, options)
        run_directories.append(run_directory)
    return run_directories
