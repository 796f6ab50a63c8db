"""Random streams that are repeatable for the holder of a secret key, and unpredictable for everybody else.

Each process reads its own key. It is never sent, and never written to the output directory.
"""

import hashlib
import hmac
import os
import secrets
import tempfile
import warnings
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

import numpy as np

from dgd_mpi.errors import InputError
from dgd_mpi.utils.arrays import Array

KEY_VARIABLE = "DGD_MPI_NOISE_KEY"
MIN_KEY_LENGTH = 32  # bytes
HASH_FRACTION_BITS = 20  # floats are hashed in fixed point, so that rounding errors do not change a stream


def _generate_key() -> bytes:
    return secrets.token_hex(MIN_KEY_LENGTH).encode()


def _create_key_file(path: Path) -> None:
    """Create `path` atomically, with mode 0600. If processes race, the first key stands."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent) as temporary_file, suppress(FileExistsError):
        temporary_file.write(_generate_key())
        temporary_file.flush()
        os.fsync(temporary_file.fileno())
        os.link(temporary_file.name, path)


@cache
def _get_process_key() -> bytes:
    return _generate_key()


def _validate_key(key: bytes, source: object) -> bytes:
    if len(key) < MIN_KEY_LENGTH:
        raise InputError(
            f"The noise key in {source} has {len(key)} characters, and needs at least {MIN_KEY_LENGTH} random ones. "
            "Remove it, or replace it with the output of `openssl rand -hex 32`"
        )
    return key


def load_noise_key() -> bytes:
    """Return the key in `KEY_VARIABLE`, or else the one in the user's key file, which the first call creates.

    If the file can be neither read nor created, the result is a random key that lasts as long as this process.

    Raises:
        InputError: The key is shorter than `MIN_KEY_LENGTH`.
    """
    if key_text := os.environ.get(KEY_VARIABLE):
        return _validate_key(os.fsencode(key_text).strip(), KEY_VARIABLE)
    try:
        path = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "dgd_mpi/noise.key"
        if not path.exists():
            _create_key_file(path)
        return _validate_key(path.read_bytes().strip(), path)
    except (OSError, RuntimeError) as error:  # Path.home raises RuntimeError for a user without a home directory
        message = f"Cannot use a noise key file ({error}), so another run will draw other noise. Set {KEY_VARIABLE}."
        warnings.warn(message, stacklevel=1)
        return _get_process_key()


@dataclass(frozen=True, eq=False, repr=False)
class SecretStream:
    """A node in a tree of keys, in which a child's key is the HMAC-SHA256 of its label under its parent's key."""

    key: bytes

    def derive_stream(self, *labels: object) -> Self:
        """Return the independent stream for `labels`, which are strings or Python integers."""
        return type(self)(hmac.digest(self.key, repr(labels).encode(), "sha256"))

    def bind_arrays(self, arrays: Iterable[Array]) -> Self:
        """Return the independent stream for the contents of `arrays`."""
        mac = hmac.new(self.key, b"arrays", "sha256")
        for array in arrays:
            # Adding 0.0 turns -0.0 into 0.0.
            values = np.rint(array * 2.0**HASH_FRACTION_BITS) + 0.0 if array.dtype.kind == "f" else array
            mac.update(repr(values.shape).encode())
            mac.update(np.ascontiguousarray(values).ravel().data)
        return type(self)(mac.digest())

    def create_rng(self) -> np.random.Generator:
        """Return a fast generator, which is not cryptographic. Use no other method of this stream."""
        return np.random.default_rng(int.from_bytes(self.key))

    def sample_normal(self, shape: tuple[int, ...]) -> Array:
        """Return standard normal float32 numbers, by the Box-Muller transform of the key's SHAKE-128 output."""
        sample_count = int(np.prod(shape))
        words = np.frombuffer(hashlib.shake_128(self.key).digest(8 * ((sample_count + 1) // 2)), "<u4")
        radius_draws, angle_draws = (words.reshape(2, -1).astype(np.float32) + 0.5) / 2**32
        radii, angles = np.sqrt(-2 * np.log(radius_draws)), 2 * np.pi * angle_draws
        return np.concatenate([radii * np.cos(angles), radii * np.sin(angles)])[:sample_count].reshape(shape)
