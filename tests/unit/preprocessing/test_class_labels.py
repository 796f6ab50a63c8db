"""Determining the classes of a classification target."""

import numpy as np
import pytest

from dgd_mpi.errors import InputError

from support.encoding import fit_encoding, partition_columns


def fit_classes(sites, **options):
    encoding, _ = fit_encoding(sites, is_classification=True, **options)
    return encoding.classes


def make_sites(*labels_by_site):
    return [{"y": labels * 20} for labels in labels_by_site]


def test_class_labels_are_case_sensitive():
    assert fit_classes(partition_columns({"y": np.repeat(["AA", "Aa", "bb"], 30)}, 2)) == ["AA", "Aa", "bb"]


@pytest.mark.parametrize(
    ("other_labels", "marker", "is_class"),
    [
        (["EU", "AS"], "NA", True),
        (["weak", "strong"], "null", True),
        (["Mild", "Severe"], "None", True),
        (["male", "female"], "NA", False),
        (["M", "F"], "NA", False),
        (["YES", "NO"], "NA", False),
    ],
    ids=["two-letter-codes", "lowercase", "capitalized", "different-case", "single-letters", "boolean"],
)
def test_missing_marker_is_class_when_formatted_like_other_labels(other_labels, marker, is_class):
    sites = partition_columns({"y": [*other_labels, marker] * 20}, 2)
    assert set(fit_classes(sites)) == ({*other_labels, marker} if is_class else set(other_labels))
    assert marker in fit_classes(sites, keep_value=(marker,))


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["++", "+", "-", "--"], {"++", "+", "-", "--"}),
        (["Male", "Female", "--"], {"Male", "Female"}),
        (["Nan", "Nat", "nan", "NaN", "NaT"], {"Nan", "Nat"}),
    ],
    ids=["signs", "dashes-among-strings", "names"],
)
def test_class_label_may_resemble_missing_marker(labels, expected):
    assert set(fit_classes(partition_columns({"y": np.repeat(labels, 20)}, 2))) == expected


@pytest.mark.parametrize(
    ("labels", "other_labels"),
    [([0, 1], ["No", "Yes"]), (["F", "M"], ["Female", "Male"]), ([0, 1], ["Y"])],
    ids=["numbers-strings", "abbreviations", "single-label"],
)
def test_inconsistent_class_spellings_are_rejected(labels, other_labels):
    sites = make_sites(labels, other_labels, labels)
    with pytest.raises(InputError, match=f"some have '{labels[0]}', '{labels[1]}', and others '{other_labels[0]}'"):
        fit_classes(sites)
    assert len(fit_classes(sites, keep_value=(other_labels[0],))) == len(labels + other_labels)


@pytest.mark.parametrize(
    ("labels_by_site", "class_count"),
    [([[0, 1], [True, False]], 2), ([[0, 1], [2, 3]], 4), ([["a", "b"], ["b", "c"]], 3), ([["a"], ["b"], ["c"]], 3)],
    ids=["booleans", "disjoint-numbers", "overlapping", "one-per-site"],
)
def test_sites_may_have_different_classes(labels_by_site, class_count):
    assert len(fit_classes(make_sites(*labels_by_site))) == class_count


def test_note_reports_two_classes_that_share_no_site():
    _, notes = fit_encoding(make_sites([0, 1], [-1, 1]), is_classification=True)
    assert "no site has both '-1' and '0'" in notes
    _, notes = fit_encoding(make_sites([0, 1], [-1, 0, 1]), is_classification=True)
    assert "no site has" not in notes


@pytest.mark.parametrize(
    "labels",
    [np.tile(np.arange(21) / 20, 20), np.r_[np.zeros(200), np.ones(200), np.linspace(0.1, 0.9, 40)]],
    ids=["frequent-fractions", "rare-fractions"],
)
def test_proportions_are_rejected_as_class_labels(labels):
    with pytest.raises(InputError, match=r"'y' holds proportions.*squared loss.*--keep-value"):
        fit_classes(partition_columns({"y": labels}, 2))


def test_fractions_are_classes_when_declared_or_not_proportions():
    assert fit_classes(make_sites([0, 0.5, 1]), keep_value=("0.5",)) == ["0", "0.5", "1"]
    assert fit_classes(make_sites([0.5, 1, 1.5])) == ["0.5", "1", "1.5"]
