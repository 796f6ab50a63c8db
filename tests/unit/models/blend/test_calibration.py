"""The shift that gives predictions the weighted total of the targets."""

import numpy as np
import pytest

from dgd_mpi.data.shards import Shard, create_dataset
from dgd_mpi.data.subjects import Subjects
from dgd_mpi.models.blend.calibration import solve_score_shift
from dgd_mpi.objectives.losses import HuberLoss, LogisticLoss, PoissonLoss, SquaredLoss, TweedieLoss

from support.graphs import create_ring_network

RNG = np.random.default_rng(0)
WEIGHTS = RNG.lognormal(size=300)
AMOUNTS = RNG.lognormal(size=(300, 2)) * [1, 3]
CLASSES = np.eye(4)[RNG.choice(4, 300, p=[0.6, 0.3, 0.05, 0.05])]


def solve_shift(scores, targets, loss):
    network = create_ring_network(3)
    rows = Shard(targets, targets, Subjects.from_row_count(300), WEIGHTS)
    dataset = create_dataset([rows.copy_rows(indices) for indices in np.split(np.arange(300), 3)], True, network)
    return solve_score_shift(np.split(scores, 3), dataset, loss, network)


@pytest.mark.parametrize(
    ("loss", "targets"),
    [
        pytest.param(SquaredLoss(), AMOUNTS, id="squared"),
        pytest.param(PoissonLoss(), AMOUNTS, id="poisson"),
        pytest.param(TweedieLoss(1.5), AMOUNTS, id="tweedie"),
        pytest.param(LogisticLoss(), CLASSES[:, :1], id="two-classes"),
        pytest.param(LogisticLoss(), CLASSES, id="four-classes"),
    ],
)
def test_shifted_predictions_have_weighted_total_of_targets(loss, targets):
    scores = np.random.default_rng(1).normal(0, 2, targets.shape)
    predictions = loss.apply_inverse_link(scores + solve_shift(scores, targets, loss))
    assert WEIGHTS @ predictions == pytest.approx(WEIGHTS @ targets, rel=1e-4)


def test_huber_shift_resists_gross_outlier():
    targets = np.full((300, 1), 0.5)
    targets[0] = 1e9
    assert solve_shift(np.zeros((300, 1)), targets, HuberLoss(np.ones(1))) == pytest.approx(0.5, abs=0.01)
