"""Training runs ("trials") of the settings that `study methods` compares, with the error at each evaluation step."""

import shlex
from argparse import Namespace
from collections.abc import Callable

from dgd_mpi.api import run
from dgd_mpi.cli.flags import build_settings, build_train_parser
from dgd_mpi.config.settings import Settings
from dgd_mpi.errors import DivergenceError, InputError
from dgd_mpi.evaluation.metrics import compute_rmse_per_model
from dgd_mpi.loading.prediction_input import load_labelled_file
from dgd_mpi.models.model import Model
from dgd_mpi.pipeline.settings_validation import validate_settings
from dgd_mpi.schema.report import DivergedStage, Report
from dgd_mpi.studies.results import ResultRow
from dgd_mpi.training.monitor import EvaluationRecord
from dgd_mpi.utils.arrays import Array

# A trial may not override these, so that all trials are evaluated on the same data.
SHARED_OPTIONS = "data", "test", "target", "missing", "decimal", "seed", "out"
# These need an output directory, which a trial does not have.
SAVED_RUN_OPTIONS = "resume", "save_iterates", "trace", "wall_time"

ModelFactory = Callable[[Array], Model]


def parse_trial_settings(flag_string: str, base_settings: Settings) -> Settings:
    """Parse and validate one value of `--compare`.

    Args:
        flag_string: `train` flags, optionally preceded by a method name.
        base_settings: The settings that the flags override.

    Raises:
        InputError: The flags are invalid, change one of `SHARED_OPTIONS`, or set one of `SAVED_RUN_OPTIONS`.
    """
    try:
        arguments = shlex.split(flag_string)
    except ValueError as error:
        raise InputError(f"--compare {flag_string!r}: {error}") from error
    if arguments and not arguments[0].startswith("-"):
        arguments.insert(0, "--method")
    base_keywords = base_settings.to_keywords()
    defaults = {name: list(value) if isinstance(value, tuple) else value for name, value in base_keywords.items()}
    try:
        settings = build_settings(build_train_parser().parse_args(arguments, Namespace(**defaults)))
        for name in SHARED_OPTIONS:
            if settings.to_keywords()[name] != base_settings.to_keywords()[name]:
                raise InputError(f"--{name} must be the same for all compared settings, so give it outside the quotes")
        if unsupported_flag := settings.find_set_flag(*SAVED_RUN_OPTIONS):
            raise InputError(f"a study writes no run directories, so {unsupported_flag} does not apply")
        validate_settings(settings, is_synthetic=settings.table.data is None)
    except InputError as error:
        raise InputError(f"--compare {flag_string!r}: {error}") from error
    return settings


class _TrialRecorder:
    """A training observer that records one row for each evaluation step.

    Test errors are expensive, so they are deferred, and computed only for the last stage of the run.
    """

    def __init__(self, test_path: str | None) -> None:
        self._rows: list[ResultRow] = []
        self._test_path = test_path
        self._pending_evaluations: list[tuple[ResultRow, Array, ModelFactory]] = []

    def __call__(self, record: EvaluationRecord, iterates: Array, build_model: ModelFactory) -> None:
        row = {name: record[name] for name in ("stage", "iteration", "seconds", "messages", "bytes")}
        if self._rows and self._rows[-1]["stage"] != row["stage"]:
            self._pending_evaluations.clear()
        self._rows.append(row)
        if self._test_path is None:
            row |= {"error": record["excess_risk"], "best_agent_error": record["least_excess_risk"]}
        else:
            self._pending_evaluations.append((row, iterates.copy(), build_model))

    def evaluate_pending_rows(self) -> list[ResultRow]:
        """Compute the deferred test errors, and return all rows."""
        test_set = None
        for row, iterates, build_model in self._pending_evaluations:
            models = [build_model(iterate) for iterate in iterates]
            test_set = test_set or load_labelled_file(models[0].encoding, str(self._test_path))
            errors = compute_rmse_per_model(models, *test_set)
            row |= {"error": float(errors.max()), "best_agent_error": float(errors.min())}
        return self._rows


def run_trial(settings: Settings) -> tuple[list[ResultRow], DivergenceError | None]:
    """Train the kernel model with `settings`.

    Returns:
        One row for each evaluation step of every stage, and the exception if the run diverged. The "error" column is
        the worst agent's excess risk for the synthetic problem. Otherwise it is the worst agent's test RMSE, and is
        present only in the last stage.
    """
    recorder = _TrialRecorder(settings.table.test)
    divergence_error = None
    keywords = settings.to_keywords() | {"quiet": True, "out": None, "model": "kernel"}
    if settings.table.data and not settings.table.plain and settings.hold_out.kind == "auto":
        keywords["hold_out"] = "random"  # a trial follows one run of the method, so it trains for one scenario
    try:
        report = Report.from_dict(run(observer=recorder, **keywords).report)
    except DivergenceError as error:
        method_name = DivergedStage.from_dict(error.report).method
        job_columns = {}
        divergence_error = error
    else:
        assert report.training is not None
        method_name = report.training.method
        job_columns = {"job_bytes": report.timing.byte_count, "job_round_trips": report.timing.round_trip_count}
    run_columns = {"method": method_name, "diverged": divergence_error is not None}
    return [run_columns | row | job_columns for row in recorder.evaluate_pending_rows()], divergence_error
