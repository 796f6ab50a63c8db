"""Stored prediction intervals: a row's predicted residual scale, times a multiplier that depends on the level."""

from dataclasses import astuple, dataclass, field
from typing import Self

import numpy as np

from dgd_mpi.utils.arrays import Array
from dgd_mpi.utils.serialization import from_stored_dict, stored_as, to_stored_dict

# Both constants define what the arrays of a stored model mean.
SCORE_COLUMN_INDEX = -1  # the column index that stands for the row's own score
CONFIDENCE_Z_SCORE = 2.0  # standard errors in the lower confidence bound of a quantile


@dataclass(frozen=True, eq=False)
class HingeBasis:
    """Functions of a row, each of which rises linearly from 0 to 1 over an interval of one column.

    Attributes:
        column_indices: Each function's encoded column, or `SCORE_COLUMN_INDEX`. Shape (function_count,).
        starts: The value of that column up to which the function is 0.
        ends: The value from which it is 1.
    """

    column_indices: Array = field(metadata=stored_as("columns"))
    starts: Array
    ends: Array

    def __len__(self) -> int:
        return len(self.column_indices)

    def __getitem__(self, indices: Array) -> "HingeBasis":
        return HingeBasis(self.column_indices[indices], self.starts[indices], self.ends[indices])

    def __add__(self, other: "HingeBasis") -> "HingeBasis":
        return HingeBasis(
            np.append(self.column_indices, other.column_indices),
            np.append(self.starts, other.starts),
            np.append(self.ends, other.ends),
        )

    def __call__(self, inputs: Array, scores: Array) -> Array:
        """Evaluate the functions, giving shape (row_count, function_count).

        Args:
            inputs: Encoded rows, shape (row_count, column_count).
            scores: The model's scores for one target, shape (row_count,).
        """
        values = inputs[:, self.column_indices]
        values[:, self.column_indices == SCORE_COLUMN_INDEX] = scores[:, None]
        values -= self.starts
        values /= self.ends - self.starts
        return np.clip(values, 0, 1, out=values)


@dataclass(frozen=True, eq=False)
class ResidualScaleModel:
    """A log-linear model of the size of a row's residual. Its basis is bounded, so it cannot extrapolate far.

    Attributes:
        basis: The functions of a row.
        coefficients: The intercept, followed by one coefficient for each function.
    """

    basis: HingeBasis
    coefficients: Array

    def __call__(self, inputs: Array, scores: Array) -> Array:
        """Return each row's residual scale, with shape (row_count,). The arguments are those of `HingeBasis`."""
        return np.exp(self.coefficients[0] + self.basis(inputs, scores) @ self.coefficients[1:])


@dataclass(frozen=True, eq=False)
class TailDistribution:
    """A piecewise exponential distribution of non-negative values.

    Its cumulative hazard, -log P(X > x), is linear between the knots and beyond the last.

    Attributes:
        knots: Increasing values, starting at 0. Shape (knot_count,).
        cumulative_hazards: The cumulative hazard at each knot.
        mean_excess: The mean amount by which the values beyond the last knot exceed it.
        subject_count: The number of subjects from which it was estimated.
    """

    knots: Array = field(metadata=stored_as("sizes"))
    cumulative_hazards: Array = field(metadata=stored_as("rarities"))
    mean_excess: float = field(metadata=stored_as("tail"))
    subject_count: float = field(metadata=stored_as("people"))

    def compute_quantile(self, level: float) -> float:
        """Return the value that is not exceeded with probability `level`."""
        return self.invert_cumulative_hazard(-np.log1p(-level))

    def invert_cumulative_hazard(self, cumulative_hazard: float) -> float:
        """Return the value at which the distribution reaches `cumulative_hazard`."""
        excess = self.mean_excess * max(cumulative_hazard - self.cumulative_hazards[-1], 0)
        return float(np.interp(cumulative_hazard, self.cumulative_hazards, self.knots) + excess)

    def compute_cumulative_hazard(self, values: Array) -> Array:
        """Return the cumulative hazard at each of `values`."""
        tail_hazards = np.maximum(values - self.knots[-1], 0) / self.mean_excess
        return np.interp(values, self.knots, self.cumulative_hazards) + tail_hazards

    def compute_quantile_lower_bound(self, cumulative_hazard: float) -> float:
        """Return a lower confidence bound of the value at `cumulative_hazard`, given the number of subjects."""
        survival = np.exp(-cumulative_hazard)
        standard_error = np.sqrt(survival * (1 - survival) / self.subject_count)
        return self.invert_cumulative_hazard(-np.log(min(survival + CONFIDENCE_Z_SCORE * standard_error, 1)))


@dataclass(frozen=True, eq=False)
class SiteSpread:
    """How far a new site's predictions would lie from the shared model's, as a normal random effect.

    Attributes:
        std: The estimated standard deviation, in the target's units.
        degrees_of_freedom: Of that estimate: the number of training sites less 1.
    """

    std: float
    degrees_of_freedom: float

    def compute_half_width(self, level: float) -> float:
        """Return the distance that is not exceeded with probability `level`, by Student's t distribution."""
        from scipy.special import stdtrit

        return float(self.std * stdtrit(self.degrees_of_freedom, (1 + level) / 2))


@dataclass(frozen=True, eq=False)
class IntervalModel:
    """The conformal prediction intervals of one target. A scaled residual is its magnitude over the row's scale.

    Attributes:
        scale_model: Predicts a row's residual scale.
        calibration_distribution: Of the cumulative hazards that the calibration rows' scaled residuals have under
            `validation_distribution`.
        validation_distribution: Of the validation rows' scaled residuals.
        score_edges: Increasing values that divide the scores into ranges. Shape (range_count - 1,).
        range_distributions: Of the validation rows' scaled residuals in each range.
        site_spread: Widens the intervals of rows without a known site. None if the site is no input, and in format 2.
    """

    scale_model: ResidualScaleModel
    calibration_distribution: TailDistribution
    validation_distribution: TailDistribution
    score_edges: Array
    range_distributions: list[TailDistribution]
    site_spread: SiteSpread | None = None

    @property
    def max_calibrated_level(self) -> float:
        """The level above which intervals are extrapolated, because too few subjects have larger residuals."""
        return float(1 - np.exp(-self.calibration_distribution.cumulative_hazards[-1]))

    def compute_half_widths(self, inputs: Array, scores: Array, level: float) -> Array:
        """Return the half-width of each row's interval, with shape (row_count,).

        All rows share one multiplier of their scale, except in score ranges where it significantly undercovers.

        Args:
            inputs: Encoded rows, shape (row_count, column_count).
            scores: The model's scores for this target, shape (row_count,).
            level: The probability that an interval covers its target.
        """
        hazard = self.calibration_distribution.compute_quantile(level)
        range_multipliers = np.maximum(
            self.validation_distribution.invert_cumulative_hazard(hazard),
            [distribution.compute_quantile_lower_bound(hazard) for distribution in self.range_distributions],
        )
        return range_multipliers[np.searchsorted(self.score_edges, scores)] * self.scale_model(inputs, scores)

    def to_arrays(self) -> dict[str, Array]:
        """Return the arrays by stored key. Each field of the distributions is concatenated over all of them."""
        distributions = [self.calibration_distribution, self.validation_distribution, *self.range_distributions]
        stored_distributions = list(map(to_stored_dict, distributions))
        return (
            to_stored_dict(self.scale_model.basis)
            | {"slopes": self.scale_model.coefficients, "cuts": self.score_edges}
            | {key: np.hstack([stored[key] for stored in stored_distributions]) for key in stored_distributions[0]}
            | ({"site_spread": np.array(astuple(self.site_spread))} if self.site_spread else {})
        )

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> Self:
        """Restore an interval model from `arrays`, the result of `to_arrays`."""
        basis = from_stored_dict(HingeBasis, {key: arrays[key] for key in ("columns", "starts", "ends")})
        split_indices = np.flatnonzero(arrays["sizes"] == 0)[1:]  # the first knot of every distribution is 0
        knots, hazards = (np.split(arrays[key], split_indices) for key in ("sizes", "rarities"))
        calibration, validation, *by_range = map(TailDistribution, knots, hazards, arrays["tail"], arrays["people"])
        scale_model = ResidualScaleModel(basis, arrays["slopes"])
        site_spread = SiteSpread(*arrays["site_spread"]) if "site_spread" in arrays else None
        return cls(scale_model, calibration, validation, arrays["cuts"], by_range, site_spread)
