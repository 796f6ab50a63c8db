"""The predict command, which writes a saved model's predictions for a table as CSV. It does not use MPI."""

import argparse
import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from dgd_mpi.cli.flags import add_flag, build_parse_settings
from dgd_mpi.cli.runner import CommandParser, log, log_error, run_command
from dgd_mpi.config.data import ParseSettings
from dgd_mpi.errors import InputError
from dgd_mpi.utils.files import open_atomic
from dgd_mpi.utils.threads import get_worker_count

if TYPE_CHECKING:
    from dgd_mpi.preprocessing.drift import DriftReport
    from dgd_mpi.preprocessing.encoding import Encoding

MAX_BUFFERED_OUTPUT_BYTES = 1 << 26  # larger output is spooled to an unnamed temporary file


def _build_parser() -> CommandParser:
    parser = CommandParser(prog="dgd-mpi predict", description="Write one row of predictions for each row of a table.")
    parser.add_argument("model", metavar="MODEL", help="a run's output directory, or its model.npz")
    parser.add_argument("data", metavar="DATA", help="a table with the model's input columns, in any order")
    parser.add_argument("--out", metavar="FILE", help="output CSV file (default: standard output)")
    parser.add_argument(
        "--keep", metavar="COL", nargs="+", action="extend", help="columns to copy to the output, such as an identifier"
    )
    parser.add_argument(
        "--interval",
        metavar="LEVEL",
        type=float,
        help="add TARGET_lower and TARGET_upper, a prediction interval with this nominal coverage, such as 0.9",
    )
    parser.add_argument("--site", metavar="NAME", help="predict all rows as belonging to this training site")
    parser.add_argument("--probabilities", action="store_true", help="add one probability column per class")
    parser.add_argument(
        "--allow-unfamiliar",
        action="store_true",
        help="continue even if a column differs from the training distribution in nearly all rows",
    )
    for name in ParseSettings.get_options():
        add_flag(parser, name)
    return parser


def _resolve_output_path(arguments: argparse.Namespace) -> Path | None:
    """Return the validated path of --out, or None for standard output."""
    if arguments.out is None:
        return None
    output_path = Path(arguments.out)
    if output_path.is_dir():
        raise InputError(f"cannot write {output_path}: it is a directory")
    if not output_path.parent.is_dir():
        raise InputError(f"cannot write {output_path}: its directory does not exist")
    from dgd_mpi.reporting.predictions import is_run_artifact

    is_input_file = output_path.exists() and os.path.exists(arguments.data) and output_path.samefile(arguments.data)
    if is_input_file or is_run_artifact(output_path):
        raise InputError(f"--out {output_path} would overwrite the input data or a file of a run; give another path")
    return output_path


def _report_drift(drift_report: "DriftReport", arguments: argparse.Namespace) -> None:
    """Raise InputError for critical drift, unless --allow-unfamiliar is set. Otherwise log the drift warnings."""
    if not arguments.allow_unfamiliar and (critical_findings := drift_report.find_critical_drift()):
        details = " ".join(finding.message for finding in critical_findings[:3])
        raise InputError(
            f"{arguments.data} differs from the training data. {details} "
            "Check the units and the spelling of categories, or give --allow-unfamiliar to predict anyway."
        )
    for message in drift_report.format_warnings():
        log_error(message)


def _format_site_warning(
    encoding: "Encoding", drift_report: "DriftReport", arguments: argparse.Namespace
) -> str | None:
    """Return a warning if --site has no effect, or if rows without a known site used the shared model. Else None."""
    if encoding.site_feature is None:
        return arguments.site and "The model is the same for all sites, so --site has no effect."
    message = drift_report.format_site_warning(arguments.site, "--site")
    if message and arguments.interval is not None:
        if encoding.site_feature.discriminant:
            return f"{message} This model's intervals may be too narrow at a new site; train it again to correct them."
        return f"{message} The intervals are those of a new site, and include the spread between sites."
    return message


def _run_predict(arguments: argparse.Namespace) -> None:
    from dgd_mpi.loading.prediction_input import encode_file, read_passthrough_columns
    from dgd_mpi.models.model import load
    from dgd_mpi.preprocessing.drift import DriftReport
    from dgd_mpi.reporting.predictions import PredictionWriter

    output_path = _resolve_output_path(arguments)
    model = load(arguments.model)
    if arguments.probabilities and model.classes is None:
        raise InputError(f"--probabilities requires a classifier (--loss logistic), which {arguments.model} is not")
    interval_warning = None if arguments.interval is None else model.validate_interval_level(arguments.interval)
    parse_settings = build_parse_settings(arguments)
    encoding = model.encoding.bind_site(arguments.site)
    writer = PredictionWriter(model, arguments.probabilities, arguments.interval)
    if arguments.keep:
        column_names, rows = read_passthrough_columns(
            encoding, arguments.data, arguments.keep, parse_settings, get_worker_count()
        )
        writer = replace(writer, passthrough_columns=column_names, passthrough_rows=rows)
    drift_report = DriftReport(encoding, model.importances)
    batches = encode_file(encoding, arguments.data, parse_settings, get_worker_count(), drift_report)
    # The output is buffered so that nothing is written until every row has been checked.
    with tempfile.SpooledTemporaryFile(MAX_BUFFERED_OUTPUT_BYTES) as buffer:
        row_count = writer.write_csv(batches, buffer)
        _report_drift(drift_report, arguments)
        for message in filter(None, [interval_warning, _format_site_warning(encoding, drift_report, arguments)]):
            log_error(message)
        buffer.seek(0)
        with open_atomic(output_path) if output_path else nullcontext(sys.stdout.buffer) as file:
            shutil.copyfileobj(buffer, file)
    if output_path:
        log(f"Wrote {row_count:,} predictions to {output_path}")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the predict command with the arguments `argv` (default: `sys.argv[1:]`), and return the exit status."""
    return run_command(lambda: _run_predict(_build_parser().parse_args(argv)))


if __name__ == "__main__":
    sys.exit(main())
