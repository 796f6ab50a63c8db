"""The summary's tables of sites and of blend components: their rows, their metric and the gain."""

from dataclasses import replace

import numpy as np
import pytest

import dgd_mpi
from dgd_mpi.models.blend.config import BlendConfig
from dgd_mpi.models.blend.trainer import BlendTrainer
from dgd_mpi.models.boosting.config import BoostingConfig, DepthSearchConfig
from dgd_mpi.models.kernel.config import KernelConfig
from dgd_mpi.models.kernel.search.config import REDUCED_BUDGET
from dgd_mpi.reporting.html.page import render_page
from dgd_mpi.reporting.html.saved_run import read_run
from dgd_mpi.reporting.summary.run_summary import format_summary
from dgd_mpi.schema.report import Report
from dgd_mpi.schema.sites import SiteMetrics
from dgd_mpi.utils.formatting import format_number

pytestmark = pytest.mark.usefixtures("skip_explanations")

LOSS_CASES = [("squared", "RMSE", "rmse"), ("poisson", "deviance", "deviance"), ("logistic", "log loss", "log_loss")]


def sample_targets(loss, signal, rng):
    if loss == "poisson":
        return rng.poisson(5 * np.exp(signal))
    if loss == "logistic":
        return np.where(rng.logistic(size=len(signal)) < 2 * signal, "yes", "no")
    return signal + 0.3 * rng.normal(size=len(signal))


def fit_linear_sites(loss, slopes, **settings):
    rng = np.random.default_rng(0)
    inputs = [rng.uniform(-1, 1, (200, 2)) for _ in slopes]
    targets = [sample_targets(loss, slope * rows[:, 0], rng) for slope, rows in zip(slopes, inputs, strict=True)]
    return dgd_mpi.fit_sites(inputs, targets, loss=loss, features="linear", **settings)


def read_table(summary, title_start, row_count):
    """Return the header line of a table, and the words of its rows."""
    _, header, *lines = summary[summary.index(title_start) :].splitlines()
    return header, [line.split() for line in lines[:row_count]]


@pytest.fixture
def small_blend_budget(monkeypatch):
    search_config = replace(REDUCED_BUDGET, cv_feature_count=32, default_feature_count=32, max_feature_count=32)
    rounds = tuple(count for count in DepthSearchConfig().evaluation_rounds if count <= 20)
    config = BlendConfig(
        kernel=KernelConfig(search=search_config),
        boosting=BoostingConfig(depth_search=DepthSearchConfig(evaluation_rounds=rounds)),
    )
    monkeypatch.setattr(
        "dgd_mpi.models.blend.trainer.create_blend_trainer",
        lambda settings: BlendTrainer(settings.features, settings.objective, config),
    )


@pytest.mark.parametrize(("loss", "label", "score_key"), LOSS_CASES, ids=[case[0] for case in LOSS_CASES])
def test_site_table_compares_run_loss_on_all_validation_rows(loss, label, score_key):
    run = fit_linear_sites(loss, [1, 1, 1])
    report = run.report
    header, rows = read_table(run.summary(), "Each site", 3)

    assert report["hold_out"]["folds"] > 1
    assert f"local-only {label}" in header
    assert sum(int(row[-4]) for row in rows) == report["hold_out"]["rows"]
    for site, row in zip(report["sites"], rows, strict=True):
        error, local_only_error = site["held_out_scores"][score_key], site.get("alone_loss", site["alone_rmse"])
        assert site["validation_rmse"] == site["held_out_scores"]["rmse"]
        assert local_only_error == pytest.approx(error, rel=0.06)  # the sites have one distribution
        assert row[-3:] == [*map(format_number, (error, local_only_error)), f"{1 - error / local_only_error:+.1%}"]


def test_html_site_table_uses_run_loss(tmp_path):
    report = fit_linear_sites("poisson", [1, 1], out=tmp_path / "run").report
    page = render_page([read_run(tmp_path / "run")])
    assert "local-only deviance" in page
    for site in report["sites"]:
        assert f"{1 - site['held_out_scores']['deviance'] / site['alone_loss']:+.1%}" in page


@pytest.mark.usefixtures("small_blend_budget")
def test_site_gain_describes_blend():
    rng = np.random.default_rng(0)
    inputs = rng.uniform(-1, 1, (2000, 2))
    targets = np.floor(4 * inputs[:, 0]) % 2 + 0.05 * rng.normal(size=2000)
    run = dgd_mpi.fit(inputs, targets, simulate=2)
    _, rows = read_table(run.summary(), "Each site", 2)

    for site, row in zip(run.report["sites"], rows, strict=True):
        assert site["validation_rmse"] < 0.9 * site["kernel_rmse"]
        assert row[-1] == f"{1 - site['validation_rmse'] / site['alone_rmse']:+.1%}"


@pytest.mark.usefixtures("small_blend_budget")
@pytest.mark.parametrize(("loss", "label", "score_key"), LOSS_CASES[1:], ids=[case[0] for case in LOSS_CASES[1:]])
def test_component_table_uses_run_loss(loss, label, score_key):
    rng = np.random.default_rng(0)
    inputs = rng.uniform(-1, 1, (2000, 1))
    run = dgd_mpi.fit(inputs, sample_targets(loss, inputs[:, 0], rng), loss=loss, simulate=2)
    kernel, blend_error = run.report["parts"][0], run.report["held_out_scores"][score_key]
    header, (kernel_row,) = read_table(run.summary(), "Model components", 1)

    assert kernel["share"] == 1
    assert kernel["validation_loss"] == pytest.approx(blend_error)
    assert f"The blend's validation {label} is {format_number(blend_error)}" in run.summary()
    assert f"component {label}" in header
    assert kernel_row[2] == format_number(blend_error)


def test_summary_counts_unscored_sites_against_local_only_majority():
    run = fit_linear_sites("squared", [-2, 0, 6])
    report = Report.from_dict(run.report)
    sites = [report.sites[0], *(replace(site, metrics=SiteMetrics()) for site in report.sites[1:])]

    assert "The local-only model is better at 3 of the 3 sites" in run.summary()
    assert "--n-features" not in run.summary()  # linear features have no size to raise
    assert "is better" not in format_summary(replace(report, sites=sites).to_dict())


def test_summary_omits_local_only_majority_of_small_sites():
    report = Report.from_dict(fit_linear_sites("squared", [1, 1, 1]).report)

    def replace_errors(site, row_count, local_only_rmse):
        scores = replace(site.metrics.validation_scores, row_count=row_count)
        metrics = SiteMetrics(validation_rmse=1.0, local_only_rmse=local_only_rmse, validation_scores=scores)
        return replace(site, metrics=metrics)

    sites = list(map(replace_errors, report.sites, [900, 50, 50], [1.2, 0.5, 0.5]))
    assert "is better" not in format_summary(replace(report, sites=sites).to_dict())
