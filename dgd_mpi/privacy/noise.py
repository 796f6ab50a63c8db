"""Discrete Gaussian noise and its privacy accounting, both from OpenDP, which is imported on first use.

The cost of a release is its rho in zero-concentrated differential privacy (zCDP), under which costs add.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from dgd_mpi.utils.arrays import Array


@lru_cache(maxsize=64)
def _create_gaussian_mechanism(scale: float) -> Any:
    import opendp.prelude as opendp

    opendp.enable_features("contrib")
    integer_vectors = opendp.vector_domain(opendp.atom_domain(T="i64"))
    return opendp.m.make_gaussian(integer_vectors, opendp.l2_distance(T=float), scale=scale)


def sample_discrete_gaussian(scale: float, size: int) -> Array:
    """Return `size` exact int64 draws with standard deviation `scale`.

    They come from a cryptographic generator that the operating system seeds, so no seed reproduces them.
    """
    return np.array(_create_gaussian_mechanism(scale)(np.zeros(size, np.int64)), np.int64)


def compute_gaussian_cost(scale: float, sensitivity: float) -> float:
    """Return the rho of adding noise of standard deviation `scale` to a vector with the L2 `sensitivity`."""
    return _create_gaussian_mechanism(scale).map(float(sensitivity))


def compute_gaussian_scale(rho: float, sensitivity: float) -> float:
    """Return the `scale` at which `compute_gaussian_cost` is `rho` for `sensitivity`."""
    return sensitivity / math.sqrt(2 * rho)


def convert_rho_to_epsilon(rho: float, delta: float) -> float:
    """Return the epsilon at which releases that cost `rho` in total are (epsilon, `delta`)-differentially private."""
    from opendp.combinators import make_fix_delta, make_zCDP_to_approxDP

    if not rho:
        return 0.0
    mechanism = _create_gaussian_mechanism(1.0)
    return make_fix_delta(make_zCDP_to_approxDP(mechanism), delta).map(math.sqrt(2 * rho))[0]


@lru_cache
def convert_epsilon_to_rho(epsilon: float, delta: float) -> float:
    """Return the largest rho, within 0.01%, for which `convert_rho_to_epsilon` at `delta` is at most `epsilon`."""
    log_inverse_delta = -math.log(delta)
    # Proposition 1.3 of Bun and Steinke (2016) gives a valid rho, which OpenDP's tighter conversion improves.
    lower = (epsilon / (math.sqrt(log_inverse_delta + epsilon) + math.sqrt(log_inverse_delta))) ** 2
    upper = epsilon + 1
    while upper > 1.0001 * lower:
        middle = math.sqrt(lower * upper)
        lower, upper = (middle, upper) if convert_rho_to_epsilon(middle, delta) <= epsilon else (lower, middle)
    return lower
