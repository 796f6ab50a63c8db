"""Class labels and probabilities of runs with the logistic loss."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import dgd_mpi
from dgd_mpi import InputError

from support.smooth_problem import INPUTS, SMALL_SETTINGS, TARGETS, TEST_INPUTS


def make_imbalanced_data(seed):
    """Return inputs, labels, and the number of leading rows that contain exactly 10 positives."""
    rng = np.random.default_rng(seed)
    inputs = rng.normal(size=(6000, 5))
    labels = rng.random(6000) < 1 / (1 + np.exp(6.5 - 2 * inputs[:, 0]))
    return inputs, labels, np.flatnonzero(labels)[9] + 1


@pytest.mark.parametrize(
    "classes", [[0, 1], [False, True], [-1.0, 1.0], ["10", "9", "x"]], ids=["int", "bool", "float", "str"]
)
def test_predicted_labels_compare_equal_to_training_labels(classes):
    labels = np.array(classes)[np.digitize(INPUTS[:, 0], np.linspace(-2, 2, len(classes) + 1)[1:-1])]
    run = dgd_mpi.fit(INPUTS, labels, simulate=2, features="linear", loss="logistic", iterations=100)
    assert np.mean(run.predict(INPUTS) == labels) > 0.9


def test_fit_sites_matches_boolean_labels_with_integer_labels():
    site_inputs, site_labels = np.split(INPUTS, 2), np.split(TARGETS.mean() < TARGETS, 2)
    mixed_labels = [site_labels[0], site_labels[1].astype(int)]
    model = dgd_mpi.fit_sites(site_inputs, mixed_labels, loss="logistic", n_features=32).model
    expected_model = dgd_mpi.fit_sites(site_inputs, site_labels, loss="logistic", n_features=32).model
    np.testing.assert_array_equal(model.predict_proba(TEST_INPUTS), expected_model.predict_proba(TEST_INPUTS))


@pytest.mark.parametrize("seed", [2, 6, 7])
def test_fit_with_10_positives_ranks_test_rows(seed):
    inputs, labels, row_count = make_imbalanced_data(seed)
    run = dgd_mpi.fit(inputs[:row_count], labels[:row_count], **SMALL_SETTINGS, loss="logistic")
    assert roc_auc_score(labels[row_count:], run.model.predict_proba(inputs[row_count:])[:, 1]) > 0.75
    assert "without a search" in " ".join(run.report["notes"])


@pytest.mark.parametrize("seed", [2, 6, 7])
def test_fit_rejects_9_positives(seed):
    inputs, labels, row_count = make_imbalanced_data(seed)
    with pytest.raises(InputError, match="only one class with 10 or more subjects"):
        dgd_mpi.fit(inputs[: row_count - 1], labels[: row_count - 1], **SMALL_SETTINGS, loss="logistic")
