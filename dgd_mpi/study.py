"""The `study` command: `python -m dgd_mpi.study NAME` runs the module `dgd_mpi.studies.NAME`."""

import importlib
import sys
from collections.abc import Sequence
from pathlib import Path

from dgd_mpi.cli.runner import log, run_command
from dgd_mpi.comm.launcher import validate_world_size
from dgd_mpi.errors import InputError
from dgd_mpi.reporting.html import require_matplotlib
from dgd_mpi.studies.flags import build_study_parser
from dgd_mpi.studies.method_loader import load_custom_methods
from dgd_mpi.utils.files import write_csv


def _run_study_command(argv: Sequence[str] | None) -> None:
    load_custom_methods(argv)
    flags = build_study_parser().parse_args(argv)
    validate_world_size(1, "a study runs in a single process; omit the launcher")
    require_matplotlib("a study")
    from dgd_mpi.reporting.html import plot_style

    flags.out = Path(flags.out or Path("studies", flags.study))
    try:
        flags.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot create the directory {flags.out}: {error.strerror}; give another --out") from error
    with plot_style.use_plot_style():
        result = importlib.import_module(f"dgd_mpi.studies.{flags.study}").run_study(flags)
        log("\n".join(result.summary_lines))
        tables = {f"{flags.study}.csv": result.rows}
        tables |= {f"{flags.study}-{key}.csv": rows for key, rows in result.extra_tables.items()}
        for file_name, rows in tables.items():
            write_csv(flags.out / file_name, rows)
        figures = {f"{flags.study}.png": result.figure}
        figures |= {f"{flags.study}-{key}.png": figure for key, figure in result.extra_figures.items()}
        for file_name, figure in figures.items():
            plot_style.write_png(figure, flags.out / file_name)
    log(f"Saved {', '.join([*tables, *figures])} in {flags.out}")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with the arguments `argv`, or `sys.argv` if it is None, and return the exit status."""
    return run_command(lambda: _run_study_command(argv))


if __name__ == "__main__":
    sys.exit(main())
