"""The distributions of numeric columns, from noisy histograms whose cells are refined adaptively."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from dgd_mpi.models.private.config import PrivateConfig
from dgd_mpi.preprocessing.declared_columns import DeclaredColumn
from dgd_mpi.privacy.budget import BudgetAccount, Contributions
from dgd_mpi.utils.arrays import Array

EMPTY_CELL_NOISE_MULTIPLE = 0.1  # the count, in standard deviations of noise, that a cell may hide


@dataclass(frozen=True, eq=False)
class NoisyHistogram:
    """A piecewise uniform distribution.

    Attributes:
        is_integer: Whether the values are integers, so that each bound is half-way between two.
        bounds: The ascending bounds of the cells, with shape (cell_count + 1,).
        counts: The positive count of each cell.
        missing_count: The noisy count of missing values, or 0 if it is not significant.
        support_edges: The bounds between an occupied and an empty cell.
    """

    is_integer: bool
    bounds: Array
    counts: Array
    missing_count: float = 0.0
    support_edges: Array = field(default_factory=lambda: np.empty(0))

    @classmethod
    def from_column(cls, column: DeclaredColumn) -> "NoisyHistogram":
        """Return the uniform distribution over the domain of `column`."""
        margin = 0.5 if column.is_integer or column.minimum == column.maximum else 0.0
        return cls(column.is_integer, np.array([column.minimum - margin, column.maximum + margin]), np.ones(1))

    def compute_quantiles(self, levels: Array | float) -> Array:
        """Return the quantiles at `levels`."""
        cumulative_counts = np.append(0, np.cumsum(self.counts))
        return np.interp(np.multiply(levels, cumulative_counts[-1]), cumulative_counts, self.bounds)

    def compute_edges(self, bin_count: int) -> Array:
        """Return the distinct inner edges of at most `bin_count` bins of about equal probability."""
        edges = self.compute_quantiles(np.arange(1, bin_count) / bin_count)
        if self.is_integer:  # both sides of a frequent integer, so that it gets a bin of its own
            edges = np.append(
                np.floor(edges) + 0.5, np.round(edges[1:][np.diff(np.round(edges)) == 0])[:, None] + [-0.5, 0.5]
            )
        return np.unique(edges[(edges > self.bounds[0]) & (edges < self.bounds[-1])])

    def compute_spread(self) -> float:
        """Return half the distance between the quantiles that are one standard deviation from a normal mean."""
        lower, upper = self.compute_quantiles(np.array([0.16, 0.84]))
        return float(upper - lower) / 2 or 1.0


def _find_cells(values: Array, edges: Array) -> Array:
    """Return the cell of each of `values`. The cell after the last is for missing values."""
    return np.where(np.isnan(values), len(edges) + 1, np.searchsorted(edges, values))


def estimate_histograms(
    columns: Sequence[DeclaredColumn],
    local_values: Sequence[Sequence[Array]],
    local_unit_sizes: Sequence[Array],
    account: BudgetAccount,
    config: PrivateConfig,
) -> list[NoisyHistogram]:
    """Spend `account` on the distribution of each of `columns`. Collective.

    Args:
        columns: The domains of numbers or dates.
        local_values: For each local agent and column, the values of its rows, with NaN for a missing one.
        local_unit_sizes: The `Contributions.unit_sizes` of each local agent.
        account: The budget to spend.
        config: The hyperparameters.
    """
    histograms = list(map(NoisyHistogram.from_column, columns))
    for _ in range(config.histogram_pass_count if columns else 0):
        # Quantiles alone would merge the outermost occupied cells with the empty ones beside them.
        edges = [
            np.union1d(histogram.compute_edges(config.histogram_cell_count), histogram.support_edges)
            for histogram in histograms
        ]
        contributions = [
            Contributions(list(map(_find_cells, values, edges)), np.ones((len(unit_sizes), 1)), unit_sizes)
            for values, unit_sizes in zip(local_values, local_unit_sizes, strict=True)
        ]
        cell_counts = [len(column_edges) + 2 for column_edges in edges]
        sums, noise_std = account.release_sums(
            "histograms", 1 / config.histogram_pass_count, contributions, cell_counts
        )
        for index, (histogram, column_edges, column_sums) in enumerate(zip(histograms, edges, sums, strict=True)):
            counts, missing_count = column_sums[:-1, 0], column_sums[-1, 0]
            counts = np.where(counts > config.min_cell_significance * noise_std, counts, 0)
            histograms[index] = NoisyHistogram(
                histogram.is_integer,
                np.hstack([histogram.bounds[0], column_edges, histogram.bounds[-1]]),
                counts + EMPTY_CELL_NOISE_MULTIPLE * noise_std,
                missing_count if missing_count > config.min_missing_significance * noise_std else 0.0,
                column_edges[np.diff(counts > 0)],
            )
    return histograms
