"""Each switch of `SearchConfig` disables its mechanism, on a table where the default configuration uses it."""

from dataclasses import replace

import numpy as np
import pytest

from dgd_mpi.config.model import FeatureSettings
from dgd_mpi.data.sampling import RowSampler
from dgd_mpi.data.shards import Shard, create_dataset
from dgd_mpi.data.subjects import Subjects
from dgd_mpi.graphs.gossip import gossip_matrix
from dgd_mpi.models.kernel.search.config import FULL_BUDGET, REDUCED_BUDGET, SearchConfig
from dgd_mpi.models.kernel.search.feature_map_factory import FeatureMapFactory
from dgd_mpi.models.kernel.search.fixed_feature_map import create_fixed_kernel
from dgd_mpi.models.kernel.search.kernel_search import KernelSearch, ScoredKernel
from dgd_mpi.models.kernel.search.metric_learning import learn_metric
from dgd_mpi.models.kernel.search.model_space import ModelSpaceSelector
from dgd_mpi.models.kernel.search.ridge_cv import RidgeCVResult
from dgd_mpi.models.kernel.search.search_data import SearchData
from dgd_mpi.network.simulator import Simulator
from dgd_mpi.splitting.splitter import Fold

AGENT_COUNT = 2
ROW_COUNT = 900
TRAINING_ROW_COUNT = 600
NETWORK = Simulator(gossip_matrix("path", AGENT_COUNT))
SMALL_CONFIG = replace(
    FULL_BUDGET,
    cv_feature_count=48,
    spec_search_feature_count=48,
    default_feature_count=128,
    max_feature_count=256,
    metric=replace(FULL_BUDGET.metric, max_iterations=10),
)


def override_section(section_name, config=SMALL_CONFIG, **changes):
    return replace(config, **{section_name: replace(getattr(config, section_name), **changes)})


def sample_inputs(column_count):
    return np.random.default_rng(0).standard_normal((ROW_COUNT, column_count))


def standardize(values):
    return (values - values.mean(axis=0)) / values.std(axis=0)


def create_dataset_and_fold(inputs, signal, times=None):
    targets = standardize(signal)[:, None] + 0.05 * np.random.default_rng(1).standard_normal((ROW_COUNT, 1))

    def select_rows(row_indices):
        shards = [
            Shard(
                inputs[indices],
                targets[indices],
                Subjects.from_row_count(len(indices)),
                times=None if times is None else times[indices],
            )
            for indices in np.array_split(row_indices, AGENT_COUNT)
        ]
        return create_dataset(shards, False, NETWORK)

    all_indices = np.arange(ROW_COUNT)
    return select_rows(all_indices), Fold(*map(select_rows, np.split(all_indices, [TRAINING_ROW_COUNT])))


def select_model_space(config, inputs, signal, times=None):
    dataset, fold = create_dataset_and_fold(inputs, signal, times)
    selector = ModelSpaceSelector(
        settings=FeatureSettings(features="landmarks"),
        search_config=config,
        feature_kind="landmarks",
        uses_whitening=True,
        transform_targets=lambda targets: targets,
        is_serially_dependent=False,
        sampler=RowSampler(np.zeros(dataset.column_count), NETWORK, 0),
        calendar_day_indices=np.empty(0, int),
        network=NETWORK,
        seed=0,
    )
    return selector.select_model_space(dataset, [fold])


def create_kernel_search(config, inputs, signal):
    dataset, fold = create_dataset_and_fold(inputs, signal)
    search_data = SearchData.from_sample(dataset, np.zeros(dataset.column_count))
    map_factory = FeatureMapFactory.from_search_data("landmarks", search_data, NETWORK, 0, config.mixture)
    search = KernelSearch(map_factory, config.cv_feature_count, [fold], NETWORK, config)
    metric = np.full(dataset.column_count, dataset.column_count**-0.5)
    return search, search.create_kernel_spec("matern", 1.0, metric, np.zeros(dataset.column_count))


def test_budgets_are_defaults_and_a_smaller_variant():
    assert SearchConfig() == FULL_BUDGET
    assert REDUCED_BUDGET.sample_row_count < FULL_BUDGET.sample_row_count
    assert REDUCED_BUDGET.ridge == FULL_BUDGET.ridge


@pytest.mark.parametrize("enabled", [True, False])
def test_asinh_switch_controls_transform_of_log_normal_columns(enabled):
    log_inputs = sample_inputs(2)
    inputs = np.exp(2 * log_inputs)
    space = select_model_space(
        override_section("asinh", enabled=enabled), inputs / inputs.std(axis=0), np.sin(2 * log_inputs[:, 0])
    )
    assert space.column_transform.asinh_parameters[1].any() == enabled


@pytest.mark.parametrize(("enabled", "expected_column_count"), [(True, 1), (False, 12)])
def test_screening_switch_controls_removal_of_irrelevant_columns(enabled, expected_column_count):
    inputs = sample_inputs(12)
    config = override_section("metric", learn_diagonal=False, learn_full=False)
    space = select_model_space(override_section("screening", config, enabled=enabled), inputs, np.sin(2 * inputs[:, 3]))
    assert np.count_nonzero(space.feature_map.compute_column_weights()) == expected_column_count


@pytest.mark.parametrize("first_stage_landmark_count", [128, 24], ids=["one_stage", "two_stages"])
@pytest.mark.parametrize(
    ("learn_diagonal", "learn_full", "expected_kind"),
    [(True, True, "full"), (True, False, "diagonal"), (False, True, "full"), (False, False, "euclidean")],
)
def test_metric_switches_control_metric_kind(learn_diagonal, learn_full, expected_kind, first_stage_landmark_count):
    inputs = sample_inputs(3)
    config = override_section(
        "metric",
        learn_diagonal=learn_diagonal,
        learn_full=learn_full,
        first_stage_landmark_count=first_stage_landmark_count,
    )
    space = select_model_space(config, inputs, np.sin(2 * (inputs[:, 0] - inputs[:, 1])))
    assert space.hyperparameters.metric == expected_kind


@pytest.mark.parametrize("learn_diagonal", [True, False])
def test_diagonal_switch_controls_column_weights(learn_diagonal):
    inputs = sample_inputs(3)
    config = override_section("metric", learn_diagonal=learn_diagonal)
    search, spec = create_kernel_search(config, inputs, np.sin(3 * inputs[:, 0]))
    metric = learn_metric(spec, search.folds[0], config, False, search.map_factory)
    assert np.array_equal(metric, spec.metric) != learn_diagonal


@pytest.mark.parametrize("max_resamples", [0, 2])
def test_max_landmark_resamples_limits_mixture_fits(monkeypatch, max_resamples):
    inputs = sample_inputs(3)
    config = override_section(
        "metric", first_stage_landmark_count=24, resample_ratio=0, max_landmark_resamples=max_resamples
    )
    search, spec = create_kernel_search(config, inputs, np.sin(3 * inputs[:, 0]))
    fitted_metrics, fit_landmark_sampler = [], FeatureMapFactory.fit_landmark_sampler

    def record_fit(map_factory, metric):
        fitted_metrics.append(metric)
        return fit_landmark_sampler(map_factory, metric)

    monkeypatch.setattr(FeatureMapFactory, "fit_landmark_sampler", record_fit)
    learn_metric(spec, search.folds[0], config, False, search.map_factory)
    assert len(fitted_metrics) == 1 + max_resamples  # the second stage always starts with one fit


@pytest.mark.parametrize(
    ("kernel_names", "expected_kernel"), [(("laplace", "gaussian"), "gaussian"), (("laplace",), "laplace")]
)
def test_single_kernel_name_disables_kernel_selection(kernel_names, expected_kernel):
    inputs = sample_inputs(2)
    config = override_section("kernel", kernel_names=kernel_names)
    space = select_model_space(config, inputs, np.sin(inputs[:, 0]) * inputs[:, 1])
    assert space.hyperparameters.kernel == expected_kernel


@pytest.mark.parametrize(
    ("matern_error", "changes", "expected_kernel"),
    [
        (1.005, {"rank_limited_error_factor": 1}, "matern"),
        (1.005, {"rank_limited_error_factor": 1, "gaussian_error_factor": 1}, "gaussian"),
        (1.02, {}, "matern"),
        (1.02, {"rank_limited_error_factor": 1}, "gaussian"),
    ],
)
def test_error_factors_of_one_select_smallest_error(monkeypatch, matern_error, changes, expected_kernel):
    inputs = sample_inputs(2)
    search, spec = create_kernel_search(override_section("kernel", **changes), inputs, inputs[:, 0])

    def evaluate_kernel(_, kernel_spec):
        errors = np.array([matern_error if kernel_spec.kernel == "matern" else 1.0])
        return ScoredKernel(kernel_spec, RidgeCVResult(1.0, errors, errors))

    monkeypatch.setattr(KernelSearch, "evaluate_kernel", evaluate_kernel)
    monkeypatch.setattr(KernelSearch, "_refine_scale_and_trend", lambda _, best: replace(best, half_rank_error_ratio=2))
    best = search.refine_selection(search.select_best_kernel(spec, ["matern", "gaussian"]))
    assert best.kernel_spec.kernel == expected_kernel


@pytest.mark.parametrize("enabled", [True, False])
def test_trend_switch_controls_linear_features(enabled):
    inputs = sample_inputs(2)
    space = select_model_space(override_section("trend", enabled=enabled), inputs, inputs[:, 0] + np.sin(inputs[:, 1]))
    assert space.feature_map.has_trend == enabled


@pytest.mark.parametrize("enabled", [True, False])
def test_time_switch_controls_treatment_of_time_column(enabled):
    times = np.arange(ROW_COUNT, dtype=float)
    inputs = np.column_stack([standardize(times), sample_inputs(1)])
    space = select_model_space(override_section("time", enabled=enabled), inputs, np.sin(2 * inputs[:, 1]), times)
    is_unchanged = np.array_equal(space.column_transform(inputs), inputs)
    assert is_unchanged != enabled


@pytest.mark.parametrize(("enabled", "expected_bound"), [(True, 40), (False, np.inf)])
def test_clipping_switch_controls_clip_bounds(enabled, expected_bound):
    inputs = sample_inputs(2)
    space = select_model_space(override_section("clipping", enabled=enabled), inputs, np.sin(2 * inputs[:, 0]))
    assert np.all(space.feature_map.clip_bound == expected_bound)


@pytest.mark.parametrize(("max_feature_count", "expected_count"), [(256, 256), (128, 128)])
def test_max_feature_count_controls_growth(max_feature_count, expected_count):
    inputs = sample_inputs(2)
    config = replace(SMALL_CONFIG, reference_row_count=100, max_feature_count=max_feature_count)
    space = select_model_space(config, inputs, np.sin(3 * inputs[:, 0]) * np.cos(3 * inputs[:, 1]))
    assert space.feature_map.feature_count == expected_count


def test_disabled_growth_does_not_round_feature_count_up():
    config = replace(FULL_BUDGET, default_feature_count=100, max_feature_count=100)
    assert config.select_feature_count(10**6, 4, half_rank_error_ratio=2) == 100


@pytest.mark.parametrize(("error_ratio", "expected_count"), [(1.005, 512), (0, 1024)])
def test_rank_saturated_error_ratio_controls_reduction(error_ratio, expected_count):
    config = replace(FULL_BUDGET, rank_saturated_error_ratio=error_ratio)
    assert config.select_feature_count(20_000, 4, half_rank_error_ratio=1) == expected_count


@pytest.mark.parametrize(
    ("config", "expected_bound", "has_trend", "expected_scale"),
    [(SMALL_CONFIG, 40, True, 0.3), (SMALL_CONFIG.without_preprocessing(), np.inf, False, 1.0)],
    ids=["default", "without_preprocessing"],
)
def test_without_preprocessing_changes_fixed_kernel(config, expected_bound, has_trend, expected_scale):
    inputs = sample_inputs(2)
    dataset, _ = create_dataset_and_fold(inputs, inputs[:, 0])
    search_data = SearchData.from_sample(dataset, np.zeros(2))
    kernel = create_fixed_kernel(FeatureSettings(), config, "landmarks", search_data, ROW_COUNT, NETWORK, 0)
    feature_map = kernel.build_feature_map()
    assert np.all(feature_map.clip_bound == expected_bound)
    assert feature_map.has_trend == has_trend
    assert kernel.kernel_spec.scale == expected_scale
    assert feature_map.feature_count == config.default_feature_count
