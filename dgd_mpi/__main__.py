"""The console script: `dgd-mpi COMMAND` is equivalent to `python -m dgd_mpi.COMMAND`."""

import importlib
import sys

from dgd_mpi import __version__
from dgd_mpi.cli.runner import is_root_process, log, log_error

COMMAND_DESCRIPTIONS = {
    "train": "train a model over MPI, or in the simulator",
    "predict": "predict from a saved model",
    "evaluate": "score a saved model on labelled rows, on one machine or across ranks",
    "plan": "forecast iterations and speed-up before a run",
    "study": "reproduce the paper's claims and compare methods",
    "report": "write an HTML page for one run or several",
    "doctor": "check MPI, the hosts and the links",
}
USAGE = "usage: dgd-mpi COMMAND [flags]\n\n" + "\n".join(
    f"  {name:<10}{description}" for name, description in COMMAND_DESCRIPTIONS.items()
)


def main() -> int:
    """Dispatch to the command named in `sys.argv`, and return its exit status."""
    command, *argv = sys.argv[1:] or ["--help"]
    if command in COMMAND_DESCRIPTIONS:
        return int(importlib.import_module(f"dgd_mpi.{command}").main(argv))
    if command in ("-h", "--help", "--version"):
        if is_root_process():
            log(__version__ if command == "--version" else USAGE)
        return 0
    log_error(f"there is no command {command!r}; choose from {', '.join(COMMAND_DESCRIPTIONS)}")
    return 2


if __name__ == "__main__":
    sys.exit(main())
