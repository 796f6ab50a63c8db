"""The allowance that the model size and the noise share."""

from types import SimpleNamespace

import numpy as np
import pytest

from dgd_mpi.models.boosting.binned_data import BinnedShard
from dgd_mpi.models.boosting.booster import _sum_errors
from dgd_mpi.models.boosting.config import PrivacyConfig
from dgd_mpi.models.boosting.depth_search import Trial, _estimate_loss, _select_smallest_model
from dgd_mpi.models.boosting.privacy_allowance import LossEstimate, PrivacyAllowance
from dgd_mpi.models.boosting.tree_shapes import TreeShape
from dgd_mpi.objectives.losses import LogisticLoss, SquaredLoss
from dgd_mpi.privacy.policy import PrivacyPolicy

ALLOWANCE = PrivacyAllowance(0.02, PrivacyConfig())


def create_trial(depth, validation_losses, standard_error, training_loss):
    booster = SimpleNamespace(
        tree_shape=TreeShape(depth, 16, 0, 4), leaf_count=2**depth, output_count=1, uses_init_score=False
    )
    loss_by_round = {count: LossEstimate(loss, standard_error) for count, loss in validation_losses.items()}
    return Trial([booster], 1, 270, loss_by_round, dict.fromkeys(loss_by_round, LossEstimate(training_loss, 0)))


def select_model(allowance=ALLOWANCE, standard_error=0.05, training_loss=0.7, is_time_split=False):
    deep_trial = create_trial(8, {0: 2, 10: 1.001, 20: 1}, standard_error, training_loss)
    shallow_trial = create_trial(5, {0: 2, 10: 1.011, 20: 1.008, 40: 1.007}, standard_error, training_loss)
    return _select_smallest_model(deep_trial, [shallow_trial, deep_trial], allowance, is_time_split)


@pytest.mark.parametrize(
    ("level", "loss", "expected"),
    [("secure", SquaredLoss(), 0.0201), ("secure", LogisticLoss(), 0.01), ("none", SquaredLoss(), 0)],
)
def test_allowance_is_one_percent_of_reported_error(level, loss, expected):
    allowance = PrivacyAllowance.from_policy(PrivacyPolicy.from_level(level), loss, PrivacyConfig())
    assert allowance.loss_fraction == pytest.approx(expected)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        pytest.param({}, (5, 20), id="within-share-of-allowance"),
        pytest.param({"standard_error": 0.002}, (8, 10), id="within-standard-error"),
        pytest.param({"allowance": PrivacyAllowance(0, PrivacyConfig())}, (8, 20), id="no-allowance"),
    ],
)
def test_search_selects_smallest_model(options, expected):
    trial = select_model(**options)
    assert (trial.tree_shape.depth, trial.selected_round_count) == expected


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        pytest.param({}, (0.02 - 0.008) / (1.008 - 0.7 + 2 * 0.05), id="measured-gap"),
        pytest.param({"is_time_split": True}, 0.02 - 0.008, id="time-split"),
        pytest.param({"training_loss": 5}, (0.02 - 0.008) / 0.05, id="negative-gap"),
    ],
)
def test_final_temperature_spends_remaining_allowance(options, expected):
    assert select_model(**options).final_temperature == pytest.approx(expected)


def test_standard_error_of_loss_counts_subjects_not_rows():
    residuals, unused = np.random.default_rng(0).standard_normal(50), np.empty(0)
    subject_ids = np.arange(200) // 4
    shard = BinnedShard(unused, unused, residuals[subject_ids, None], np.ones(200), unused, subject_ids, unused)
    losses = residuals**2 / 2
    estimate = _estimate_loss(_sum_errors(shard, np.zeros((1, 200)), SquaredLoss()))
    assert estimate == pytest.approx((losses.mean(), losses.std() / 50**0.5))
