"""The report's privacy section, and what the two values of --privacy change."""

import numpy as np
import pytest
from scipy.spatial import KDTree

import dgd_mpi
from dgd_mpi.errors import InterruptedRunError

from support.datasets import make_smooth_data

pytestmark = pytest.mark.usefixtures("skip_explanations")

INPUTS, TARGETS = make_smooth_data(240, noise=0.3)
SITES = np.split(INPUTS, 3), np.split(TARGETS, 3)
FIXED_KERNEL = {"n_features": 16, "gamma": 0.5, "iterations": 2}


def get_releases(run):
    """Return the (purpose, content, protection, recipients) of each release in the report of `run`."""
    purposes = run.report["privacy"]["purposes"]
    return {(entry["purpose"], *release.values()) for entry in purposes for release in entry["releases"]}


def test_report_lists_only_releases_of_this_run():
    run = dgd_mpi.fit_sites(*SITES, features="linear", iterations=2, method="cg")
    assert {release for release in get_releases(run) if release[0] in ("ITERATES", "LANDMARKS")} == {
        ("ITERATES", "sum", "masked", "all")
    }
    assert [run.report["privacy"][key] for key in ("level", "unit", "budget")] == ["secure", "row", None]
    assert "Privacy    secure, not differentially private" in run.summary()


def test_resumed_report_lists_releases_before_checkpoint(tmp_path):
    with pytest.raises(InterruptedRunError):
        dgd_mpi.fit_sites(*SITES, out=tmp_path, wall_time=1e-9, **FIXED_KERNEL)
    run = dgd_mpi.fit_sites(*SITES, out=tmp_path, resume=True, **FIXED_KERNEL)
    assert ("LANDMARKS", "sum", "masked", "root") in get_releases(run)  # the landmarks came from the checkpoint


def test_privacy_none_sends_plaintext_and_stores_rows_as_landmarks():
    run = dgd_mpi.fit_sites(*SITES, privacy="none", **FIXED_KERNEL)
    assert {protection for _, _, protection, _ in get_releases(run)} == {"open"}
    rows = (INPUTS - INPUTS.mean(axis=0)) / INPUTS.std(axis=0)
    assert KDTree(rows).query(run.model.predictor.feature_map.landmarks)[0].max() < 0.05


def test_small_noisy_table_gets_fewer_features_than_one_site_has_rows():
    """With a feature for each row, a site that knew the others' inputs could solve for their targets."""
    run = dgd_mpi.fit_sites(*SITES, kernel="gaussian", metric="euclidean")
    assert run.report["features"]["count"] < 80
