"""Runs in which a site has fewer than the minimum number of subjects."""

import numpy as np
import pandas as pd
import pytest

import dgd_mpi
from dgd_mpi.errors import InputError

from support.datasets import make_smooth_data
from support.message_capture import MessageCapture

SITES = [np.random.default_rng(row_count).standard_normal((row_count, 6)) for row_count in (80, 1, 81)]
TARGETS = [x[:, 0] + x[:, 1] ** 2 for x in SITES]


def test_report_omits_name_of_single_row_site(tmp_path):
    inputs, targets = make_smooth_data(201)
    path = tmp_path / "table.csv"
    pd.DataFrame({"x": inputs[:, 0], "y": targets, "at": ["North", "NORTH"] * 100 + ["Secret"]}).to_csv(path)
    report = dgd_mpi.run(data=path, target="y", site_column="at", simulate=3, features="linear").report
    assert [site["name"] for site in report["sites"]] == ["NORTH", "North", "site 3"]


@pytest.mark.parametrize(("loss", "expected_method"), [("squared", "cg"), ("huber", "accelerated")])
def test_small_site_contributes_only_to_sums(monkeypatch, loss, expected_method):
    capture = MessageCapture(monkeypatch)
    report = dgd_mpi.fit_sites(SITES, TARGETS, features="linear", loss=loss, topology="path").report
    assert (report["method"], report["samples"]) == (expected_method, [80, 1, 81])
    assert capture.channels == {"tree"}
    # A second RMSE is withheld, because two of them and the overall RMSE would determine the third.
    assert [site["training_rmse"] is None for site in report["sites"]] == [True, True, False]


def test_gossip_method_is_rejected_with_site_below_min_count():
    with pytest.raises(InputError, match=r"would reveal the rows of 'agent 1': fewer than 10 subjects"):
        dgd_mpi.fit_sites(SITES, TARGETS, features="linear", method="dgd")


def test_small_site_with_single_peer_is_rejected():
    with pytest.raises(InputError, match=r"could read the rows of 'agent 1' by subtracting"):
        dgd_mpi.fit_sites(SITES[:2], TARGETS[:2], features="linear")


def test_small_site_with_single_peer_is_trained_on_without_privacy():
    report = dgd_mpi.fit_sites(SITES[:2], TARGETS[:2], features="linear", privacy="none").report
    assert report["samples"] == [80, 1]
    assert report["sites"][1]["training_rmse"] is not None
