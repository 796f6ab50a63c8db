"""A target that holds strings is a column of class labels."""

import numpy as np
import pytest

import dgd_mpi
from dgd_mpi import InputError

from support.datasets import make_smooth_data

FAST_OPTIONS = {"simulate": 3, "n_features": 32, "gamma": 0.2}
INPUTS, TARGETS = make_smooth_data(900)
LABELS = np.where(TARGETS > 0.5, "high", "None")


def test_fit_selects_logistic_loss_for_string_target():
    run = dgd_mpi.fit(INPUTS, LABELS, iterations=100, **FAST_OPTIONS)
    assert run.model.classes == ["high", "None"]
    assert run.report["settings"]["loss"] == "logistic"
    assert np.mean(run.predict(INPUTS) == LABELS) > 0.8


def test_fit_rejects_rare_strings_in_numeric_target():
    with pytest.raises(InputError, match=r"row 4, column 'y': 'lost' is not a number"):
        dgd_mpi.fit(INPUTS, [1, 0, 1, "lost"] * 2 + [0, 1] * 446, **FAST_OPTIONS)


def test_fit_rejects_conjugate_gradients_for_string_target():
    with pytest.raises(InputError, match=r"holds strings.*--method cg needs the squared loss"):
        dgd_mpi.fit(INPUTS, LABELS, method="cg", **FAST_OPTIONS)


def test_classifier_keeps_rare_label_with_zero_probability():
    labels = np.where(TARGETS > 0.5, "007", "7").astype(object)
    labels[:3] = "NA"
    with pytest.warns(UserWarning, match=r"\['NA'\] have too few subjects"):
        classifier = dgd_mpi.DecentralisedClassifier(2, n_features=32, gamma=0.2, iterations=100).fit(INPUTS, labels)
    assert classifier.classes_.tolist() == ["007", "7", "NA"]
    assert classifier.score(INPUTS, labels) > 0.8
    assert not classifier.predict_proba(INPUTS)[:, 2].any()
