"""The privacy policy: which statistics may leave an agent or be stored."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

# A subject with rows at k agents counts 1/k at each, so subject counts carry rounding error.
COUNT_TOLERANCE = 1e-6
CONCENTRATION_TOLERANCE = 1e-6


@dataclass(frozen=True)
class PrivacyPolicy:
    """Minimum cell sizes for released statistics. Every agent of a network must use an equal policy.

    A network's policy is `network.aggregator.policy`. No method communicates. Methods that take counts accept a number
    or an array, and apply elementwise.

    Attributes:
        min_subject_count: The minimum number of subjects that a shared or stored statistic may describe.
        min_component_subject_count: The minimum for a component of the landmark mixture, which releases a covariance.
        is_enabled: False under --privacy none. Messages are then neither masked nor encrypted, no noise is added, and
            rows and labels may be sent and stored.
    """

    min_subject_count: int = 10
    min_component_subject_count: int = 100
    is_enabled: bool = True

    @classmethod
    def from_level(cls, level: str) -> "PrivacyPolicy":
        """Return the policy of `level`, the value of --privacy."""
        if level == "none":
            return cls(min_subject_count=1, min_component_subject_count=1, is_enabled=False)
        return cls()

    def __post_init__(self) -> None:
        if self.min_subject_count < 1:
            raise ValueError(f"min_subject_count must be at least 1, got {self.min_subject_count}")
        if self.min_component_subject_count < 1:
            raise ValueError(f"min_component_subject_count must be at least 1, got {self.min_component_subject_count}")

    @property
    def min_effective_subject_count(self) -> float:
        """The minimum effective sample size of a weighted sum: half the minimum count, to admit uneven weights."""
        return self.min_subject_count / 2

    def meets_min_count(self, subject_counts: Any, *, multiple: int = 1, tolerance: float = COUNT_TOLERANCE) -> Any:
        """Return whether `subject_counts` reach `multiple` times the minimum count, less `tolerance`."""
        return subject_counts >= multiple * self.min_subject_count - tolerance

    def meets_min_bin_count(self, subject_counts: Any, target_count: float) -> Any:
        """Return whether histogram bins with `subject_counts` reach both `target_count` and the minimum count."""
        required_count = max(target_count, self.min_subject_count)
        return self.meets_min_count(subject_counts * self.min_subject_count / required_count)

    def meets_min_component_count(self, subject_counts: Any) -> Any:
        """Return whether the moments of mixture components with `subject_counts` may be released."""
        return subject_counts >= max(self.min_component_subject_count, self.min_subject_count)

    def permits_gossip(self, subject_count: float, feature_count: int) -> bool:
        """Return whether a site with `subject_count` subjects may send its own iterate of `feature_count` features.

        The first iterate is a multiple of the site's summed features times targets: one equation for each feature.
        """
        return bool(self.meets_min_count(subject_count, multiple=feature_count))

    def meets_min_effective_count(self, concentration: Any) -> Any:
        """Return whether a weighted sum may be released.

        `concentration` is the sum of the subjects' squared weight fractions: 1 over Kish's effective sample size.
        """
        return concentration * self.min_effective_subject_count <= 1 + CONCENTRATION_TOLERANCE

    def clip_counts(self, subject_counts: Any, *, multiple: int = 1) -> Any:
        """Return local `subject_counts` capped at `multiple` times the minimum count.

        A sum of capped counts reaches the cap exactly when the sum of the full counts does, and reveals less.
        """
        return np.minimum(subject_counts, multiple * self.min_subject_count)

    def find_exposed_sites(self, subject_counts: Sequence[float]) -> list[bool]:
        """Return, for each site, whether it must be excluded from sums over sites with these `subject_counts`.

        Non-empty sites below the minimum count are exposed if the largest site could subtract its own contribution
        from a sum and obtain a statistic of too few subjects.
        """
        is_hidden = self.meets_min_count(sum(subject_counts) - max(subject_counts))
        return [not is_hidden and count > 0 and not self.meets_min_count(count) for count in subject_counts]

    def quantize_squared_sums(self, squared_sums: Any) -> Any:
        """Return the squares of a site's local sums, rounded to the nearest power of two.

        Given the exact global sums of both the local sums and their squares, any one of three sites could solve for the
        values of the other two.
        """
        fraction, exponent = np.frexp(squared_sums)
        return np.ldexp(np.sign(fraction), exponent - (np.abs(fraction) < 0.5**0.5))

    def format_min_count(self, unit: str = "subjects") -> str:
        """Return the minimum count and its `unit` for use in messages, such as "10 subjects"."""
        return f"{self.min_subject_count} {unit}"


def get_stored_run_policy() -> PrivacyPolicy:
    """Return the policy behind whatever a stored model or report withholds. Under --privacy none, nothing is."""
    return PrivacyPolicy()
