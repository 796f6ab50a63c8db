"""Salted hashes that stand in for the text of categories, and match spelling variants as the text does."""

import hashlib

from dgd_mpi.io.number_format import make_category_key

KEY_HASH_BYTES = 8
SPELLING_HASH_BYTES = 4  # distinguishes only the spellings of one key
_SPELLING_SEPARATOR = ":"


def _compute_digest(text: str, salt: str, byte_count: int) -> str:
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=byte_count, key=salt.encode()).hexdigest()


def hash_category(category: str, salt: str | None) -> str:
    """Return the stored form of `category`, which must be in NFC.

    That is "#" and the hash of its category key, followed by ":" and the hash of its spelling if that differs from the
    key. `category` is returned unchanged if `salt` is None, or if it marks a missing value.
    """
    if salt is None or not (key := make_category_key(category)):
        return category
    key_hash = f"#{_compute_digest(key, salt, KEY_HASH_BYTES)}"
    if category == key:
        return key_hash
    return f"{key_hash}{_SPELLING_SEPARATOR}{_compute_digest(category, salt, SPELLING_HASH_BYTES)}"


def extract_stored_key(stored_category: str, salt: str | None) -> str:
    """Return the key that all spellings of `stored_category`, a result of `hash_category` with `salt`, share."""
    return make_category_key(stored_category if salt is None else stored_category.partition(_SPELLING_SEPARATOR)[0])
