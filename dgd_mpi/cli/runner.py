"""Code shared by all commands: argument errors, logging and exit statuses. Imports no numpy."""

import argparse
import atexit
import gc
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from dgd_mpi.comm.launcher import detect_launcher
from dgd_mpi.errors import DgdError, InputError
from dgd_mpi.utils.threads import configure_blas_threads

# The argparse error for surplus file names, which usually come from a glob that the shell expanded.
_EXPANDED_GLOB_ERROR_PATTERN = re.compile(r"unrecognized arguments: [^-]\S*\.\w+( .*)?")


class CommandParser(argparse.ArgumentParser):
    """An argument parser for multi-rank jobs, which prints help and errors once rather than on every rank.

    Only the root prints the help. An invalid flag raises InputError instead of exiting.
    """

    def print_help(self, file: Any = None) -> None:
        if is_root_process():
            super().print_help(file)

    def error(self, message: str) -> NoReturn:
        is_expanded_glob = _EXPANDED_GLOB_ERROR_PATTERN.fullmatch(message)
        advice = "put a glob pattern in quotes, as in --data 'sites/*.csv'" if is_expanded_glob else "see --help"
        raise InputError(f"{message} ({advice})")


def is_root_process() -> bool:
    """Return whether this process is rank 0 or runs without a launcher. This does not initialise MPI."""
    launcher = detect_launcher()
    return launcher is None or launcher.rank == 0


def log(line: str) -> None:
    """Write `line` to standard output in one call and flush it, since under a launcher the output is a pipe."""
    encoding = sys.stdout.encoding or "utf-8"  # may be unable to encode, for example, a site name
    sys.stdout.write(line.encode(encoding, "backslashreplace").decode(encoding) + "\n")
    sys.stdout.flush()


def log_error(error: BaseException | str) -> None:
    """Write `error`, an exception or a warning message, to standard error with the program's prefix."""
    sys.stderr.write(f"dgd_mpi: {error}\n")
    sys.stderr.flush()


@contextmanager
def translate_memory_error() -> Iterator[None]:
    """Convert MemoryError to OSError, so that it is reported in one line, like a full disk."""
    try:
        yield
    except MemoryError as error:
        detail = f" ({error})" if str(error) else ""
        raise OSError(
            f"out of memory{detail}. Use fewer rows or features, or allow the job more memory (see ulimit -v)"
        ) from error


def run_command(command: Callable[[], None]) -> int:
    """Call `command` with the BLAS thread limit applied, and return the exit status.

    An expected error is printed as one line, without a traceback.
    """
    configure_blas_threads()
    # Imports allocate many objects and no garbage. Scanning them, during the imports and at exit, would take a fifth
    # of a rank's start-up time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        with translate_memory_error():
            command()
    except DgdError as error:
        log_error(error)
        return error.exit_status
    except BrokenPipeError:
        # The reader, such as head, closed the pipe. Redirect the output, or Python's flush at exit would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        log_error(error)
        return 1
    except KeyboardInterrupt:
        log_error("interrupted")
        return 130  # 128 + SIGINT
    return 0
