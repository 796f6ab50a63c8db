"""The stored description of the site input, and the site discriminant that models of format 2 contain."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dgd_mpi.utils.arrays import Array
from dgd_mpi.utils.serialization import from_stored_dict, stored_as, to_stored_dict

MAX_SITES_PER_ROW = 8  # at which the discriminant scores one row without a site
CLIP_STD = 4.0  # standard deviations, beyond which a value gives no further evidence that sites differ
ASINH_SCALE_STD = 0.01  # standard deviations, below which the asinh transform is linear instead of logarithmic

# A pair: the index of an encoded column, and the encoded value of zero if the asinh transform applies, or else None.
ColumnSpec = Sequence[Any]


def extract_comparison_features(encoded_rows: Array, column_specs: Sequence[ColumnSpec]) -> Array:
    """Return the clipped columns by which sites are compared, with shape `(row_count, len(column_specs))`.

    Args:
        encoded_rows: Shape `(row_count, encoded_column_count)`.
        column_specs: The columns to select, and their transforms.
    """
    features = encoded_rows[:, [column_index for column_index, _ in column_specs]]
    for index, (_, encoded_zero) in enumerate(column_specs):
        if encoded_zero is not None:  # the result ranges from about -2 to 2
            features[:, index] = np.arcsinh((features[:, index] - encoded_zero) / ASINH_SCALE_STD) / 2 - 2
    return np.clip(features, -CLIP_STD, CLIP_STD)


@dataclass(frozen=True)
class SiteDiscriminant:
    """The probability of each site for a row. Only models of format 2 have one, and training no longer fits it."""

    # The inputs of the discriminant.
    column_specs: list[ColumnSpec] = field(metadata=stored_as("gauges"))
    # The discriminant's sites as indices into `Encoding.site_names`, by ascending mean of the first target.
    site_indices: list[int] = field(metadata=stored_as("places"))
    # The discriminant's parameters in that order, with shapes (site_count, feature_count) and (site_count,).
    coefficients: list[list[float]] = field(metadata=stored_as("slopes"))
    intercepts: list[float] = field(metadata=stored_as("offsets"))

    def _predict_probabilities(self, features: Array) -> Array:
        """Return shape `(row_count, site_count)` from the `features` of `extract_comparison_features`."""
        logits = features @ np.transpose(self.coefficients) + self.intercepts
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    def _impute_sites(self, encoded_rows: Array) -> tuple[Array, Array, Array]:
        """Select up to `MAX_SITES_PER_ROW` weighted sites for each row, by systematic sampling.

        The sites lie at evenly spaced quantiles of the row's site distribution, so those with low and those with high
        mean targets are both represented.

        Args:
            encoded_rows: Shape `(row_count, encoded_column_count)`.

        Returns:
            Row indices, indices into `Encoding.site_names`, and weights that sum to 1 for each row. Each has shape
            `(pair_count,)`.
        """
        probabilities = self._predict_probabilities(extract_comparison_features(encoded_rows, self.column_specs))
        cumulative_counts = np.rint(MAX_SITES_PER_ROW * np.cumsum(probabilities, axis=1))
        draw_counts = np.diff(cumulative_counts, axis=1, prepend=0)
        row_indices, class_indices = np.nonzero(draw_counts)
        weights = draw_counts[row_indices, class_indices] / MAX_SITES_PER_ROW
        return row_indices, np.array(self.site_indices)[class_indices], weights

    def average_scores(self, encoded_rows: Array, compute_scores: Callable[[Array, Array], Array]) -> Array:
        """Return the mean score of each of `encoded_rows` over its probable sites.

        Args:
            encoded_rows: Shape `(row_count, encoded_column_count)`.
            compute_scores: Maps encoded rows and the site index of each to shape `(row_count, score_count)`.
        """
        row_indices, site_indices, weights = self._impute_sites(encoded_rows)
        weighted_scores = compute_scores(encoded_rows[row_indices], site_indices) * weights[:, None]
        return np.column_stack([np.bincount(row_indices, scores, len(encoded_rows)) for scores in weighted_scores.T])


@dataclass(frozen=True)
class SiteFeature:
    """The site input, which is the last of `Encoding.inputs`."""

    name: str
    uses_file_names: bool  # the site names are those of files or agents, rather than the values of a column
    discriminant: SiteDiscriminant | None = None

    def to_json(self) -> dict[str, Any]:
        """Return the JSON object that the model file stores."""
        payload = {"name": self.name, "of_files": self.uses_file_names}
        return payload | to_stored_dict(self.discriminant) if self.discriminant else payload

    @classmethod
    def from_json(cls, payload: dict[str, Any]) -> "SiteFeature":
        """Construct the site input from a `payload` that `to_json` returned."""
        discriminant_payload = {key: value for key, value in payload.items() if key not in ("name", "of_files")}
        discriminant = from_stored_dict(SiteDiscriminant, discriminant_payload) if discriminant_payload else None
        return cls(payload["name"], payload["of_files"], discriminant)
