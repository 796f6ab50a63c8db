"""The doctor command, which diagnoses the MPI installation. It runs with or without a launcher."""

import json
import sys
from collections.abc import Sequence

from dgd_mpi.cli.diagnostics.launcher_check import check_launcher
from dgd_mpi.cli.diagnostics.report import format_diagnostics, generate_advice
from dgd_mpi.cli.runner import CommandParser, log, run_command
from dgd_mpi.comm.launcher import detect_launcher
from dgd_mpi.errors import InputError
from dgd_mpi.graphs import DEFAULT_TOPOLOGY


def _build_parser() -> CommandParser:
    parser = CommandParser(
        prog="dgd-mpi doctor",
        usage="[mpirun -n N] python -m dgd_mpi.doctor [flags]",
        description="Check the MPI library and its launcher, the hosts and, under a launcher, each edge of the graph.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--topology", metavar="NAME|FILE", help=f"communication graph, as in train (default: {DEFAULT_TOPOLOGY})"
    )
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="seed of a random topology, as in train")
    parser.add_argument("--json", action="store_true", help="print JSON instead of text")
    return parser


def _run_doctor(argv: Sequence[str] | None) -> None:
    try:
        _build_parser().parse_args(argv)  # handles --help before MPI is initialised
    except InputError:
        if not detect_launcher():  # under a launcher, the second parse below reports the error on one rank only
            raise
    launcher_check = None if detect_launcher() else check_launcher()
    from dgd_mpi.cli.diagnostics.environment import collect_diagnostics
    from dgd_mpi.network.mpi.world import open_command_world

    with open_command_world() as world:
        arguments = _build_parser().parse_args(argv)
        diagnostics = collect_diagnostics(world, arguments.topology, arguments.seed) | {"mpiexec": launcher_check}
        if world.rank == 0:
            diagnostics["advice"] = generate_advice(diagnostics)
            log(json.dumps(diagnostics, indent=1) if arguments.json else format_diagnostics(diagnostics))
    if launcher_check and launcher_check["problem"]:
        raise InputError(f"{launcher_check['path']} cannot start a job: {launcher_check['problem']}")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the doctor command with the arguments `argv` (default: `sys.argv[1:]`), and return the exit status."""
    return run_command(lambda: _run_doctor(argv))


if __name__ == "__main__":
    sys.exit(main())
