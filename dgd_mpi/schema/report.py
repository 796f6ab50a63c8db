"""The root objects of report.json. docs/files.md describes the stored keys."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from dgd_mpi.schema.importance import ColumnImportance, EffectCurve
from dgd_mpi.schema.migration import migrate_report
from dgd_mpi.schema.privacy import PrivacySummary
from dgd_mpi.schema.problem import GraphSummary, SyntheticProblem
from dgd_mpi.schema.scores import Scores
from dgd_mpi.schema.section import INLINE, Section, written_with
from dgd_mpi.schema.sites import SiteReport
from dgd_mpi.schema.speedup import Speedup
from dgd_mpi.schema.timing import Timing
from dgd_mpi.schema.training import BlendComponent, TrainingSummary
from dgd_mpi.schema.validation import HoldOut, IntervalCalibration, ScenarioReport, ValidationBaselines
from dgd_mpi.utils.serialization import stored_as


@dataclass(frozen=True, kw_only=True)
class Report(Section):
    """The report of a finished run. A score is None if it does not apply, or is withheld for privacy.

    Attributes:
        format_version: The format in which the report was written.
        package_version: The version of dgd_mpi that wrote it.
        agent_count: The number of agents.
        is_simulated: Whether the agents ran in one process, without MPI.
        is_oversubscribed: Whether some host had more ranks than cores.
        synthetic_problem: The parameters of the synthetic problem, or None for user data.
        target_names: The target columns.
        classes: The class labels of a classifier.
        row_counts: The number of rows of each agent.
        validation_row_counts: The number of each agent's validation rows in the first fold.
        hold_out: The validation split. None if no rows were held out, and in format 1.
        skipped_row_count: The number of rows that were skipped because their target is missing.
        graph: The communication graph.
        validation_rmse: The RMSE on the validation rows.
        validation_r2: The coefficient of determination on those rows.
        baselines: The RMSE of two simple models on those rows.
        validation_scores: All scores on those rows. None in format 1.
        intervals: The calibration set of the prediction intervals, if the model has them.
        test_rmse: The RMSE on the test rows.
        worst_agent_test_rmse: The largest test RMSE of an agent's iterate. For a blend, equal to `test_rmse`.
        test_scores: All scores on the test rows. None in format 1.
        training: The method, the features and the components of the model. None, with its keys absent, for a model
            type that has no kernel model.
        importances: The permutation importance of each column, in descending order.
        effect_curves: The effects of the most important columns.
        notes: The notes of the summary.
        validation_rmse_by_target: The validation RMSE by target name, if there are several targets.
        scenarios: The scores of each scenario that was validated. The other validation fields describe the hardest.
            None if no rows were held out, and before format 3.
        known_category_rmse: If categories may identify subjects, the validation RMSE for categories that were seen in
            training. The other validation scores are then for unseen categories.
        test_row_count: A copy of the field of `test_scores`, as are the next four.
        test_r2: The coefficient of determination on the test rows.
        test_accuracy: The accuracy of a classifier on the test rows.
        test_auc: Its area under the ROC curve.
        test_log_loss: Its log loss.
        privacy: What the run released, and to whom. None before format 3.
        sites: One entry for each agent.
        timing: The times and the traffic of the job.
        speedup: The speed-up over one process.
        settings: The value of every flag by keyword, including the flags of user-defined methods.
    """

    format_version: int = field(metadata=stored_as("format"))
    package_version: str = field(metadata=stored_as("version"))
    agent_count: int = field(metadata=stored_as("agents"))
    is_simulated: bool = field(metadata=stored_as("simulated"))
    is_oversubscribed: bool = field(metadata=stored_as("oversubscribed"))
    synthetic_problem: SyntheticProblem | None = field(metadata=stored_as("synthetic"))
    target_names: list[str] = field(metadata=stored_as("targets"))
    classes: list[str] | None
    row_counts: list[int] = field(metadata=stored_as("samples"))
    validation_row_counts: list[int] = field(metadata=stored_as("held_out"))
    hold_out: HoldOut | None
    skipped_row_count: int = field(metadata=stored_as("skipped_rows"))
    graph: GraphSummary
    validation_rmse: float | None
    validation_r2: float | None
    baselines: ValidationBaselines | None
    validation_scores: Scores | None = field(metadata=stored_as("held_out_scores"))
    intervals: IntervalCalibration | None
    test_rmse: float | None
    worst_agent_test_rmse: float | None
    test_scores: Scores | None
    training: TrainingSummary | None = field(metadata=INLINE)
    importances: list[ColumnImportance] = field(metadata=stored_as("columns"))
    effect_curves: list[EffectCurve] = field(metadata=stored_as("effects"))
    notes: list[str]
    validation_rmse_by_target: dict[str, float] | None = None
    scenarios: list[ScenarioReport] | None = None
    known_category_rmse: float | None = field(default=None, metadata=stored_as("known_label_rmse"))
    test_row_count: int | None = field(default=None, metadata=stored_as("test_rows"))
    test_r2: float | None = field(default=None, metadata=written_with("test_rmse"))
    test_accuracy: float | None = None
    test_auc: float | None = field(default=None, metadata=written_with("test_log_loss"))
    test_log_loss: float | None = None
    privacy: PrivacySummary | None = None
    sites: list[SiteReport]
    timing: Timing
    speedup: Speedup
    settings: dict[str, Any]

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Construct the report from the `stored` contents of report.json, in any supported format.

        Raises:
            SchemaError: The format is not supported, a required key is missing, or a value has the wrong type.
        """
        return super().from_dict(migrate_report(stored))

    @property
    def is_validation_withheld(self) -> bool:
        """Whether rows were held out, but their scores are withheld for privacy."""
        return self.hold_out is not None and self.validation_rmse is None

    @property
    def blend_components(self) -> list[BlendComponent]:
        """The components of the blend. Empty unless boosted trees were tried."""
        return (self.training.components or []) if self.training else []

    @property
    def model_option(self) -> str:
        """The value of `--model`."""
        return self.settings.get("model", "kernel")  # format 1 has no other model type

    @property
    def data_path(self) -> str | None:
        """The value of `--data`. None if the rows were synthetic or passed in memory."""
        return self.settings.get("data")

    @property
    def output_directory(self) -> str | None:
        """The directory to which the job wrote the run, if any."""
        return self.settings.get("out")

    @property
    def staleness(self) -> int:
        """The value of `--staleness`. 0 for synchronous gossip."""
        return self.settings.get("staleness") or 0


@dataclass(frozen=True, kw_only=True)
class DivergedStage(Section):
    """The training stage that diverged. Fields that are not listed are as in `TrainingSummary`.

    Attributes:
        name: The name of the stage.
        iteration_count: Its iterations until the divergence was detected.
    """

    method: str
    momentum: float
    name: str = field(metadata=stored_as("stage"))
    step_size: float | None
    iteration_count: int = field(metadata=stored_as("iterations"))


@dataclass(frozen=True, kw_only=True)
class DivergenceReport(Section):
    """The report of a run that diverged. Fields that are not listed are as in `Report`.

    Attributes:
        message: The message of the `DivergenceError`.
        stage: None if the error was raised outside the training loop.
    """

    format_version: int = field(metadata=stored_as("format"))
    package_version: str = field(metadata=stored_as("version"))
    message: str = field(metadata=stored_as("diverged"))
    agent_count: int = field(metadata=stored_as("agents"))
    stage: DivergedStage | None = field(metadata=INLINE)
    settings: dict[str, Any]
