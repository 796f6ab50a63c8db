"""The bound on one subject's influence on the kernel model's targets."""

import numpy as np
import pytest

from dgd_mpi.data.shards import Shard, create_dataset
from dgd_mpi.data.subjects import Subjects
from dgd_mpi.models.kernel.config import ResidualClippingConfig
from dgd_mpi.models.kernel.residual_clipping import clip_residuals

from support.sharded_datasets import NETWORK

ROW_COUNT = 1500
RNG = np.random.default_rng(0)
INPUTS, NOISE = RNG.normal(size=(ROW_COUNT, 2)), RNG.uniform(-1, 1, ROW_COUNT)


def clip_targets(targets, inputs=INPUTS, weights=None, subject_ids=None, uses_log_link=False):
    """Return the clipped `targets` in their own units, or None if none is clipped."""
    weights = np.ones(ROW_COUNT) if weights is None else weights
    subjects = Subjects(np.arange(ROW_COUNT) if subject_ids is None else subject_ids, np.ones(ROW_COUNT))
    mean = np.average(targets, weights=weights)
    offset, scale = (0, mean) if uses_log_link else (mean, targets.std())
    table = Shard(inputs, (targets[:, None] - offset) / scale, subjects, weights)
    dataset = create_dataset([table.copy_rows(rows) for rows in np.split(np.arange(ROW_COUNT), 3)], False, NETWORK)
    clipped = clip_residuals(dataset, 2, uses_log_link, NETWORK, 0, ResidualClippingConfig())
    return None if clipped is None else offset + scale * np.concatenate(clipped)[:, 0]


def test_extreme_target_is_bounded_and_its_excess_is_shared():
    targets = np.where(np.arange(ROW_COUNT) == 700, 150, NOISE)
    clipped = clip_targets(targets)
    assert 1 < clipped[700] < 6
    np.testing.assert_allclose(np.delete(clipped - targets, 700), (150 - clipped[700]) / (ROW_COUNT - 1))


def test_large_claims_keep_their_total_under_log_link():
    rng = np.random.default_rng(1)
    claims = (rng.random(ROW_COUNT) < 0.1) * rng.lognormal(7, 2.5, ROW_COUNT)
    clipped = clip_targets(claims, uses_log_link=True)
    assert clipped.sum() == pytest.approx(claims.sum())
    assert clipped.max() / clipped[claims > 0].min() < 0.5 * claims.max() / claims[claims > 0].min()
    assert not clipped[claims == 0].any()


def test_subject_with_many_rows_is_bounded_by_other_subjects():
    is_large = np.arange(ROW_COUNT) < 40
    targets = np.where(is_large, 2.8, NOISE)  # which 40 subjects, or one subject with one row, could keep
    assert clip_targets(targets) is None
    assert clip_targets(targets, subject_ids=np.where(is_large, 0, np.arange(ROW_COUNT)))[is_large].max() < 1.6


def test_heavy_weights_are_not_clipped():
    is_heavy = np.arange(ROW_COUNT) < 6
    assert clip_targets(np.where(is_heavy, 20, NOISE), weights=np.where(is_heavy, 100.0, 1.0)) is None


def test_extreme_target_on_linear_trend_is_not_clipped():
    inputs = np.vstack([[60, 0], INPUTS[1:]])
    assert clip_targets(inputs[:, 0] + NOISE, inputs) is None
