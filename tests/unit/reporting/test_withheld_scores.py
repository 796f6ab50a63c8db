"""The summary and the HTML page for reports whose scores are withheld for privacy."""

import re
from dataclasses import replace

import numpy as np
import pytest

import dgd_mpi
from dgd_mpi.reporting.html.page import render_page
from dgd_mpi.reporting.html.saved_run import read_run
from dgd_mpi.reporting.scores import MISSING_SCORE_TEXT, format_score
from dgd_mpi.reporting.summary.metrics import format_evaluation
from dgd_mpi.reporting.summary.model import build_component_rows
from dgd_mpi.reporting.summary.run_summary import format_summary
from dgd_mpi.schema.scores import BaselineScores, EvaluationReport, Scores
from dgd_mpi.schema.sites import SiteMetrics

from support.blends import reduce_blend_budget


def sample_rows(row_count):
    rng = np.random.default_rng(7)
    inputs = rng.uniform(-1, 1, (row_count, 2))
    return inputs, inputs[:, 0] + (inputs[:, 1] > 0) + 0.1 * rng.normal(size=row_count)


def fit_small_regression(output_directory):
    return dgd_mpi.fit(*sample_rows(40), simulate=3, out=output_directory)


def fit_small_classification(output_directory):
    inputs, _ = sample_rows(40)
    return dgd_mpi.fit(
        inputs, np.where(inputs[:, 0] > 0, "high", "low"), loss="logistic", simulate=3, out=output_directory
    )


def fit_with_dominant_weight(output_directory):
    inputs, targets = sample_rows(400)
    weights = np.where(np.arange(400) == 1, 300.0, 1.0)
    return dgd_mpi.fit(inputs, targets, sample_weight=weights, simulate=2, out=output_directory)


def assert_no_missing_value_text(text):
    assert not re.search(r"\b(None|nan)\b", re.sub(r'src="[^"]*"', "", text))


@pytest.fixture(scope="module")
def blend_run(tmp_path_factory):
    """A blend with every score released."""
    output_directory = tmp_path_factory.mktemp("blend") / "run"
    with pytest.MonkeyPatch.context() as monkeypatch:
        reduce_blend_budget(monkeypatch, max_round_count=12)
        dgd_mpi.fit(*sample_rows(300), simulate=2, out=output_directory)
    return read_run(output_directory)


def test_format_score_distinguishes_zero_from_none():
    assert format_score(0.0) == "0"
    assert format_score(0.25, "{:.0%}".format) == "25%"
    assert format_score(None, "{:.0%}".format) == MISSING_SCORE_TEXT
    assert format_score(None, missing_text="<10") == "<10"


@pytest.mark.parametrize(
    "fit_model",
    [
        fit_small_regression,
        pytest.param(fit_small_classification, marks=pytest.mark.slow),
        pytest.param(fit_with_dominant_weight, marks=pytest.mark.slow),
    ],
)
def test_default_model_reports_withheld_validation_scores(tmp_path, fit_model):
    run = fit_model(tmp_path / "run")
    saved_run = read_run(tmp_path / "run")
    assert saved_run.report.is_validation_withheld
    assert saved_run.report.training.components

    for text in run.summary(), render_page([saved_run]):
        assert "are withheld for privacy" in text
        assert "validation RMSE is withheld" in text
        assert "no validation rows" not in text
        assert_no_missing_value_text(text)


def test_component_rmse_is_withheld_with_blend_rmse(blend_run):
    released_rows = build_component_rows(blend_run.report)[1:]
    withheld_rows = build_component_rows(replace(blend_run.report, validation_rmse=None))[1:]
    assert all(float(rmse) > 0 for _, _, rmse, _ in released_rows)
    assert {rmse for _, _, rmse, _ in withheld_rows} == {MISSING_SCORE_TEXT}


def test_summary_distinguishes_missing_validation_rows_from_withheld_scores():
    summary = dgd_mpi.fit(*sample_rows(40), simulate=3, plain=True, features="linear", iterations=3).summary()
    assert "there are no validation rows" in summary
    assert "withheld" not in summary


@pytest.mark.parametrize("field_name", ["validation_rmse", "kernel_rmse", "local_only_rmse", "validation_scores"])
def test_summary_accepts_withheld_site_score(blend_run, field_name):
    first_site, *other_sites = blend_run.report.sites
    first_site = replace(first_site, metrics=replace(first_site.metrics, **{field_name: None}))
    report = replace(blend_run.report, sites=[first_site, *other_sites])
    assert_no_missing_value_text(format_summary(report.to_dict()))


def test_comparison_page_accepts_run_without_any_score(blend_run):
    report = blend_run.report
    report = replace(
        report,
        validation_rmse=None,
        validation_r2=None,
        validation_scores=None,
        baselines=None,
        training=replace(report.training, training_rmse=None),
        sites=[replace(site, metrics=SiteMetrics()) for site in report.sites],
    )
    assert_no_missing_value_text(format_summary(report.to_dict()))
    assert_no_missing_value_text(render_page([replace(blend_run, report=report), blend_run]))


def test_evaluation_output_marks_withheld_cells_and_omits_withheld_sites():
    baseline = BaselineScores(rmse=0.5, mae=0.5, accuracy=0.5, log_loss=0.7, auc=0.5)
    site_scores = Scores(row_count=40, rmse=0.3, mae=0.2, accuracy=0.9, log_loss=0.25, r2=None, baseline=baseline)
    overall = replace(site_scores, classes=["no", "yes"], confusion_matrix=[[20.0, None], [0.0, 17.0]])
    evaluation = EvaluationReport(overall=overall, site_scores={"north": site_scores, "south": None})

    lines = [line.split() for line in format_evaluation(evaluation.to_dict()).splitlines()]
    assert ["no", "20", "<10"] in lines
    assert ["north", "40", "0.25", "0.7", MISSING_SCORE_TEXT, "90.00%"] in lines
    assert not any("south" in line for line in lines)
