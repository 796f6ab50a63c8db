"""Inference of the classes of a classification target from its vocabulary."""

from collections.abc import Sequence

import numpy as np

from dgd_mpi.config.data import TableSettings
from dgd_mpi.errors import InputError
from dgd_mpi.io.column_selection import format_name_list
from dgd_mpi.io.conversion import encode_categories
from dgd_mpi.io.number_format import is_numeric_text, make_category_key, normalize_text
from dgd_mpi.io.table import Table
from dgd_mpi.preprocessing.aggregation import SubjectCounter
from dgd_mpi.preprocessing.vocabulary import Vocabulary, sort_categories
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.utils.arrays import Array

MAX_CLASSES = 100
BINARY_LABELS = frozenset({"0", "1", "no", "yes", "n", "y", "f", "t"})


class InsufficientClassSizeError(InputError):
    """The target's classes have too few subjects to train a classifier."""


def _is_marker_a_class(marker: str, other_labels: Sequence[str]) -> bool:
    """Return whether a missing-value marker is formatted like `other_labels`, and is therefore a class.

    NA is a class next to EU and AS, but not next to male and female, or yes and no.
    """
    if len(other_labels) < 2:
        return True
    if BINARY_LABELS.issuperset(map(make_category_key, other_labels)):
        return False
    if not marker.isalpha():  # a symbol is a class only among symbols, such as -- next to + and -
        return not any(character.isalnum() for label in other_labels for character in label)
    letter_case = marker.isupper(), marker.islower()
    return all(len(label) > 1 and (label.isupper(), label.islower()) == letter_case for label in other_labels)


def _compute_class_cooccurrence(
    tables: Sequence[Table], target_name: str, classes: list[str], subject_counter: SubjectCounter
) -> Array:
    """Return, with shape `(class_count, class_count)`, whether any site has both classes of a pair. Collective."""

    def compute_local_cooccurrence(site_index: int) -> Array:
        class_indices = encode_categories(tables[site_index], target_name, classes)
        is_present = np.bincount(class_indices + 1, minlength=len(classes) + 1)[1:] > 0
        return np.outer(is_present, is_present)

    return subject_counter.allreduce_sum(Purpose.LABELS, compute_local_cooccurrence) > 0


def _find_connected_components(cooccurrence: Array, classes: list[str]) -> list[list[str]]:
    """Partition `classes` into groups such that no site has classes of two groups."""
    is_reachable = cooccurrence
    for _ in range(len(classes).bit_length()):
        is_reachable = is_reachable @ is_reachable
    components = sorted({tuple(np.flatnonzero(row)) for row in is_reachable})
    return [[classes[index] for index in component] for component in components]


def _has_inconsistent_labels(components: Sequence[Sequence[str]]) -> bool:
    """Return whether `components` look like several spellings of one set of classes, rather than distinct classes."""
    numeric_flags = {all(is_numeric_text(make_category_key(label)) for label in labels) for labels in components}
    sizes = {len(labels) for labels in components}
    is_binary = all(make_category_key(label) in BINARY_LABELS for labels in components for label in labels)
    return len(components) > 1 and (
        is_binary or len(numeric_flags) > 1 or (numeric_flags == {False} and len(sizes) == 1 < min(sizes))
    )


def _holds_proportions(tables: Sequence[Table], target_name: str, subject_counter: SubjectCounter) -> bool:
    """Return whether all labels are numbers from 0 to 1, and enough subjects have one in between. Collective."""

    def count_local_labels(site_index: int) -> list[float]:
        column = tables[site_index].columns[target_name]
        has_string = any(map(make_category_key, column.strings))
        has_other_label = has_string or np.any((column.numbers < 0) | (column.numbers > 1))
        is_fraction = (column.numbers > 0) & (column.numbers < 1)
        return [float(has_other_label), subject_counter.count_subjects_capped(site_index, is_fraction)]

    other_site_count, fraction_count = subject_counter.allreduce_sum(Purpose.LABELS, count_local_labels)
    return not other_site_count and bool(subject_counter.meets_min_count(fraction_count))


def infer_classes(
    tables: Sequence[Table],
    target_name: str,
    vocabulary: Vocabulary,
    settings: TableSettings,
    subject_counter: SubjectCounter,
) -> tuple[list[str], list[str]]:
    """Select the class labels of the column `target_name` from its `vocabulary`. Collective.

    Args:
        tables: The table of each local agent.
        target_name: The name of the target column.
        vocabulary: The target's labels that meet the minimum cell size.
        settings: Its `keep_value` forces labels to be classes.
        subject_counter: Sums over the network.

    Returns:
        The sorted class labels, and notes for the user.

    Raises:
        InsufficientClassSizeError: Fewer than two classes meet the minimum cell size, or most labels are rare.
        InputError: The labels are proportions, there are more than `MAX_CLASSES` classes, or the sites seem to spell
            them differently.
    """
    keep_labels = set(map(normalize_text, settings.keep_value))
    regular_labels = [label for label in vocabulary.category_names if make_category_key(label)]
    markers = [label for label in vocabulary.category_names if label and not make_category_key(label)]
    marker_classes = [
        marker
        for marker in markers
        if normalize_text(marker) in keep_labels or _is_marker_a_class(marker, regular_labels)
    ]
    notes = [
        f"{marker!r} is a class of {target_name!r}. If it marks a missing value, give --missing={marker}."
        if marker in marker_classes
        else f"{marker!r} in {target_name!r} was read as a missing value. If it is a class, give --keep-value={marker}."
        for marker in markers
    ]
    classes = sort_categories(regular_labels + marker_classes)
    has_declared_class = not keep_labels.isdisjoint(map(normalize_text, classes))
    if not has_declared_class and _holds_proportions(tables, target_name, subject_counter):
        raise InputError(
            f"The target {target_name!r} holds proportions from 0 to 1, but --loss logistic takes class labels. "
            "Use the squared loss, with the number of trials as --weight-column if it varies. "
            "If each value is a class, give one of them to --keep-value."
        )
    if len(classes) > MAX_CLASSES or (
        vocabulary.non_missing_subject_count and vocabulary.compute_coverage(min_row_count=2) < 0.5
    ):
        raise (InputError if len(classes) > MAX_CLASSES else InsufficientClassSizeError)(
            f"The target {target_name!r} has too many distinct values for class labels, or too few rows: the limit is "
            f"{MAX_CLASSES} classes, and each needs {max(subject_counter.min_subject_count, 2)} subjects. "
            "For a continuous target, use the squared loss."
        )
    if len(classes) < 2:
        raise InsufficientClassSizeError(
            f"The target {target_name!r} has only one class with {subject_counter.min_subject_count} or more "
            "subjects. Two are needed."
        )
    if len(classes) > 2 and not settings.sort_column and not has_declared_class:
        cooccurrence = _compute_class_cooccurrence(tables, target_name, classes, subject_counter)
        components = _find_connected_components(cooccurrence, classes)
        if _has_inconsistent_labels(components):
            raise InputError(
                f"The sites seem to spell the classes of {target_name!r} differently: some have "
                f"{format_name_list(components[0])}, and others {format_name_list(components[1])}. Use the same "
                f"labels at all sites. If all are distinct classes, give --keep-value={components[1][0]}."
            )
        if len(classes) == 3 and len(disjoint_pairs := np.argwhere(~cooccurrence)) == 2:
            first_label, second_label = (classes[index] for index in disjoint_pairs[0])
            notes.append(
                f"{target_name!r} has three classes, but no site has both {first_label!r} and {second_label!r}. "
                "If these are two spellings of one class, use the same label at all sites."
            )
    return classes, notes
