"""Kernel profiles in numpy. Each overwrites the argument s with k(s), as `RowPasses.iter_kernel_tiles` defines them."""

from collections.abc import Callable

import numpy as np

from dgd_mpi.utils.arrays import Array

# Values far below exp(-40) become subnormal, which makes every later product many times slower.
MAX_DECAY_EXPONENT = 40


def _convert_to_negative_distance(argument: Array) -> None:
    """Overwrite s = -r^2 with -r."""
    np.clip(argument, -(MAX_DECAY_EXPONENT**2), 0, out=argument)  # rounding can leave s slightly positive
    np.negative(argument, out=argument)
    np.sqrt(argument, out=argument)
    np.negative(argument, out=argument)


def _apply_gaussian(argument: Array) -> None:
    np.clip(argument, -MAX_DECAY_EXPONENT, 0, out=argument)
    np.exp(argument, out=argument)


def _apply_laplace(argument: Array) -> None:
    _convert_to_negative_distance(argument)
    np.exp(argument, out=argument)


def apply_matern_with_derivative(argument: Array) -> Array:
    """Overwrite `argument` s with the Matern 3/2 kernel k(s), and return 2 dk/ds."""
    _convert_to_negative_distance(argument)
    decay = np.exp(argument)
    np.subtract(1, argument, out=argument)
    argument *= decay
    return decay


def _apply_cubic(argument: Array) -> None:
    argument *= argument * argument


KERNEL_PROFILES: dict[str, Callable[[Array], object]] = {
    "gaussian": _apply_gaussian,
    "laplace": _apply_laplace,
    "matern": apply_matern_with_derivative,
    "polynomial": _apply_cubic,
}
