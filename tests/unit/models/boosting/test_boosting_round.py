"""The clipping and the noise of the leaf sums, on boosters with four columns and three sites."""

from dataclasses import replace

import numpy as np
import pytest

from dgd_mpi.data.shards import Shard, create_dataset
from dgd_mpi.data.subjects import Subjects
from dgd_mpi.models.boosting.binned_data import BinnedFold, BinnedShard
from dgd_mpi.models.boosting.booster import Booster
from dgd_mpi.models.boosting.boosting_round import BoostingRound
from dgd_mpi.models.boosting.clipping import estimate_clip_bounds
from dgd_mpi.models.boosting.config import BoostingConfig
from dgd_mpi.models.boosting.secret_streams import SecretStream
from dgd_mpi.models.boosting.tree_shapes import TreeShape
from dgd_mpi.models.boosting.trees import BinMapper, build_edge_table
from dgd_mpi.objectives.losses import HuberLoss, SquaredLoss, TweedieLoss

from support.graphs import create_ring_network

ROW_COUNT = 600
NETWORK = create_ring_network(3)
CONFIG = BoostingConfig(warmup_round_count=0)
TREE_SHAPE = TreeShape(depth=4, trees_per_round=16, bitmask_split_fraction=0, max_bitmask_shift=4)
BIN_MAPPER = BinMapper(np.arange(4), [], [], np.zeros((4, 0)), build_edge_table([np.linspace(0.1, 0.9, 9)] * 4 + [[]]))
SQUARED_LOSS = SquaredLoss()
INPUTS = np.random.default_rng(0).random((ROW_COUNT, 4))
TARGETS = np.random.default_rng(1).standard_normal(ROW_COUNT)


def create_booster(targets=TARGETS, temperature=0.0, key=b"key", subject_ids=None, weights=None, loss=SQUARED_LOSS):
    """Return a booster that starts from scores of 0, with its clip bounds."""
    subject_ids = np.arange(ROW_COUNT) if subject_ids is None else subject_ids
    rows = Shard(INPUTS, targets[:, None], Subjects(subject_ids, np.ones(ROW_COUNT)), weights)
    shards = [replace(rows.copy_rows(indices), row_indices=indices) for indices in np.split(np.arange(ROW_COUNT), 3)]
    binned_shards = [BinnedShard.from_shard(shard, BIN_MAPPER, np.zeros((ROW_COUNT, 1)), 1) for shard in shards]
    streams = [shard.bind_stream(SecretStream(key)) for shard in binned_shards]
    dataset = create_dataset(shards, True, NETWORK)
    fold = BinnedFold(1, BIN_MAPPER, dataset, binned_shards, [], np.zeros(1), loss, [np.zeros(5)] * 3, streams)
    booster = Booster(fold, TREE_SHAPE, False, np.ones(5), temperature, CONFIG)
    (booster.clip_bounds,) = estimate_clip_bounds([binned_shards], [booster.compute_derivatives()], NETWORK)
    return booster


def fit_round(booster):
    round_id = len(booster.round_ensembles) + 1
    booster.add_round(*BoostingRound([booster], round_id, NETWORK, seed=0).fit_trees())
    return booster.round_ensembles[-1]


def predict_rows(booster, inputs=INPUTS):
    scores, bins = np.zeros((1, len(inputs))), BIN_MAPPER.assign_bins(inputs, np.zeros((len(inputs), 1)))
    for ensemble in booster.round_ensembles:
        ensemble.accumulate_scores(scores, bins)
    return scores[0]


@pytest.fixture
def fixed_splits(monkeypatch):
    """Make the splits depend only on the round and the tree, so that boosters differ only in their leaf sums."""

    def propose_splits(self, agent_index, tree_indices, rng, meets_min_count):
        offsets = np.random.default_rng(len(self.round_ensembles)).integers(249, 254, (16, 4))
        return np.stack(np.broadcast_arrays(np.arange(4), offsets[tree_indices], 256), axis=2)

    monkeypatch.setattr(Booster, "propose_splits", propose_splits)


def measure_noise(**options):
    """Return the noise in each row's score after one round."""
    boosters = create_booster(**options), create_booster(**options, temperature=0.5)
    for booster in boosters:
        fit_round(booster)
    return predict_rows(boosters[1]) - predict_rows(boosters[0])


@pytest.mark.parametrize("rows_per_subject", [1, 4])
def test_clip_bounds_are_tenth_largest_magnitudes_rounded_up(rows_per_subject):
    weights = np.random.default_rng(2).lognormal(0, 2, ROW_COUNT)
    booster = create_booster(subject_ids=np.arange(ROW_COUNT) // rows_per_subject, weights=weights)
    magnitudes = np.array([weights * np.abs(TARGETS), weights]).reshape(2, -1, rows_per_subject).sum(axis=2)
    ratios = booster.clip_bounds[0] / np.sort(magnitudes)[:, -10]
    assert ((ratios >= 1) & (ratios < 2**0.25)).all()


@pytest.mark.usefixtures("fixed_splits")
@pytest.mark.parametrize(("row_count", "target", "weight"), [(1, 1e6, 1), (1, 50, 1e6), (40, 50, 1)])
def test_extreme_subject_moves_each_leaf_sum_by_at_most_clip_bound(row_count, target, weight):
    is_extreme = np.arange(ROW_COUNT) < row_count
    options = {"subject_ids": np.arange(ROW_COUNT) * ~is_extreme, "weights": np.where(is_extreme, weight, 1.0)}
    boosters = [create_booster(np.where(is_extreme, sign * target, TARGETS), **options) for sign in (1, -1)]
    high_values, low_values = (
        (trees.leaf_values * trees.leaf_scales[..., None])[np.lexsort(trees.splits[:, :, 1].T)]
        for trees in map(fit_round, boosters)
    )
    gradient_bound = boosters[0].clip_bounds[0, 0]
    # In a leaf of 10 subjects, with 2% for the rounding of leaf values to int8.
    max_step = 1.02 * 2 * gradient_bound / (10 + CONFIG.l2_regularization)
    assert gradient_bound < 3
    assert 0.1 * max_step < (high_values - low_values).max() * 16 / CONFIG.learning_rate < max_step


@pytest.mark.parametrize("loss", [TweedieLoss(1.5), HuberLoss(np.ones(1))], ids=["tweedie", "huber"])
def test_hessians_do_not_depend_on_targets(loss):
    first, second = (create_booster(scale * TARGETS**2, loss=loss).compute_derivatives()[0] for scale in (1, 5))
    assert np.array_equal(first[..., 1], second[..., 1])
    assert not np.array_equal(first[..., 0], second[..., 0])


@pytest.mark.usefixtures("fixed_splits")
def test_noise_repeats_only_with_same_key_and_same_rows():
    noise = measure_noise()
    assert np.array_equal(measure_noise(), noise)
    changed_targets = TARGETS + 0.001 * (np.arange(ROW_COUNT) % 200 == 0)  # one row at each site
    for other_noise in measure_noise(key=b"other"), measure_noise(targets=changed_targets):
        assert np.std(other_noise - noise) > 0.5 * np.std(noise)


@pytest.mark.usefixtures("fixed_splits")
def test_noise_costs_about_temperature_times_generalization_gap():
    temperature, test_inputs = 0.1, np.random.default_rng(3).random((2000, 4))
    exact_booster, noisy_booster = create_booster(), create_booster(temperature=temperature)
    for _ in range(30):
        fit_round(exact_booster)
        fit_round(noisy_booster)
    exact_scores, noisy_scores = (predict_rows(booster, test_inputs) for booster in (exact_booster, noisy_booster))
    # The targets are independent of the inputs, so a score s on a new row adds s^2 to its expected squared error.
    gap = np.mean(TARGETS**2) + np.mean(exact_scores**2) - np.mean((predict_rows(exact_booster) - TARGETS) ** 2)
    cost_ratio = np.mean((noisy_scores - exact_scores) ** 2) / (temperature * gap)
    assert 0.4 < cost_ratio < 1


def reconstruct_targets(booster):
    """Solve for the targets from the stored trees and the inputs. Each leaf value gives one sum of targets."""
    bins, scores = BIN_MAPPER.assign_bins(INPUTS, np.zeros((ROW_COUNT, 1))).astype(int), np.zeros((1, ROW_COUNT))
    equations, sums = [], []
    for trees in booster.round_ensembles:
        for splits, (values,), (scale,) in zip(trees.splits, trees.leaf_values, trees.leaf_scales, strict=True):
            leaf_indices = [8, 4, 2, 1] @ (bins[splits[:, 0]] + splits[:, 1:2] >= 256)
            distinct_values, groups, counts = np.unique(values[leaf_indices], return_inverse=True, return_counts=True)
            masks = groups == np.arange(len(counts))[:, None]
            steps = distinct_values * scale * 16 / CONFIG.learning_rate
            equations.append(masks / np.sqrt(counts)[:, None])
            sums.append((masks @ scores[0] + steps * (counts + CONFIG.l2_regularization)) / np.sqrt(counts))
        trees.accumulate_scores(scores, bins.astype(np.uint8))
    matrix = np.vstack(equations)
    penalty = 0.1 + 2 * booster.noise_temperature * 16 / CONFIG.learning_rate  # the posterior mean, given the noise
    return np.linalg.solve(matrix.T @ matrix + penalty * np.eye(ROW_COUNT), matrix.T @ np.concatenate(sums))


@pytest.mark.slow
def test_noise_raises_error_of_targets_reconstructed_from_trees():
    errors = []
    for temperature in 0.0, 0.05:
        booster = create_booster(temperature=temperature)
        for _ in range(20):
            fit_round(booster)
        errors.append(np.std(reconstruct_targets(booster) - TARGETS))
    assert errors[0] < 0.6
    assert errors[1] > 1.25 * errors[0]
