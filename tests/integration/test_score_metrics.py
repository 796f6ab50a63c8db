"""`dgd_mpi.score` computes metrics from aggregated sums. They must equal scikit-learn's on the pooled rows."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import dgd_mpi
from dgd_mpi import InputError

from support.processes import FIXTURES_DIRECTORY
from support.scoring_tables import INPUT_COLUMNS, SMALL_KERNEL, TEST_TABLE, TRAINING_TABLE

TEST_WEIGHTS = TEST_TABLE["w"]
TEST_TABLES_BY_SITE = {"north": TEST_TABLE[:400], "south": TEST_TABLE[400:]}


def fit_target(target, **keywords):
    return dgd_mpi.fit(TRAINING_TABLE[INPUT_COLUMNS], TRAINING_TABLE[target], simulate=3, **SMALL_KERNEL | keywords)


def predict_training_mean(target):
    return np.full(len(TEST_TABLE), TRAINING_TABLE[target].mean())


@pytest.fixture(scope="module")
def run():
    return fit_target("y")


@pytest.fixture(scope="module")
def weighted_scores(run):
    return dgd_mpi.score(run, TEST_TABLE, weight_column="w")


def test_weighted_regression_metrics_match_scikit_learn(run, weighted_scores):
    predictions = run.predict(TEST_TABLE)
    for key, compute_metric in [
        ("rmse", metrics.root_mean_squared_error),
        ("mae", metrics.mean_absolute_error),
        ("r2", metrics.r2_score),
    ]:
        expected = compute_metric(TEST_TABLE["y"], predictions, sample_weight=TEST_WEIGHTS)
        assert weighted_scores[key] == pytest.approx(expected), key


def test_sample_weight_equals_weight_column(run, weighted_scores):
    scores = dgd_mpi.score(run, TEST_TABLE[INPUT_COLUMNS], TEST_TABLE["y"], sample_weight=TEST_WEIGHTS)
    assert scores["rmse"] == weighted_scores["rmse"]


def test_regression_baseline_predicts_training_mean(weighted_scores):
    expected = metrics.root_mean_squared_error(TEST_TABLE["y"], predict_training_mean("y"), sample_weight=TEST_WEIGHTS)
    assert weighted_scores["baseline"]["rmse"] == pytest.approx(expected)


def test_interval_metrics_are_weighted_means(run, weighted_scores):
    lower, upper = run.predict_interval(TEST_TABLE)
    is_covered = (lower <= TEST_TABLE["y"]) & (TEST_TABLE["y"] <= upper)
    assert weighted_scores["coverage"] == pytest.approx(np.average(is_covered, weights=TEST_WEIGHTS))
    assert weighted_scores["width"] == pytest.approx(np.average(upper - lower, weights=TEST_WEIGHTS))


def test_predictions_are_clipped_for_non_negative_target(tmp_path):
    run = fit_target("y", features="linear", n_features=None, gamma=None, out=tmp_path)
    assert (dgd_mpi.load(tmp_path).predict(TEST_TABLE) == 0).mean() > 0.05
    assert min(run.predict(TEST_TABLE).min(), run.predict_interval(TEST_TABLE)[0].min()) == 0


def test_predictions_are_not_clipped_after_one_negative_target():
    targets = TRAINING_TABLE["y"].where(TRAINING_TABLE.index > 0, -0.1)
    assert dgd_mpi.fit(TRAINING_TABLE[INPUT_COLUMNS], targets, features="linear").predict(TEST_TABLE).min() < -0.1


@pytest.mark.parametrize(
    ("keywords", "power"),
    [({"loss": "poisson"}, 1), ({"loss": "tweedie", "tweedie_power": 1.3}, 1.3)],
    ids=["poisson", "tweedie"],
)
def test_saved_log_link_model_is_scored_by_deviance(keywords, power, tmp_path):
    run, actual = fit_target("visits", out=tmp_path, **keywords), TEST_TABLE["visits"]
    predictions, scores = dgd_mpi.load(tmp_path).predict(TEST_TABLE), dgd_mpi.score(tmp_path, TEST_TABLE)
    assert predictions.mean() == pytest.approx(actual.mean(), rel=0.1)
    assert scores["deviance"] == pytest.approx(metrics.mean_tweedie_deviance(actual, predictions, power=power))
    baseline_deviance = metrics.mean_tweedie_deviance(actual, predict_training_mean("visits"), power=power)
    assert scores["baseline"]["deviance"] == pytest.approx(baseline_deviance)
    assert run.report["held_out_scores"]["deviance"] == pytest.approx(scores["deviance"], rel=0.2)
    assert "Predicting the mean gives deviance" in run.summary()


@pytest.fixture(scope="module", params=["ill", "kind"], ids=["binary", "multiclass"])
def class_column(request):
    return request.param


@pytest.fixture(scope="module")
def classifier_run(class_column):
    return fit_target(class_column, loss="logistic")


@pytest.fixture(scope="module")
def classifier_scores(classifier_run):
    return dgd_mpi.score(classifier_run, TEST_TABLES_BY_SITE, weight_column="w")


def test_classification_metrics_match_scikit_learn(classifier_run, classifier_scores, class_column):
    scored_tables = [(classifier_scores, TEST_TABLE)]
    scored_tables += [(classifier_scores["sites"][site], table) for site, table in TEST_TABLES_BY_SITE.items()]
    for scores, table in scored_tables:
        actual, weights = table[class_column], table["w"]
        probabilities = classifier_run.model.predict_proba(table)
        assert scores["log_loss"] == pytest.approx(metrics.log_loss(actual, probabilities, sample_weight=weights))
        ranking_scores = probabilities[:, 1] if class_column == "ill" else probabilities
        expected_auc = metrics.roc_auc_score(actual, ranking_scores, multi_class="ovr", sample_weight=weights)
        assert scores["auc"] == pytest.approx(expected_auc, abs=2e-4)
        expected_accuracy = metrics.accuracy_score(actual, classifier_run.predict(table), sample_weight=weights)
        assert scores["accuracy"] == pytest.approx(expected_accuracy)


def test_confusion_matrix_matches_scikit_learn(classifier_run, classifier_scores, class_column):
    predictions = classifier_run.predict(TEST_TABLE)
    expected = metrics.confusion_matrix(TEST_TABLE[class_column], predictions, sample_weight=TEST_WEIGHTS)
    assert classifier_scores["confusion"] == expected.tolist()


def test_classification_baseline_predicts_class_priors(classifier_scores, class_column):
    actual, baseline = TEST_TABLE[class_column], classifier_scores["baseline"]
    priors = TRAINING_TABLE[class_column].value_counts(normalize=True).sort_index()
    expected_log_loss = metrics.log_loss(actual, np.tile(priors, (len(actual), 1)), sample_weight=TEST_WEIGHTS)
    assert baseline["log_loss"] == pytest.approx(expected_log_loss)
    assert baseline["accuracy"] == pytest.approx(np.average(actual == priors.idxmax(), weights=TEST_WEIGHTS))


def test_validation_auc_estimates_test_auc(classifier_run, classifier_scores):
    assert classifier_run.report["held_out_scores"]["auc"] == pytest.approx(classifier_scores["auc"], abs=0.08)


def test_summary_has_r2_only_for_regression(run, classifier_run):
    assert "R^2" in run.summary()
    assert "R^2" not in classifier_run.summary()


def test_score_groups_table_by_site_column(run):
    site_scores = dgd_mpi.score(run, TEST_TABLE, site_column="kind")["sites"]
    expected = np.square(run.predict(TEST_TABLE) - TEST_TABLE["y"]).groupby(TEST_TABLE["kind"]).mean().to_dict()
    assert {site: scores["rmse"] ** 2 for site, scores in site_scores.items()} == pytest.approx(expected)


def test_format_1_baseline_predicts_mean_of_scored_rows():
    fixture_directory = FIXTURES_DIRECTORY / "format-1"
    scores = dgd_mpi.score(fixture_directory / "finished", fixture_directory / "table.csv")
    actual = pd.read_csv(fixture_directory / "table.csv")["y"]
    predictions = np.loadtxt(fixture_directory / "predictions.txt")
    assert scores["rmse"] == pytest.approx(metrics.root_mean_squared_error(actual, predictions))
    assert scores["baseline"]["rmse"] == pytest.approx(actual.std(ddof=0))
    assert "coverage" not in scores


@pytest.mark.parametrize(
    ("data", "keywords", "message"),
    [
        pytest.param(TEST_TABLE[INPUT_COLUMNS], {}, "no column 'y'", id="no-target"),
        pytest.param(TEST_TABLE, {"level": 90}, "between 0 and 1", id="level"),
        pytest.param(TEST_TABLE, {"weight_column": "absent"}, "absent", id="no-weight-column"),
        pytest.param(TEST_TABLE.assign(w=0), {"weight_column": "w"}, "weight", id="zero-weights"),
        pytest.param(
            {"one": TEST_TABLE, "two": TEST_TABLE}, {"site_column": "kind"}, "each site has its own", id="site-column"
        ),
    ],
)
def test_score_rejects_invalid_input(run, data, keywords, message):
    with pytest.raises(InputError, match=message):
        dgd_mpi.score(run, data, **keywords)
