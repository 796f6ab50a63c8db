"""Lookup of scipy's BLAS and LAPACK routines. Importing scipy.linalg takes 0.1 s, so the first lookup does it."""

from typing import Any

from dgd_mpi.utils.arrays import Array


def get_blas_routine(name: str, *operands: Array) -> Any:
    """Return the BLAS routine `name`, such as "gemm" without a type prefix, for the dtype of `operands`."""
    from scipy.linalg import get_blas_funcs

    return get_blas_funcs(name, operands)


def get_lapack_routine(name: str, *operands: Array) -> Any:
    """Return the LAPACK routine `name`, such as "potrf" without a type prefix, for the dtype of `operands`."""
    from scipy.linalg import get_lapack_funcs

    return get_lapack_funcs(name, operands)
