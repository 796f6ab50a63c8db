"""Synthetic linear regression in the paper's setting, with a known solution and a closed-form excess risk."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dgd_mpi.utils.arrays import Array
from dgd_mpi.utils.rng import create_rng

DEFAULT_SAMPLES_PER_AGENT = 1024


@dataclass(frozen=True)
class Synthetic:
    """A distribution with prescribed source and capacity exponents.

    The inputs are x_j = +-sqrt(s_j), with s_j = j^(-1/gamma). The target is y = x.w* + noise, with
    w*_j = s_j^(r - 1/2) / sqrt(j).

    Attributes:
        dimension: The number of input columns.
        source: The source exponent r.
        capacity: The capacity exponent gamma.
        noise: The standard deviation of the Gaussian noise.
    """

    dimension: int = 64
    source: float = 1.0
    capacity: float = 0.5
    noise: float = 1.0

    @cached_property
    def spectrum(self) -> Array:
        """The eigenvalues s of the input covariance, with shape (dimension,)."""
        return np.arange(1.0, self.dimension + 1) ** (-1 / self.capacity)

    @cached_property
    def true_weights(self) -> Array:
        """The risk minimizer w*, with shape (dimension,)."""
        return self.spectrum ** (self.source - 0.5) / np.sqrt(np.arange(1, self.dimension + 1))

    @property
    def kappa_squared(self) -> float:
        """The squared norm |x|^2, which is the same for every input."""
        return float(self.spectrum.sum())

    def sample_inputs(self, row_count: int, rng: np.random.Generator) -> Array:
        """Draw inputs of shape (row_count, dimension) from `rng`."""
        signs = 2 * rng.integers(0, 2, (row_count, self.dimension), np.int8) - 1
        return signs * np.sqrt(self.spectrum)

    def sample_rows(self, row_count: int, seed: int, agent: int) -> tuple[Array, Array]:
        """Draw inputs of shape (row_count, dimension) and targets of shape (row_count,).

        Each pair of `seed` and `agent` index has its own random stream.
        """
        rng = create_rng(seed, "synthetic", agent)
        inputs = self.sample_inputs(row_count, rng)
        return inputs, inputs @ self.true_weights + self.noise * rng.standard_normal(row_count)

    def compute_excess_risk(self, weights: Array) -> Array:
        """Return the exact E (x.w - x.w*)^2 for each w along the last axis of `weights`, of shape (..., dimension)."""
        return np.square(weights - self.true_weights) @ self.spectrum
