"""The hold-out split of a run, and what is measured on it besides the scores."""

from dataclasses import dataclass, field

from dgd_mpi.schema.scores import Scores
from dgd_mpi.schema.section import Section
from dgd_mpi.utils.serialization import stored_as

# By the value of `Scenario`.
SCENARIO_NAMES = "like_training", "new_groups", "later_period", "new_groups_later_period"


@dataclass(frozen=True, kw_only=True)
class HoldOut(Section):
    """How the validation rows were selected.

    Attributes:
        kind: "group", "time", "runs" (contiguous blocks) or "random".
        columns: The columns that define the groups or the time.
        fold_count: The number of folds that were evaluated.
        explanation: The split and its reason, as a clause.
        row_count: The number of validation rows over those folds.
    """

    kind: str
    columns: list[str]
    fold_count: int = field(metadata=stored_as("folds"))
    explanation: str
    row_count: int = field(metadata=stored_as("rows"))


@dataclass(frozen=True, kw_only=True)
class ScenarioReport(Section):
    """The validation of one kind of new rows.

    Attributes:
        name: One of `SCENARIO_NAMES`.
        description: Those rows, as a noun phrase that names the columns.
        flags: The flags that train for this scenario alone, if there are any.
        scores: The scores on validation rows of that kind. None if they are withheld.
    """

    name: str
    description: str
    flags: str | None
    scores: Scores | None


@dataclass(frozen=True, kw_only=True)
class ValidationBaselines(Section):
    """The validation RMSE of predicting the training rows' mean, and of ridge regression on the encoded columns."""

    mean_rmse: float = field(metadata=stored_as("mean"))
    ridge_rmse: float | None = field(metadata=stored_as("ridge"))


@dataclass(frozen=True, kw_only=True)
class IntervalCalibration(Section):
    """The calibration set of the conformal prediction intervals.

    Attributes:
        row_count: The number of calibration rows.
        subject_count: The number of subjects that they describe.
        max_calibrated_level: The highest interval level that needs no extrapolation.
    """

    row_count: int = field(metadata=stored_as("rows"))
    subject_count: int = field(metadata=stored_as("people"))
    max_calibrated_level: float = field(metadata=stored_as("highest_level"))
