"""Targets from 0 to 1: indicators and proportions."""

import numpy as np
import pytest

import dgd_mpi

FAST_OPTIONS = {"simulate": 2, "features": "linear", "model": "kernel", "no_calibration": True}
_RNG = np.random.default_rng(0)
INPUTS = _RNG.uniform(-2, 2, (600, 1))
PROBABILITIES = 1 / (1 + np.exp(-3 * INPUTS[:, 0]))
INDICATORS, PROPORTIONS = (_RNG.binomial(trial_count, PROBABILITIES) / trial_count for trial_count in (1, 20))


@pytest.mark.parametrize("targets", [INDICATORS, PROPORTIONS], ids=["indicators", "proportions"])
def test_saved_model_predicts_proportion_within_unit_interval(targets, tmp_path):
    dgd_mpi.fit(INPUTS, targets, **FAST_OPTIONS).model.save(tmp_path / "model.npz")
    model = dgd_mpi.load(tmp_path / "model.npz")
    for values in (model.predict(INPUTS), np.array(model.predict_interval(INPUTS, 0.8))):
        assert (values.min(), values.max()) == (0, 1)


def test_target_divided_by_its_maximum_is_not_clipped_at_one():
    scale = INPUTS.max() + 2
    run = dgd_mpi.fit(INPUTS, (INPUTS[:, 0] + 2) / scale, **FAST_OPTIONS)
    assert run.predict([[2.4]]) == pytest.approx(4.4 / scale, rel=0.01)


def test_classifier_accepts_string_labels_that_spell_fractions():
    labels = np.where(INPUTS[:, 0] > 0, "0.75", "0.25")
    classifier = dgd_mpi.DecentralisedClassifier(2, model="kernel", features="linear", iterations=20)
    assert classifier.fit(INPUTS, labels).predict([[-1], [1]]).tolist() == ["0.25", "0.75"]
