"""Compilation of loops with numba. Importing this module loads numba, which takes a noticeable time."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numba


def compile_with_numba(signature: str, **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator that compiles a function immediately, and caches the machine code on disk if it can.

    A corrupt cache is replaced. A cache that cannot be written, as in a read-only container, is not used.

    Args:
        signature: The numba types of the result and of the arguments.
        options: Further options of `numba.njit`.
    """
    create_decorator = partial(numba.njit, nogil=True, error_model="numpy", **options)

    def compile_function(function: Callable[..., Any]) -> Any:
        # Unpickling a corrupt file can raise any exception. An error in `function` is raised by the last attempt.
        with suppress(Exception):
            return create_decorator(signature, cache=True)(function)
        with suppress(Exception):
            create_decorator(cache=True)(function).recompile()  # without a signature, this only clears the cache index
            return create_decorator(signature, cache=True)(function)
        return create_decorator(signature)(function)

    return compile_function
