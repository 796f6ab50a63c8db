"""The kernel model on tables with an extreme input or target."""

import numpy as np
import pytest

import dgd_mpi

from support.datasets import make_smooth_data
from support.references import compute_rmse
from support.smooth_problem import INPUTS, SMALL_SETTINGS, TARGETS, TEST_INPUTS, TEST_TARGETS


@pytest.fixture(scope="module")
def input_outlier_model():
    inputs, targets = make_smooth_data(1200)
    inputs[7, 0] = 1e6
    return dgd_mpi.fit(inputs, targets + inputs[:, 2], **SMALL_SETTINGS).model


def test_fit_learns_column_with_input_outlier(input_outlier_model):
    assert compute_rmse(input_outlier_model.predict(TEST_INPUTS), TEST_TARGETS + TEST_INPUTS[:, 2]) < 0.15


@pytest.mark.filterwarnings("ignore::dgd_mpi.errors.UnfamiliarInputWarning")
def test_predict_is_bounded_for_input_outlier(input_outlier_model):
    assert abs(input_outlier_model.predict([[0, 0, -9999]])[0]) < 100


@pytest.mark.slow
@pytest.mark.usefixtures("skip_explanations")
def test_huber_loss_ignores_target_outlier_in_either_split():
    is_validation_row = []  # in the first fold
    for row_index in range(4, 12):
        targets = np.where(np.arange(len(TARGETS)) == row_index, -99999, TARGETS)
        run = dgd_mpi.fit(INPUTS, targets, **SMALL_SETTINGS, loss="huber")
        assert compute_rmse(run.predict(TEST_INPUTS), TEST_TARGETS) < 0.15
        is_validation_row.append(run.history[0]["validation_rmse"] > 100)
    assert set(is_validation_row) == {True, False}
