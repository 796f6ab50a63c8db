"""The evaluate command, which computes the metrics of a saved model on labelled rows. No row leaves its rank."""

import argparse
import json
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from dgd_mpi.cli.flags import add_flag, build_parse_settings
from dgd_mpi.cli.runner import CommandParser, is_root_process, log, log_error, run_command, translate_memory_error
from dgd_mpi.comm.launcher import detect_launcher
from dgd_mpi.config.data import ParseSettings
from dgd_mpi.errors import InputError

if TYPE_CHECKING:
    from dgd_mpi.pipeline.evaluate import EvaluationRequest


def _build_parser() -> CommandParser:
    parser = CommandParser(
        prog="dgd-mpi evaluate",
        description="Score a saved model on labelled rows, overall and per site, and compare it with a constant "
        "baseline.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "model", metavar="MODEL", help="a run's output directory, or its model.npz; only rank 0 needs to read it"
    )
    parser.add_argument(
        "data", metavar="DATA", help="a table with the inputs and targets, or a quoted pattern with one file per site"
    )
    parser.add_argument("--json", action="store_true", help="print the metrics as JSON")
    parser.add_argument(
        "--level", type=float, metavar="LEVEL", help="nominal coverage of the prediction intervals (default: 0.9)"
    )
    parser.add_argument("--site", metavar="NAME", help="predict all rows as belonging to this site")
    parser.add_argument(
        "--site-column", metavar="COL", help="score one table per value of this column (default: as in training)"
    )
    parser.add_argument(
        "--weight-column", metavar="COL", help="column of sample weights (default: as in training, if the table has it)"
    )
    parser.add_argument(
        "--group-column",
        metavar="COL",
        help="column that identifies each row's subject, for the minimum cell size "
        "(default: as in training, if the table has it)",
    )
    parser.add_argument(
        "--keep-value",
        metavar="NUMBER",
        type=float,
        nargs="+",
        action="extend",
        help="target values that are valid data, although they look like sentinels for a missing value",
    )
    parser.add_argument(
        "--topology", metavar="NAME|FILE", help="under a launcher, the communication graph for secure aggregation"
    )
    for name in "privacy", *ParseSettings.get_options():
        add_flag(parser, name)
    return parser


def _build_request(arguments: argparse.Namespace) -> "EvaluationRequest":
    from dgd_mpi.pipeline.evaluate import EvaluationRequest

    excluded_names = ("json", *ParseSettings.get_options())
    request_fields = {name: value for name, value in vars(arguments).items() if name not in excluded_names}
    return EvaluationRequest(**request_fields, parse_settings=build_parse_settings(arguments))


def _print_metrics(metrics: dict[str, Any], as_json: bool) -> None:
    from dgd_mpi.reporting.summary.metrics import format_evaluation

    if is_root_process():
        log(json.dumps(metrics, indent=1, allow_nan=False) if as_json else format_evaluation(metrics))


def _evaluate_with_mpi(arguments: argparse.Namespace | InputError) -> None:
    """Evaluate on the launched ranks. If `arguments` is an error, raise it inside the world, so one rank prints it."""
    from dgd_mpi.network.mpi.world import open_command_world

    with open_command_world() as world, translate_memory_error():
        if isinstance(arguments, InputError):
            raise arguments
        from dgd_mpi.pipeline.evaluate import evaluate_distributed

        _print_metrics(evaluate_distributed(_build_request(arguments), world, log_error), arguments.json)


def _run_evaluate(argv: Sequence[str] | None) -> None:
    try:
        arguments = _build_parser().parse_args(argv)
    except InputError as error:
        if detect_launcher() is None:
            raise
        return _evaluate_with_mpi(error)
    if detect_launcher() is not None:
        return _evaluate_with_mpi(arguments)
    from dgd_mpi.pipeline.evaluate import evaluate_locally

    _print_metrics(evaluate_locally(_build_request(arguments), log_error), arguments.json)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the evaluate command with the arguments `argv` (default: `sys.argv[1:]`), and return the exit status."""
    return run_command(lambda: _run_evaluate(argv))


if __name__ == "__main__":
    sys.exit(main())
