"""Loss functions and their link functions. Scores and targets both have shape `(row_count, target_count)`."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from dgd_mpi.utils.arrays import Array

MAX_HUBER_RESIDUAL_DELTAS = 100  # the reported Huber loss clips a residual to this many times delta
LOG_EPSILON = 1e-12  # replaces a mean of 0 under a logarithm
MAX_LOG_MEAN = 80.0  # its exponential still fits float32
MAX_MEAN_TARGET_RATIO = 1.5  # the factor by which a predicted mean may overshoot its target during training


class Loss(Protocol):
    """A convex loss of the scores, which are the model's outputs before the inverse link function."""

    @property
    def is_quadratic(self) -> bool:
        """Whether the risk is a quadratic form, so that a Gram matrix can replace the rows."""

    @property
    def link(self) -> str:
        """The name of the function from predictions to scores: "identity", "logit" or "log"."""

    def compute_curvature_bound(self, targets: Array) -> Array | float:
        """Return the second derivative that the step size must allow for: a scalar, or one per entry of `targets`."""

    def apply_inverse_link(self, scores: Array) -> Array:
        """Convert `scores` to predicted means or probabilities."""

    def apply_link(self, mean: Array) -> Array:
        """Return the scores whose prediction is `mean`, whose last axis has length `target_count`."""

    def compute_gradient(self, scores: Array, targets: Array) -> Array:
        """Compute the derivative of the loss against `targets` with respect to each entry of `scores`."""

    def compute_hessian_diagonal(self, scores: Array, targets: Array) -> Array:
        """Compute the non-negative second derivative with respect to each entry of `scores`, for a Newton step."""

    def compute_row_losses(self, scores: Array, targets: Array) -> Array:
        """Compute the loss of each row of `scores`, summed over `targets`, with shape `(row_count,)`."""

    def compute_total_loss(self, scores: Array, targets: Array, weights: Array | None = None) -> float:
        """Sum the row losses of `scores` against `targets`, with optional `weights` of shape `(row_count,)`."""
        row_losses = self.compute_row_losses(scores, targets)
        return float(row_losses.sum() if weights is None else weights @ row_losses)


class SquaredLoss(Loss):
    """The least-squares loss (score - target)^2 / 2."""

    is_quadratic = True
    link = "identity"

    def compute_curvature_bound(self, targets: Array) -> float:
        return 1.0

    def apply_inverse_link(self, scores: Array) -> Array:
        return scores

    def apply_link(self, mean: Array) -> Array:
        return mean

    def compute_gradient(self, scores: Array, targets: Array) -> Array:
        return scores - targets

    def compute_hessian_diagonal(self, scores: Array, targets: Array) -> Array:
        return np.ones(scores.shape)

    def compute_row_losses(self, scores: Array, targets: Array) -> Array:
        return np.square(scores - targets).sum(axis=1) / 2


@dataclass(frozen=True, eq=False)
class HuberLoss(SquaredLoss):
    """The Huber loss, which is quadratic for small residuals and linear for large ones.

    Attributes:
        delta: The absolute residual at which it becomes linear, with shape `(target_count,)`.
    """

    delta: Array
    is_quadratic = False

    def compute_gradient(self, scores: Array, targets: Array) -> Array:
        return np.clip(scores - targets, -self.delta, self.delta)

    def compute_hessian_diagonal(self, scores: Array, targets: Array) -> Array:
        # The curvature of the quadratic majoriser. The true curvature is 0 beyond delta, so it would not bound a step.
        return self.delta / np.maximum(np.abs(scores - targets), self.delta)

    def compute_row_losses(self, scores: Array, targets: Array) -> Array:
        # Early stopping compares ratios of losses, which one gross outlier would dominate unless it were clipped.
        residuals = np.minimum(np.abs(scores - targets), MAX_HUBER_RESIDUAL_DELTAS * self.delta)
        quadratic_parts = np.minimum(residuals, self.delta)
        return (quadratic_parts * (residuals - quadratic_parts / 2)).sum(axis=1)


class LogisticLoss(Loss):
    """The cross-entropy loss. The targets are one indicator column for two classes, and one-hot columns for more."""

    is_quadratic = False
    link = "logit"

    def compute_curvature_bound(self, targets: Array) -> float:
        return 0.25 if targets.shape[1] == 1 else 0.5

    @staticmethod
    def _compute_log_partition(scores: Array) -> Array:
        return np.logaddexp(0, scores) if scores.shape[1] == 1 else np.logaddexp.reduce(scores, axis=1, keepdims=True)

    def apply_inverse_link(self, scores: Array) -> Array:
        return np.exp(scores - self._compute_log_partition(scores))

    def apply_link(self, mean: Array) -> Array:
        log_complement = np.log(np.maximum(1 - mean, LOG_EPSILON)) if mean.shape[-1] == 1 else 0
        return np.log(np.maximum(mean, LOG_EPSILON)) - log_complement

    def compute_gradient(self, scores: Array, targets: Array) -> Array:
        return self.apply_inverse_link(scores) - targets

    def compute_hessian_diagonal(self, scores: Array, targets: Array) -> Array:
        probabilities = self.apply_inverse_link(scores)
        return probabilities * (1 - probabilities)

    def compute_row_losses(self, scores: Array, targets: Array) -> Array:
        return self._compute_log_partition(scores)[:, 0] - (scores * targets).sum(axis=1)


class _LogLinkLoss(Loss):
    """Half the deviance of non-negative targets, where the score is the logarithm of the predicted mean."""

    is_quadratic = False
    link = "log"

    def compute_curvature_bound(self, targets: Array) -> Array:
        # The curvature has no global bound, but a predicted mean starts at 1 and ends near the targets of nearby rows.
        return MAX_MEAN_TARGET_RATIO * np.maximum(targets, 1)

    def apply_inverse_link(self, scores: Array) -> Array:
        return np.exp(np.clip(scores, -MAX_LOG_MEAN, MAX_LOG_MEAN))

    def apply_link(self, mean: Array) -> Array:
        return np.log(np.maximum(mean, LOG_EPSILON))


class PoissonLoss(_LogLinkLoss):
    """The Poisson loss, for counts whose variance is proportional to their mean."""

    power = 1.0

    def compute_gradient(self, scores: Array, targets: Array) -> Array:
        return self.apply_inverse_link(scores) - targets

    def compute_hessian_diagonal(self, scores: Array, targets: Array) -> Array:
        return self.apply_inverse_link(scores)

    def compute_row_losses(self, scores: Array, targets: Array) -> Array:
        return (targets * (self.apply_link(targets) - scores) + self.apply_inverse_link(scores) - targets).sum(axis=1)


@dataclass(frozen=True)
class TweedieLoss(_LogLinkLoss):
    """The Tweedie loss, for non-negative amounts that are often 0.

    Attributes:
        power: The exponent p, strictly between 1 and 2. The variance is proportional to mean^p.
    """

    power: float

    def _compute_deviance_terms(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        """Return mean^(2 - p) and target * mean^(1 - p)."""
        mean_term = self.apply_inverse_link((2 - self.power) * scores)
        return mean_term, targets * self.apply_inverse_link((1 - self.power) * scores)

    def compute_gradient(self, scores: Array, targets: Array) -> Array:
        mean_term, target_term = self._compute_deviance_terms(scores, targets)
        return mean_term - target_term

    def compute_hessian_diagonal(self, scores: Array, targets: Array) -> Array:
        mean_term, target_term = self._compute_deviance_terms(scores, targets)
        return (2 - self.power) * mean_term + (self.power - 1) * target_term

    def compute_row_losses(self, scores: Array, targets: Array) -> Array:
        mean_term, target_term = self._compute_deviance_terms(scores, targets)
        two_minus_power, power_minus_one = 2 - self.power, self.power - 1
        saturated_term = targets**two_minus_power / (two_minus_power * power_minus_one)
        return (mean_term / two_minus_power + target_term / power_minus_one - saturated_term).sum(axis=1)


def to_reported_loss(loss: Loss, mean_loss: float, output_count: int) -> float:
    """Convert `mean_loss`, a mean of the row losses of `loss` over `output_count` outputs, to the value in reports.

    That is the mean deviance per output under a log link, and otherwise `mean_loss` itself.
    """
    return float(2 * mean_loss / output_count if loss.link == "log" else mean_loss)
