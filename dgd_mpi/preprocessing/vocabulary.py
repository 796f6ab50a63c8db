"""Distributed vocabulary building: the frequent categories of each column, with spelling variants merged."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from dgd_mpi.data.subjects import Subjects
from dgd_mpi.io.category_hashes import extract_stored_key, hash_category
from dgd_mpi.io.number_format import (
    is_padded_numeral,
    make_category_key,
    make_natural_sort_key,
    normalize_text,
    normalize_unicode,
    parse_number,
)
from dgd_mpi.io.table import Column, factorize_cells
from dgd_mpi.preprocessing.aggregation import SubjectCounter
from dgd_mpi.preprocessing.heavy_hitters import HeavyHitter, StringCounts, find_heavy_hitters
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.utils.arrays import Array

MAX_VOCABULARY_SIZE = 100_000
MIN_OPEN_SET_CATEGORIES = 20  # with at least this many, unseen categories are expected
MIN_CLOSED_SET_COVERAGE = 0.9


@dataclass
class Vocabulary:
    """The categories of one column that meet the minimum cell size over all agents.

    Attributes:
        categories: By descending row count. The text "" is a missing value.
        merged_variants: For each category that merges several spellings, those that meet the minimum cell size.
        non_missing_subject_count: The subject counts of all categories, including rare ones, summed.
        non_modal_subject_count: If there is one frequent category, the subjects with another value, capped at the
            minimum count at each site. Otherwise 0.
        is_truncated: Whether categories beyond `MAX_VOCABULARY_SIZE` were dropped.
        salt: The salt with which `hash_category` replaced each text, or None if the texts are the originals.
    """

    categories: list[HeavyHitter] = field(default_factory=list)
    merged_variants: list[list[str]] = field(default_factory=list)
    non_missing_subject_count: float = 0
    non_modal_subject_count: float = 0
    is_truncated: bool = False
    salt: str | None = None

    @property
    def category_names(self) -> list[str]:
        return [category.text for category in self.categories]

    @property
    def is_closed_set(self) -> bool:
        """Whether a few categories cover nearly all subjects, so that new rows should have no others."""
        coverage = self.compute_coverage(min_row_count=2)
        return len(self.categories) < MIN_OPEN_SET_CATEGORIES and coverage >= MIN_CLOSED_SET_COVERAGE

    def sort_for_encoding(self, names: Sequence[str]) -> list[str]:
        """Return `names`, a subsequence of `category_names`, in the order of their encoded columns or codes.

        Hashes stay in order of frequency, so that the salt cannot affect the model.
        """
        return sort_categories(names) if self.salt is None else list(names)

    def compute_coverage(self, min_row_count: int = 1) -> float:
        """Return the fraction of non-missing subjects in the `categories` that have at least `min_row_count` rows."""
        covered_count = sum(
            category.subject_count
            for category in self.categories
            if make_category_key(category.text) and category.row_count >= min_row_count
        )
        return covered_count / self.non_missing_subject_count if self.non_missing_subject_count else 0.0


def sort_categories(categories: Sequence[str]) -> list[str]:
    """Return `categories` with numbers first, by value, and then other strings in natural order."""

    def make_sort_key(category: str) -> tuple[object, ...]:
        value = parse_number(make_category_key(category), ".")
        return (1, make_natural_sort_key(normalize_text(category)), category) if value is None else (0, value, category)

    return sorted(categories, key=make_sort_key)


class _LocalCategoryCounts:
    """One site's counts of one column, by spelling variant and by the category key that similar variants share."""

    def __init__(self, column: Column, subjects: Subjects) -> None:
        raw_codes, raw_strings = column.to_categorical()
        variant_indices, variants = factorize_cells(map(normalize_unicode, raw_strings))
        variant_codes = variant_indices[raw_codes]
        variant_counts = self._count_strings(variant_codes, variants, subjects)
        key_indices, self._category_keys = factorize_cells(map(make_category_key, variants))
        if len(self._category_keys) == len(variants):
            self._key_codes = variant_codes
            key_counts = replace(variant_counts, strings=self._category_keys)
        else:
            self._key_codes = key_indices[variant_codes]
            key_counts = self._count_strings(self._key_codes, self._category_keys, subjects)
        self.variant_counts = self._drop_unused_strings(variant_counts)
        self.key_counts = self._drop_unused_strings(key_counts)

    @staticmethod
    def _count_strings(codes: Array, strings: list[str], subjects: Subjects) -> StringCounts:
        return StringCounts(
            strings, subjects.count_by_group(codes, len(strings)), np.bincount(codes, minlength=len(strings))
        )

    @staticmethod
    def _drop_unused_strings(counts: StringCounts) -> StringCounts:
        used_indices = np.flatnonzero(counts.row_counts)
        return StringCounts(
            [counts.strings[index] for index in used_indices.tolist()],
            counts.subject_counts[used_indices],
            counts.row_counts[used_indices],
        )

    def count_non_missing_subjects(self) -> float:
        is_non_missing = np.array([bool(key) for key in self.key_counts.strings], bool)
        return float(self.key_counts.subject_counts[is_non_missing].sum())

    def compute_mismatch_mask(self, key: str, salt: str | None) -> Array:
        """Return the mask of the rows whose category key, hashed with `salt`, is not `key`."""
        is_mismatch = [hash_category(local_key, salt) != key for local_key in self._category_keys]
        return np.array(is_mismatch, bool)[self._key_codes]

    def has_multiple_variants(self, groups: Sequence[Sequence[HeavyHitter]], salt: str | None) -> list[bool]:
        """Return, for each of the `groups` of variants, hashed with `salt`, whether this site uses more than one."""
        local_variants = {hash_category(variant, salt) for variant in self.variant_counts.strings} if groups else set()
        return [sum(variant.text in local_variants for variant in group) > 1 for group in groups]


def _sort_by_frequency(heavy_hitters: Sequence[HeavyHitter], salt: str | None) -> list[HeavyHitter]:
    """Sort by descending row count, and then by text. Tied hashes keep their order, which is independent of `salt`."""
    return sorted(heavy_hitters, key=lambda item: (-item.row_count, item.text if salt is None else ""))


def _group_by_key(variants: Sequence[HeavyHitter], salt: str | None) -> dict[str, list[HeavyHitter]]:
    groups = defaultdict(list)
    for variant in _sort_by_frequency(variants, salt):
        groups[extract_stored_key(variant.text, salt)].append(variant)
    return groups


def _has_ambiguous_variants(key: str, variants: Sequence[HeavyHitter]) -> bool:
    """Return whether `variants` could be distinct categories. Booleans, such as True, TRUE and 1, never are."""
    return len(variants) > 1 and (key not in ("0", "1") or any(is_padded_numeral(variant.text) for variant in variants))


def _build_vocabulary(
    keys: Sequence[HeavyHitter],
    variants_by_key: Mapping[str, list[HeavyHitter]],
    unmerged_keys: set[str],
    salt: str | None,
) -> Vocabulary:
    """Return one category per key, named by its most frequent variant, but one per variant for `unmerged_keys`."""
    vocabulary = Vocabulary(is_truncated=len(keys) > MAX_VOCABULARY_SIZE, salt=salt)
    for key in keys:
        variants = variants_by_key.get(key.text, [])
        if key.text in unmerged_keys:
            vocabulary.categories += variants
            continue
        vocabulary.categories.append(replace(key, text=variants[0].text) if variants else key)
        variant_names = [variant.text for variant in variants] or [key.text]
        if any(variant_names) and (not variants or variants[0].row_count < key.row_count):
            vocabulary.merged_variants.append(variant_names)
    vocabulary.is_truncated |= len(vocabulary.categories) > MAX_VOCABULARY_SIZE
    vocabulary.categories = _sort_by_frequency(vocabulary.categories, salt)[:MAX_VOCABULARY_SIZE]
    return vocabulary


def build_vocabularies(
    columns: Mapping[str, Sequence[Column]], is_single_source: bool, subject_counter: SubjectCounter, salt: str | None
) -> dict[str, Vocabulary]:
    """Return the vocabulary of each column. Collective.

    Frequent variants with one category key, such as AA and Aa or 042 and 42, are merged unless some site uses several.

    Args:
        columns: By name, the column at each local agent.
        is_single_source: Whether all rows come from one table, whose partitioning may have put each variant at a
            different agent. Frequent variants then stay distinct, as if one site used them all.
        subject_counter: Sums over the network, and applies the minimum cell size.
        salt: If not None, the categories are sent and returned only as hashes with this salt.
    """
    if not columns:
        return {}
    local_counts = {
        name: list(map(_LocalCategoryCounts, local_columns, subject_counter.subjects))
        for name, local_columns in columns.items()
    }
    string_counts = [[counts.key_counts for counts in local_counts[name]] for name in columns]
    string_counts += [[counts.variant_counts for counts in local_counts[name]] for name in columns]
    heavy_hitters = find_heavy_hitters(string_counts, MAX_VOCABULARY_SIZE + 1, subject_counter, salt)
    keys = {name: _sort_by_frequency(heavy_hitters[index], salt) for index, name in enumerate(columns)}
    variant_groups = {
        name: _group_by_key(heavy_hitters[index], salt) for index, name in enumerate(columns, len(columns))
    }
    ambiguous_groups = {
        name: {key: group for key, group in variant_groups[name].items() if _has_ambiguous_variants(key, group)}
        for name in columns
    }

    def compute_local_summary(site_index: int, name: str) -> list[float]:
        counts = local_counts[name][site_index]
        non_modal_count = (
            subject_counter.count_subjects_capped(site_index, counts.compute_mismatch_mask(keys[name][0].text, salt))
            if len(keys[name]) == 1
            else 0
        )
        return [
            counts.count_non_missing_subjects(),
            non_modal_count,
            *counts.has_multiple_variants(list(ambiguous_groups[name].values()), salt),
        ]

    totals = iter(
        subject_counter.allreduce_sum(
            Purpose.LABELS,
            lambda site_index: [count for name in columns for count in compute_local_summary(site_index, name)],
        ).tolist()
    )
    vocabularies = {}
    for name in columns:
        non_missing_count, non_modal_count = next(totals), next(totals)
        unmerged_keys = {key for key in ambiguous_groups[name] if next(totals) or is_single_source}
        vocabularies[name] = replace(
            _build_vocabulary(keys[name], variant_groups[name], unmerged_keys, salt),
            non_missing_subject_count=non_missing_count,
            non_modal_subject_count=non_modal_count,
        )
    return vocabularies
