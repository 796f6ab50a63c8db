"""Write one self-contained HTML page for a finished run, or one that compares several."""

import sys
from collections.abc import Sequence
from pathlib import Path

from dgd_mpi.cli.runner import CommandParser, log, run_command
from dgd_mpi.comm.launcher import validate_world_size
from dgd_mpi.errors import InputError
from dgd_mpi.reporting.html import require_matplotlib
from dgd_mpi.utils.files import write_text

DEFAULT_REPORT_FILENAME = "report.html"
MAX_RUNS = 100


def _build_parser() -> CommandParser:
    parser = CommandParser(prog="dgd-mpi report", description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN", help="the output directory of a finished run")
    parser.add_argument(
        "--out",
        type=Path,
        metavar="FILE",
        help=f"default: RUN/{DEFAULT_REPORT_FILENAME}, or ./{DEFAULT_REPORT_FILENAME} for several runs",
    )
    return parser


def _resolve_output_path(requested_path: Path | None, run_directories: Sequence[Path]) -> Path:
    """Return the path of the page. Raise InputError if writing it would replace anything but an HTML file."""
    default_directory = run_directories[0] if len(run_directories) == 1 else Path()
    output_path = requested_path or default_directory / DEFAULT_REPORT_FILENAME
    if output_path.is_dir() or (output_path.is_file() and output_path.suffix.lower() not in (".html", ".htm")):
        raise InputError(
            f"{output_path} exists and is not an HTML file, so it is not replaced; "
            f"set --out to a filename such as {DEFAULT_REPORT_FILENAME}"
        )
    return output_path


def _run_report(argv: Sequence[str] | None) -> None:
    flags = _build_parser().parse_args(argv)
    validate_world_size(1, "the report command runs in one process; omit the launcher")
    if len(flags.runs) > MAX_RUNS:
        raise InputError(f"a page compares at most {MAX_RUNS} runs, got {len(flags.runs):,}; pass fewer directories")
    output_path = _resolve_output_path(flags.out, flags.runs)
    require_matplotlib("the report")
    from dgd_mpi.reporting.html.page import render_page
    from dgd_mpi.reporting.html.saved_run import read_run

    html = render_page([read_run(directory) for directory in flags.runs])
    output_path.parent.mkdir(parents=True, exist_ok=True)
    write_text(output_path, html)
    log(f"Wrote {output_path}")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the `report` command with the arguments `argv`, and return its exit status."""
    return run_command(lambda: _run_report(argv))


if __name__ == "__main__":
    sys.exit(main())
