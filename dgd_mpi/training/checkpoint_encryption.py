"""Encryption of a checkpoint's errors under a key that only the rows of all agents together determine.

The key is not stored. A run on the same rows derives it again, so decryption is also the test for changed data.
"""

import hashlib
import json
import os
from collections.abc import Iterable
from typing import Any

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from dgd_mpi.network.base import Network
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.privacy.secure_aggregation.keys import NONCE_BYTES
from dgd_mpi.utils.arrays import Array


def derive_checkpoint_key(local_digests: Iterable[str], network: Network) -> bytes | None:
    """Return the key on the root, and None elsewhere, given the digest of each local agent's rows. Collective.

    The digests enter only a masked sum, so the rows of one site cannot be guessed separately from the others'.
    """
    local_words = (
        np.frombuffer(hashlib.sha256(f"{agent}:{digest}".encode()).digest(), "<u4").astype(np.int64)
        for agent, digest in zip(network.agents, local_digests, strict=True)
    )
    word_sums = network.aggregator.reduce_integer_sum(Purpose.CHECKPOINT, local_words)
    return None if word_sums is None else hashlib.sha256(word_sums.astype("<i8").tobytes()).digest()


def encrypt_metadata(metadata: dict[str, Any], key: bytes) -> Array:
    """Return the JSON values `metadata`, encrypted with `key`, as an array of bytes."""
    nonce = os.urandom(NONCE_BYTES)
    return np.frombuffer(nonce + AESGCM(key).encrypt(nonce, json.dumps(metadata).encode(), None), np.uint8)


def decrypt_metadata(ciphertext: Array, key: bytes) -> dict[str, Any] | None:
    """Return the metadata in `ciphertext`, a result of `encrypt_metadata`, or None if `key` is not its key."""
    nonce, message = ciphertext[:NONCE_BYTES].tobytes(), ciphertext[NONCE_BYTES:].tobytes()
    try:
        return dict(json.loads(AESGCM(key).decrypt(nonce, message, None)))
    except InvalidTag:
        return None
