"""Scores of a model on labelled rows. Errors are in the target's units, and are weighted means over rows."""

from dataclasses import dataclass, field

from dgd_mpi.schema.section import INLINE, Section, written_with
from dgd_mpi.utils.serialization import stored_as


@dataclass(frozen=True, kw_only=True)
class BaselineScores(Section):
    """Scores of the constant prediction: the training rows' mean, or their class priors. Fields are as in `Scores`."""

    rmse: float
    mae: float
    accuracy: float | None = None
    log_loss: float | None = None
    deviance: float | None = None
    auc: float | None = None


@dataclass(frozen=True, kw_only=True)
class PredictionCurve(Section):
    """Means over quantile bins of the predicted score, for one output. Each list has one entry for each bin.

    Attributes:
        output_name: The target or the class.
        rmse: The RMSE within the bin.
        row_counts: The number of rows in the bin.
        positions: The mean of the binned quantity.
        predicted: The mean prediction.
        actual: The mean target.
    """

    output_name: str = field(metadata=stored_as("name"))
    rmse: list[float]
    row_counts: list[int] = field(metadata=stored_as("rows"))
    positions: list[float] = field(metadata=stored_as("at"))
    predicted: list[float]
    actual: list[float]


@dataclass(frozen=True, kw_only=True)
class TimeCurve(PredictionCurve):
    """Means over quantile bins of time, for the first output.

    Attributes:
        time_columns: The columns that give a row's time.
        time_labels: `positions`, formatted as dates or times.
    """

    time_columns: list[str] = field(metadata=stored_as("columns"))
    time_labels: list[str] = field(metadata=stored_as("labels"))


@dataclass(frozen=True, kw_only=True)
class Scores(Section):
    """Scores on one set of rows. With several targets, each score is the mean over the targets.

    Attributes:
        row_count: The number of rows scored.
        rmse: The root mean squared error. For a classifier, that of the probabilities.
        mae: The mean absolute error.
        accuracy: The fraction of correct classes. Classifiers only.
        log_loss: The mean cross-entropy. Classifiers only.
        deviance: The mean deviance. Only for a regression loss with a log link.
        r2: The coefficient of determination, or None if a target is constant.
        baseline: The same scores for the constant prediction.
        rmse_by_target: The RMSE by target name, if there are several targets.
        auc: The area under the ROC curve. Classifiers only, and None if all rows have one class.
        interval_level: The nominal coverage of the prediction intervals, if they were evaluated.
        interval_coverage: The fraction of targets inside their intervals.
        interval_width: The mean width of the intervals.
        classes: The class labels. Overall scores of classifiers only.
        confusion_matrix: Summed weights by actual class (rows) and predicted class (columns). A cell is None if it is
            withheld for privacy, and the matrix is None if there are too many classes.
        prediction_curves: Predicted against actual for the first few outputs. Overall scores of a run only.
        time_curve: The same over time, if the rows have times.
    """

    row_count: int = field(metadata=stored_as("rows"))
    rmse: float
    mae: float
    accuracy: float | None = None
    log_loss: float | None = None
    deviance: float | None = None
    r2: float | None
    baseline: BaselineScores
    rmse_by_target: dict[str, float] | None = None
    auc: float | None = field(default=None, metadata=written_with("log_loss"))
    interval_level: float | None = field(default=None, metadata=stored_as("level"))
    interval_coverage: float | None = field(default=None, metadata=stored_as("coverage"))
    interval_width: float | None = field(default=None, metadata=stored_as("width"))
    classes: list[str] | None = None
    confusion_matrix: list[list[float | None]] | None = field(
        default=None, metadata=stored_as("confusion") | written_with("classes")
    )
    prediction_curves: list[PredictionCurve] | None = field(default=None, metadata=stored_as("against_actual"))
    time_curve: TimeCurve | None = field(
        default=None, metadata=stored_as("over_time") | written_with("prediction_curves")
    )

    @property
    def mean_loss(self) -> float:
        """The loss by which the model is evaluated: the log loss, the deviance, or else the squared RMSE."""
        return next(loss for loss in (self.log_loss, self.deviance, self.rmse**2) if loss is not None)

    @property
    def is_classification(self) -> bool:
        return self.log_loss is not None

    @property
    def loss(self) -> float | None:
        """The log loss or the deviance. None under the identity link, where the RMSE is reported."""
        return self.log_loss if self.is_classification else self.deviance


@dataclass(frozen=True, kw_only=True)
class EvaluationReport(Section):
    """The result of the `evaluate` command and of `dgd_mpi.score`.

    Attributes:
        overall: The scores over all sites.
        site_scores: The scores by site name. None if they are withheld for privacy, or the site's rows have no weight.
    """

    overall: Scores = field(metadata=INLINE)
    site_scores: dict[str, Scores | None] = field(metadata=stored_as("sites"))
