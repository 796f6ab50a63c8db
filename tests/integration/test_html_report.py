"""The `report` command: the HTML page for each kind of run, its input errors, and its rendering in a browser."""

import base64
import json
import os
import shutil
import subprocess
from html.parser import HTMLParser
from xml.etree import ElementTree

import matplotlib.image
import numpy as np
import pandas as pd
import pytest

import dgd_mpi
from dgd_mpi.report import main

from support.blends import reduce_blend_budget
from support.datasets import make_smooth_data, make_step_data
from support.processes import run_command, run_python, run_train, wait_for_exit

# These names contain characters that are special in HTML or in matplotlib's mathtext.
COLUMN_NAMES = ["<script>document.title='run'</script>", r"$\frac{a$ 価格", "x & y"]
SITE_NAMES = ["<b>Oslo</b>", "$x_$", '"quoted"']
REGRESSION_RUN_NAME = "_$a^$ <i>&amp;"

SMALL_KERNEL = {"n_features": 24, "gamma": 0.5}
DISAGREEMENT_CURVE_RGB = [0x00, 0x9E, 0x73]


class ParsedPage(HTMLParser):
    """The tag names, text nodes and URLs of an HTML document, and the text nodes of each embedded SVG image."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.urls, self.texts_by_image = set(), [], [], []
        self.feed(html)

    def handle_starttag(self, name, attributes):
        self.tags.add(name)
        self.urls += [value for key, value in attributes if key in ("src", "href")]
        if name == "img":
            svg = ElementTree.fromstring(base64.b64decode(self.urls[-1].partition(",")[2]))
            self.texts_by_image.append([text.strip() for text in svg.itertext()])

    def handle_data(self, text):
        self.texts.append(text)

    def contains_text(self, substring):
        return any(substring in text for text in self.texts)

    def has_plot_label(self, label):
        return any(label in image_texts for image_texts in self.texts_by_image)


def render_page(output_path, *run_directories):
    """Run `report`, assert that the page is self-contained, escaped and free of non-values, and return it."""
    assert main([*map(str, run_directories), "--out", str(output_path)]) == 0
    page = ParsedPage(output_path.read_text("utf-8"))
    assert all(url.startswith(("data:", "#")) for url in page.urls)
    assert not page.tags & {"script", "link", "i"}
    assert not {"nan", "None", "inf"} & {word for text in page.texts for word in text.split()}
    return page


def load_report(run_directory):
    return json.loads((run_directory / "report.json").read_text())


@pytest.fixture(scope="module")
def runs_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("runs")


@pytest.fixture(scope="module")
def regression_run(runs_directory):
    inputs, targets = make_smooth_data(600)
    table = pd.DataFrame(inputs, columns=COLUMN_NAMES).assign(site=np.array(SITE_NAMES)[np.arange(600) % 4 % 3])
    table_path, run_directory = runs_directory / "table.csv", runs_directory / REGRESSION_RUN_NAME
    table.assign(**{"$y": targets, "<z>": 2 * targets}).to_csv(table_path, index=False)
    data_settings = {"data": table_path, "test": table_path, "target": ["$y", "<z>"], "site_column": "site"}
    dgd_mpi.run(simulate=3, topology="path", out=run_directory, **data_settings, **SMALL_KERNEL)
    return run_directory


@pytest.fixture(scope="module")
def classification_run(runs_directory):
    inputs, targets = make_smooth_data(600)
    labels, run_directory = np.where(targets > 0.5, "<high>", "low"), runs_directory / "logistic"
    dgd_mpi.fit(inputs, labels, simulate=6, loss="logistic", iterations=9, out=run_directory, **SMALL_KERNEL)
    return run_directory


@pytest.fixture(scope="module")
def single_agent_run(runs_directory):
    dgd_mpi.run(simulate=1, iterations=1, out=runs_directory / "single")
    return runs_directory / "single"


@pytest.fixture(scope="module")
def large_ring_run(runs_directory):
    run_directory = runs_directory / "ring"
    dgd_mpi.run(simulate=1024, samples_per_agent=4, n_features=4, iterations=5, topology="ring", out=run_directory)
    return run_directory


@pytest.fixture(scope="module")
def mpi_run(runs_directory):
    run_train(runs_directory / "mpi", "--calibration-seconds", 0.02, ranks=2)
    return runs_directory / "mpi"


@pytest.fixture(scope="module")
def uncalibrated_run(runs_directory):
    run_train(runs_directory / "uncalibrated", "--no-calibration", ranks=2)
    return runs_directory / "uncalibrated"


@pytest.fixture(scope="module")
def regression_page_path(runs_directory):
    return runs_directory / "regression.html"


@pytest.fixture(scope="module")
def regression_page(regression_run, regression_page_path):
    return render_page(regression_page_path, regression_run)


def test_page_escapes_special_characters_in_names(regression_page):
    assert set(COLUMN_NAMES) <= set(regression_page.texts)
    for name in *SITE_NAMES, "$y, <z>", REGRESSION_RUN_NAME:
        assert regression_page.contains_text(name), name
    for label in "$y", "<z>", *SITE_NAMES, COLUMN_NAMES[1]:
        assert regression_page.has_plot_label(label), label


def test_regression_page_shows_metrics(regression_page, regression_run):
    report, texts = load_report(regression_run), regression_page.texts
    assert {f"{report['test_rmse']:.4g}", f"{report['test_r2']:.3f}"} <= set(texts)
    assert regression_page.contains_text("R²")
    assert f"{report['columns'][0]['importance']:.1%}" in texts
    for site in report["sites"]:
        assert f"{1 - site['validation_rmse'] / site['alone_rmse']:+.1%}" in texts
        assert f"{site['test_scores']['mae']:.4g}" in texts


def test_regression_page_shows_plots(regression_page):
    for label in "Early stopping", "Training the model", "Disagreement in training":
        assert regression_page.has_plot_label(label), label
    for label in "ideal", "Error by site", "change in the prediction":
        assert regression_page.has_plot_label(label), label


def test_classification_page_shows_class_metrics(classification_run, tmp_path):
    page = render_page(tmp_path / "page.html", classification_run)
    scores = load_report(classification_run)["held_out_scores"]
    assert {f"{scores['auc']:.4f}", f"{scores['baseline']['log_loss']:.4g}"} <= set(page.texts)
    assert f"{scores['confusion'][0][0]:.0f}" in page.texts
    assert page.has_plot_label("Probability of low")
    assert not page.contains_text("R²")


@pytest.fixture(scope="module")
def blend_run(runs_directory):
    """Train a blend with at most 16 boosting rounds, which shortens the run."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        reduce_blend_budget(monkeypatch, max_round_count=16)
        report = dgd_mpi.fit(*make_step_data(600), simulate=2, out=runs_directory / "blend").report
    assert report["parts"][0]["share"] < 1
    return runs_directory / "blend"


@pytest.fixture(scope="module")
def blend_page(blend_run):
    return render_page(blend_run / "page.html", blend_run)


def test_blend_page_lists_components(blend_page, blend_run):
    texts = blend_page.texts
    for component in load_report(blend_run)["parts"]:
        name_index = texts.index(component["name"], texts.index("Model components"))
        assert texts[name_index + 1] == f"{component['share']:.0%}"
        assert float(texts[name_index + 2]) == pytest.approx(component["validation_rmse"], rel=1e-3)


def test_blend_page_compares_local_baseline_with_blend(blend_page, blend_run):
    texts = blend_page.texts
    for site in load_report(blend_run)["sites"]:
        errors = site["validation_rmse"], site["alone_rmse"]
        gain_index = texts.index(f"{1 - errors[0] / errors[1]:+.1%}", texts.index("local-only RMSE"))
        assert texts[gain_index - 2 : gain_index] == [f"{error:#.4g}" for error in errors]


def test_blend_page_plots_each_stage(blend_page):
    for label in "Training the kernel model", "Boosting: depth search", "Boosting: final training", "round":
        assert blend_page.has_plot_label(label), label


def test_page_plots_errors_over_time(tmp_path):
    inputs, targets = make_smooth_data(600)
    frame = pd.DataFrame(inputs, columns=list("abc")).assign(day=pd.date_range("2021-01-01", periods=600))
    run = dgd_mpi.fit(frame, targets, out=tmp_path / "run", **SMALL_KERNEL)
    page = render_page(tmp_path / "page.html", tmp_path / "run")
    assert page.has_plot_label("Error over time")
    assert page.has_plot_label(run.report["held_out_scores"]["over_time"]["labels"][-1])


def test_mpi_page_shows_timing_results(mpi_run):
    run_command("report", mpi_run)
    page, speedup = ParsedPage((mpi_run / "report.html").read_text("utf-8")), load_report(mpi_run)["speedup"]
    assert page.has_plot_label(f"{speedup['measured']:.3g}")
    assert page.has_plot_label(f"{speedup['predicted']:.3g}")
    assert page.has_plot_label("milliseconds spent on gradients")
    assert speedup["explanation"] in page.texts


@pytest.mark.slow
def test_comparison_page_includes_every_kind_of_run(
    regression_run,
    classification_run,
    single_agent_run,
    large_ring_run,
    mpi_run,
    uncalibrated_run,
    tmp_path,
    monkeypatch,
):
    run_directories = regression_run, classification_run, single_agent_run, large_ring_run, mpi_run, uncalibrated_run
    monkeypatch.chdir(regression_run.parent)
    page = render_page(tmp_path / "new/page.html", *(directory.name for directory in run_directories))
    assert page.has_plot_label(f"1. {REGRESSION_RUN_NAME}")
    for text in "<high>, low", "1 simulated agent", "The other 1,008", "--no-calibration disabled the calibration":
        assert page.contains_text(text), text
    worst_site = max(load_report(large_ring_run)["sites"], key=lambda site: site["excess_risk"])
    assert page.texts.index(worst_site["name"]) < page.texts.index("The other 1,008")


@pytest.mark.parametrize(
    ("filename", "content"),
    [
        pytest.param("report.json", None, id="report-missing"),
        pytest.param("report.json", '{"format": 1}', id="report-incomplete"),
        pytest.param("history.csv", None, id="history-missing"),
        pytest.param("history.csv", "stage,iteration\ntraining,1\n", id="history-incomplete"),
        pytest.param("timing.csv", "rank,host,phase,seconds\n0,a,gradient,soon\n", id="timing-not-numeric"),
    ],
)
def test_report_error_names_unreadable_file(single_agent_run, tmp_path, capsys, filename, content):
    run_directory = shutil.copytree(single_agent_run, tmp_path / "run")
    (run_directory / filename).unlink()
    if content:
        (run_directory / filename).write_text(content)
    assert main([str(run_directory)]) == 2
    assert filename in capsys.readouterr().err


def test_report_does_not_overwrite_non_html_file(single_agent_run):
    expected = load_report(single_agent_run)
    assert main([str(single_agent_run), "--out", str(single_agent_run / "report.json")]) == 2
    assert load_report(single_agent_run) == expected


def test_report_names_plot_extra_without_matplotlib(single_agent_run):
    script = "import sys; sys.modules['matplotlib'] = None; from dgd_mpi.report import main; sys.exit(main())"
    assert "plot extra" in run_python("-c", script, single_agent_run, status=2).stderr


@pytest.mark.usefixtures("regression_page")
@pytest.mark.slow
def test_page_renders_in_chromium(regression_page_path, tmp_path):
    chromium = shutil.which("chromium")
    if chromium is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("chromium is not on PATH")
    screenshot_path = tmp_path / "page.png"
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={tmp_path / 'profile'}"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    flags += ["--window-size=1140,4000", f"--screenshot={screenshot_path}", "--dump-dom", regression_page_path.as_uri()]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    result = wait_for_exit(subprocess.Popen([chromium, *flags], start_new_session=True, **pipes))
    assert result.returncode == 0, result.stderr
    rendered_page = ParsedPage(result.stdout)
    assert "script" not in rendered_page.tags
    assert set(COLUMN_NAMES) <= set(rendered_page.texts)
    # Only the disagreement curve has this colour, so its presence shows that the embedded images were rendered.
    pixels = np.round(255 * matplotlib.image.imread(screenshot_path)[..., :3])
    assert (pixels == DISAGREEMENT_CURVE_RGB).all(axis=2).sum() > 50
