"""Each switch of `BlendConfig` and `BoostingConfig` trains a model without its mechanism."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

import dgd_mpi
from dgd_mpi.backend import SPLIT_CANDIDATE_COUNT
from dgd_mpi.models.blend.config import BlendConfig
from dgd_mpi.models.blend.predictor import BlendPredictor
from dgd_mpi.models.blend.trainer import BlendTrainer
from dgd_mpi.models.boosting.booster import Booster
from dgd_mpi.models.boosting.config import (
    DEEP_TREES,
    MEDIUM_TREES,
    SHALLOW_TREES,
    BoostingConfig,
    DepthCandidate,
    DepthSearchConfig,
    SplitSamplingConfig,
    TreeShapeConfig,
)
from dgd_mpi.models.boosting.split_sampling import THRESHOLD_SPLIT_MASK, SplitSampler
from dgd_mpi.models.boosting.tree_shapes import TreeShape
from dgd_mpi.models.kernel.config import REDUCED_KERNEL_CONFIG, KernelConfig
from dgd_mpi.models.kernel.predictor import KernelPredictor
from dgd_mpi.models.kernel.trainer import KernelTrainer
from dgd_mpi.reporting.run import Run

pytestmark = pytest.mark.usefixtures("skip_explanations")

ROW_COUNT = 600
# Every mechanism is enabled, with a small kernel model and few rounds.
FAST_KERNEL_CONFIG = replace(
    REDUCED_KERNEL_CONFIG,
    search=replace(
        REDUCED_KERNEL_CONFIG.search,
        cv_feature_count=16,
        default_feature_count=16,
        max_feature_count=16,
    ),
)
FAST_CONFIG = BlendConfig(
    kernel=FAST_KERNEL_CONFIG, boosting=BoostingConfig(depth_search=DepthSearchConfig(evaluation_rounds=(0, 4)))
)


@dataclass(frozen=True)
class RecordedFit:
    """A finished run, with every booster that it created and the configuration of its kernel model."""

    run: Run
    boosters: list[Booster]
    kernel_config: KernelConfig

    @property
    def component_names(self):
        return [component["name"] for component in self.run.report["parts"]]

    @property
    def splits(self):
        """The (column, offset, mask) triples of all trees."""
        return np.vstack([trees.splits.reshape(-1, 3) for b in self.boosters for trees in b.round_ensembles])


def replace_nested(config, path, value):
    """Return `config` with the field at the dotted `path` set to `value`."""
    name, _, remaining_path = path.partition(".")
    new_value = replace_nested(getattr(config, name), remaining_path, value) if remaining_path else value
    return replace(config, **{name: new_value})


def generate_step_data():
    """Return inputs, sorted by the first column, and targets that are a step function of them."""
    rng = np.random.default_rng(0)
    inputs = rng.uniform(-2, 2, (ROW_COUNT, 4))
    inputs = inputs[np.argsort(inputs[:, 0])]
    targets = 2.0 * (inputs[:, 0] > 0.3) + 2.0 * (np.floor(2 * inputs[:, 1]) % 2)
    return inputs, targets + 0.1 * rng.standard_normal(ROW_COUNT)


INPUTS, TARGETS = generate_step_data()


def fit_blend(overrides=None, targets=TARGETS, **options):
    """Train on two sites that differ in the first column. `overrides` maps dotted field paths to values."""
    config = FAST_CONFIG
    for path, value in (overrides or {}).items():
        config = replace_nested(config, path, value)
    boosters, kernel_configs = [], []

    def create_trainer(settings):
        return BlendTrainer(settings.features, settings.objective, config)

    def create_booster(*arguments):
        boosters.append(Booster(*arguments))
        return boosters[-1]

    def create_kernel_trainer(*arguments, config):
        kernel_configs.append(config)
        return KernelTrainer(*arguments, config=config)

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr("dgd_mpi.models.blend.trainer.create_blend_trainer", create_trainer)
        monkeypatch.setattr("dgd_mpi.models.blend.trainer.KernelTrainer", create_kernel_trainer)
        monkeypatch.setattr("dgd_mpi.models.boosting.trainer.Booster", create_booster)
        run = dgd_mpi.fit_sites(np.split(INPUTS, 2), np.split(targets, 2), **options)
    assert np.isfinite(run.model.predict(INPUTS)).all()
    (kernel_config,) = kernel_configs
    return RecordedFit(run, boosters, kernel_config)


@pytest.fixture(scope="module")
def baseline():
    return fit_blend()


def create_sampler(**overrides):
    return SplitSampler(TreeShape(5, 16, 0.2, 4), np.full(10, 100), np.ones(10), SplitSamplingConfig(**overrides))


def measure_column_reuse(**overrides):
    """Return the fraction of the candidates on column 0, of 10, after a round that split only on that column."""
    sampler = create_sampler(**overrides)
    sampler.record_splits(np.zeros((16, 5, 3), np.int32))
    return np.mean(sampler.sample_candidates(np.arange(400), np.random.default_rng(0))[:, 0, 0] == 0)


def test_bitmask_splits_off_leaves_only_threshold_splits(baseline):
    fit = fit_blend({"boosting.tree_shape.use_bitmask_splits": False})
    assert (baseline.splits[:, 2] != THRESHOLD_SPLIT_MASK).any()
    assert (fit.splits[:, 2] == THRESHOLD_SPLIT_MASK).all()


@pytest.mark.parametrize(
    "field_name", ["inherited_candidate_count", "adaptive_sampling_fraction", "max_random_split_fraction"]
)
def test_split_sampling_switch_reaches_training(baseline, field_name):
    fit = fit_blend({f"boosting.split_sampling.{field_name}": 0})
    search_splits = [recorded.boosters[0].round_ensembles[-1].splits for recorded in (baseline, fit)]
    assert not np.array_equal(*search_splits)


def test_inherited_candidates_and_adaptive_sampling_off_sample_from_prior():
    assert measure_column_reuse(adaptive_sampling_fraction=0) > 0.4
    assert measure_column_reuse(inherited_candidate_count=0) > 0.4
    reuse_fraction = measure_column_reuse(adaptive_sampling_fraction=0, inherited_candidate_count=0)
    assert reuse_fraction == pytest.approx(0.1, abs=0.01)


def test_random_splits_off_keeps_greedy_splits():
    splits, squared_mean_shift, rng = np.zeros((100, 5, 3), np.int32), np.ones(10), np.random.default_rng(0)
    assert create_sampler().insert_random_splits(splits, squared_mean_shift, rng).any()
    assert not create_sampler(max_random_split_fraction=0).insert_random_splits(splits, squared_mean_shift, rng).any()


def test_oblique_features_off_fits_no_directions(baseline):
    fit = fit_blend({"boosting.binning.max_oblique_feature_count": 0})
    assert baseline.run.model.predictor.bin_mapper.oblique_directions.size
    assert not fit.run.model.predictor.bin_mapper.oblique_directions.size


@pytest.mark.parametrize(("omitted", "depth"), [(SHALLOW_TREES, 5), (MEDIUM_TREES, 8), (DEEP_TREES, 11)])
def test_omitted_depth_candidate_is_not_trained(baseline, omitted, depth):
    candidates = tuple(candidate for candidate in TreeShapeConfig().depth_candidates if candidate != omitted)
    fit = fit_blend({"boosting.tree_shape.depth_candidates": candidates})
    assert {booster.tree_shape.depth for booster in baseline.boosters} == {5, 8, 11}
    assert {booster.tree_shape.depth for booster in fit.boosters} == {5, 8, 11} - {depth}


def test_residual_boosting_off_trains_only_standalone_trees(baseline):
    fit = fit_blend({"boosting.use_residual_boosting": False})
    assert baseline.component_names == ["kernel", "grids", "grids on the kernel"]
    assert fit.component_names == ["kernel", "grids"]
    assert not any(booster.uses_init_score for booster in fit.boosters)


def test_standalone_trees_off_trains_only_residual_trees():
    fit = fit_blend({"boosting.use_standalone_trees": False})
    assert fit.component_names == ["kernel", "grids on the kernel"]
    assert all(booster.uses_init_score for booster in fit.boosters)


def test_both_tree_components_off_returns_kernel_model():
    fit = fit_blend({"boosting.use_standalone_trees": False, "boosting.use_residual_boosting": False})
    assert isinstance(fit.run.model.predictor, KernelPredictor)
    assert not fit.boosters


def test_warmup_off_starts_at_full_learning_rate(baseline):
    fit = fit_blend({"boosting.warmup_round_count": 0})
    scales, baseline_scales = (recorded.boosters[0].round_ensembles[0].leaf_scales for recorded in (fit, baseline))
    config = BoostingConfig()
    np.testing.assert_allclose(scales, baseline_scales * config.learning_rate / config.initial_learning_rate)


@pytest.mark.parametrize("is_enabled", [True, False])
def test_base_score_calibration_switch_controls_prediction_sum(is_enabled):
    counts = np.random.default_rng(1).poisson(np.exp(TARGETS / 2)).astype(float)
    model = fit_blend({"use_base_score_calibration": is_enabled}, counts, loss="poisson").run.model
    assert isinstance(model.predictor, BlendPredictor)
    assert (model.predict(INPUTS).sum() == pytest.approx(counts.sum(), rel=1e-5)) == is_enabled


@pytest.mark.parametrize(("min_row_count", "is_reduced"), [(ROW_COUNT, True), (ROW_COUNT + 1, False), (None, False)])
def test_reduced_kernel_applies_from_min_row_count(min_row_count, is_reduced):
    reduced_config = replace(FAST_KERNEL_CONFIG)
    fit = fit_blend({"reduced_kernel": reduced_config, "min_reduced_kernel_row_count": min_row_count})
    assert fit.kernel_config is (reduced_config if is_reduced else FAST_KERNEL_CONFIG)


@pytest.mark.parametrize(
    ("config_class", "arguments"),
    [
        (SplitSamplingConfig, {"inherited_candidate_count": SPLIT_CANDIDATE_COUNT + 1}),
        (DepthCandidate, {"min_depth": 9, "max_depth": 8}),
        (DepthCandidate, {"max_depth": 17, "min_depth": 5}),
        (TreeShapeConfig, {"depth_candidates": ()}),
        (TreeShapeConfig, {"depth_candidates": (DEEP_TREES, DepthCandidate(12, 12))}),
        (DepthSearchConfig, {"evaluation_rounds": (2, 4)}),
        (DepthSearchConfig, {"evaluation_rounds": (0, 4, 4)}),
    ],
)
def test_invalid_config_error_names_field(config_class, arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        config_class(**arguments)
