"""The per-agent entries of a report."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from dgd_mpi.schema.scores import Scores
from dgd_mpi.schema.section import FIELD_ORDER, INLINE, Section
from dgd_mpi.utils.serialization import stored_as


class ComparedErrors(NamedTuple):
    """The errors of the `shared` model and of a site's `local_only` model, by one metric and on the same rows."""

    shared: float
    local_only: float


@dataclass(frozen=True, kw_only=True)
class SiteMetrics(Section):
    """The errors at one agent. Each is None if it does not apply to the run, or is withheld for privacy.

    Attributes:
        training_rmse: The RMSE of the agent's iterate on its training rows. None for a blend.
        excess_risk: The excess risk of the agent's iterate. Synthetic problem only.
        kernel_rmse: For a blend, the RMSE of its kernel component on the site's validation rows.
        validation_rmse: The RMSE of the shared model on those rows.
        local_only_rmse: The RMSE on those rows of a kernel model that was trained on this site only.
        local_only_loss: Its log loss or deviance, if the run has such a loss.
        validation_scores: All scores of the shared model on those rows.
        test_rmse: The RMSE of the shared model on the site's test rows. None if only the root has test rows.
        test_scores: All scores of the shared model on those rows.
        agent_model_test_rmse: The RMSE of the agent's iterate on all test rows.
        measured_fields: The names of the fields that the run measured, in the order of measurement, which depends on
            the model type. They are stored first, in this order, and as null if None.
    """

    training_rmse: float | None = None
    excess_risk: float | None = None
    kernel_rmse: float | None = None
    validation_rmse: float | None = None
    local_only_rmse: float | None = field(default=None, metadata=stored_as("alone_rmse"))
    local_only_loss: float | None = field(default=None, metadata=stored_as("alone_loss"))
    validation_scores: Scores | None = field(default=None, metadata=stored_as("held_out_scores"))
    test_rmse: float | None = None
    test_scores: Scores | None = None
    agent_model_test_rmse: float | None = field(default=None, metadata=stored_as("own_model_test_rmse"))
    measured_fields: tuple[str, ...] = field(default=(), metadata=FIELD_ORDER)

    def add_measurements(self, **values: Any) -> Self:
        """Return a copy with these field values, like `dataclasses.replace`, and add them to `measured_fields`."""
        return replace(self, **values, measured_fields=tuple(dict.fromkeys([*self.measured_fields, *values])))

    def add_validation_scores(self, scores: Scores | None) -> Self:
        """Return a copy with the validation `scores` and their RMSE."""
        return self.add_measurements(validation_rmse=scores.rmse if scores else None, validation_scores=scores)

    def add_kernel_scores(self, scores: Scores | None) -> Self:
        """Return a copy with the RMSE in the kernel component's validation `scores`."""
        return self.add_measurements(kernel_rmse=scores.rmse if scores else None)

    def add_local_only_scores(self, scores: Scores | None) -> Self:
        """Return a copy with the RMSE and the loss in the local-only model's validation `scores`."""
        metrics = self.add_measurements(local_only_rmse=scores.rmse if scores else None)
        return replace(metrics, local_only_loss=scores.loss if scores else None)

    def add_test_scores(self, scores: Scores | None) -> Self:
        """Return a copy with the test `scores` and their RMSE."""
        return self.add_measurements(test_rmse=scores.rmse if scores else None, test_scores=scores)

    @property
    def compared_errors(self) -> ComparedErrors | None:
        """The validation losses of both models, or else their RMSE. None unless both are known."""
        if self.local_only_loss is None:
            shared_error, local_only_error = self.validation_rmse, self.local_only_rmse
        else:
            shared_error = self.validation_scores.loss if self.validation_scores else None
            local_only_error = self.local_only_loss
        if shared_error is None or local_only_error is None:
            return None
        return ComparedErrors(shared_error, local_only_error)

    @property
    def collaboration_gain(self) -> float | None:
        """The fraction of the local-only model's error that the shared model removes."""
        errors = self.compared_errors
        return 1 - errors.shared / errors.local_only if errors and errors.local_only else None


@dataclass(frozen=True, kw_only=True)
class SiteReport(Section):
    """One agent.

    Attributes:
        name: The name of its site or sites, or "agent N".
        hostname: The machine that ran it.
        row_count: The number of its rows.
        metrics: Its errors. All are None in the report of a rank other than the root.
    """

    name: str
    hostname: str = field(metadata=stored_as("host"))
    row_count: int = field(metadata=stored_as("rows"))
    metrics: SiteMetrics = field(metadata=INLINE)
