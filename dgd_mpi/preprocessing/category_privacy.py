"""Which columns keep the text of their categories, and the salt with which those of all other columns are hashed."""

import hashlib
from collections.abc import Iterable, Sequence

from dgd_mpi.io.number_format import make_category_key
from dgd_mpi.preprocessing.column_moments import ColumnMoments
from dgd_mpi.preprocessing.vocabulary import Vocabulary
from dgd_mpi.privacy.policy import PrivacyPolicy

SALT_BYTES = 16


def derive_salt(column_names: Sequence[str], row_count: int, moments: Iterable[ColumnMoments]) -> str:
    """Return a salt that differs between tables, and is the same whenever one table is trained on again.

    It depends only on statistics that the run releases anyway. A hash of the rows would confirm a guessed table.
    """
    description = repr((list(column_names), row_count, [f"{column.std:.6g}" for column in moments]))
    return hashlib.blake2b(description.encode(errors="replace"), digest_size=SALT_BYTES).hexdigest()


def is_evidently_public(vocabulary: Vocabulary, policy: PrivacyPolicy) -> bool:
    """Return whether `vocabulary` is a closed set of categories that many subjects share.

    Names multiply as a table grows, and a closed set does not. So each of k categories must have k times the minimum
    subject count.
    """
    subject_counts = [category.subject_count for category in vocabulary.categories if make_category_key(category.text)]
    return vocabulary.is_closed_set and bool(policy.meets_min_count(min(subject_counts), multiple=len(subject_counts)))
