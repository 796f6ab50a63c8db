"""Division of the validation error that privacy may cost between a smaller model and the noise on its leaf sums.

Boosting with noisy leaf sums is Langevin dynamics. At temperature t, every degree of freedom that the trees have fitted
gains t times its sampling variance. The sampling variances of all of them add up to at most the generalisation gap,
which is the validation loss less the training loss (Efron's covariance penalty). So, to first order:

    increase of the validation loss <= temperature * generalisation gap <= temperature * validation loss

The search does not know the gap yet, and uses the second bound. The final model uses the first, with the gap that the
search measured. Neither needs an additional fit.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from dgd_mpi.models.boosting.config import PrivacyConfig
from dgd_mpi.objectives.losses import Loss
from dgd_mpi.privacy.policy import PrivacyPolicy


class LossEstimate(NamedTuple):
    """A weighted mean loss, and its standard error over the subjects."""

    mean: float
    standard_error: float


@dataclass(frozen=True)
class PrivacyAllowance:
    """The increase of one component's validation loss that a smaller model and the noise may cause together.

    Attributes:
        loss_fraction: That increase, as a fraction of the lowest validation loss.
        config: How it is divided.
    """

    loss_fraction: float
    config: PrivacyConfig

    @classmethod
    def from_policy(cls, policy: PrivacyPolicy, loss: Loss, config: PrivacyConfig) -> Self:
        """Return the allowance for `loss`. It is 0 if `policy` is disabled."""
        exponent = 2 if loss.link == "identity" else 1  # the error is the RMSE, or else the loss itself
        return cls((1 + config.max_error_increase) ** exponent - 1 if policy.is_enabled else 0.0, config)

    @property
    def search_temperature(self) -> float:
        """The temperature at which the noise stays within its part of the allowance, whatever the gap."""
        return self.loss_fraction * (1 - self.config.model_size_share)

    def compute_max_loss(self, best_loss: LossEstimate) -> float:
        """Return the highest validation loss that a smaller model may have: within one standard error of the best."""
        max_increase = self.loss_fraction * self.config.model_size_share * best_loss.mean
        return best_loss.mean + min(best_loss.standard_error, max_increase)

    def compute_final_temperature(
        self, best_loss: float, validation_loss: LossEstimate, training_loss: LossEstimate, is_time_split: bool
    ) -> float:
        """Return the temperature that spends what the choice of a smaller model has left of the allowance.

        Args:
            best_loss: The lowest validation loss of any model size.
            validation_loss: That of the selected size.
            training_loss: The training loss of the selected size.
            is_time_split: If so, the two losses describe different periods, and their difference is not the gap.
        """
        if not 0 < best_loss < np.inf:
            return self.search_temperature
        remaining_fraction = self.loss_fraction - (validation_loss.mean / best_loss - 1)
        standard_error = np.hypot(validation_loss.standard_error, training_loss.standard_error)
        gap = validation_loss.mean - training_loss.mean + self.config.gap_standard_error_count * standard_error
        gap_fraction = 1.0 if is_time_split else np.clip(gap / best_loss, self.config.min_gap_fraction, 1)
        return float(remaining_fraction / gap_fraction)
