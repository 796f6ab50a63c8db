"""The method that `--method auto` selects, and the reason that it reports."""

import numpy as np
import pytest

import dgd_mpi
from dgd_mpi.errors import InputError
from dgd_mpi.training.method_selection import SelectionReason

from support.datasets import make_heterogeneous_sites, make_smooth_data, sample_normal
from support.message_capture import MessageCapture

pytestmark = pytest.mark.usefixtures("skip_explanations")


@pytest.mark.parametrize(
    ("keywords", "expected_reason"),
    [
        pytest.param({"topology": "complete"}, SelectionReason.DGD_TRIAL_PASSED, id="complete"),
        pytest.param({"topology": "ring", "gossip": "pairwise"}, SelectionReason.TIME_VARYING_GOSSIP, id="pairwise"),
        pytest.param({"topology": "ring", "step_size": 0.1}, SelectionReason.HOMOGENEOUS_SITES, id="step_size"),
        pytest.param({"topology": "ring", "source": 1, "capacity": 0.5}, SelectionReason.PAPER_DEFAULT, id="theorem"),
    ],
)
def test_auto_selects_dgd_for_homogeneous_sites(keywords, expected_reason):
    inputs = sample_normal(3000, 3)
    report = dgd_mpi.fit(inputs, inputs[:, 0] + sample_normal(3000), simulate=5, features="linear", **keywords).report
    assert report["method"] == "dgd"
    assert report["method_reason"] == expected_reason.value.format(gossip="--gossip pairwise")


def test_auto_selects_exact_diffusion_for_heterogeneous_sites():
    report = dgd_mpi.fit_sites(*make_heterogeneous_sites([200] * 5), topology="ring", features="linear").report
    assert report["method"] == "exact-diffusion"
    assert report["method_reason"] == SelectionReason.HETEROGENEOUS_SITES.value


@pytest.mark.parametrize(
    ("smallest_row_count", "keywords", "is_gossip"),
    [
        pytest.param(30, {}, True, id="ten-per-feature"),
        pytest.param(29, {}, False, id="one-fewer"),
        pytest.param(29, {"loss": "huber"}, False, id="other-loss"),
        pytest.param(29, {"method": "dgd"}, True, id="named-method"),
        pytest.param(29, {"privacy": "none"}, True, id="no-privacy"),
    ],
)
def test_separate_sites_gossip_only_with_ten_subjects_per_feature(monkeypatch, smallest_row_count, keywords, is_gossip):
    capture = MessageCapture(monkeypatch)
    inputs, targets = make_smooth_data(200 + smallest_row_count)
    sites = np.split(inputs, [100, 200]), np.split(targets, [100, 200])
    report = dgd_mpi.fit_sites(*sites, features="linear", iterations=5, **keywords).report
    assert (capture.channels != {"tree"}) == is_gossip
    (iterates,) = [entry for entry in report["privacy"]["purposes"] if entry["purpose"] == "ITERATES"]
    assert ({"content": "site", "protection": "open", "to": "neighbours"} in iterates["releases"]) == is_gossip
    assert any("can reveal the rows of 'agent 2'" in note for note in report["notes"]) == ("method" in keywords)


def test_dealt_table_gossips_with_few_rows_per_agent():
    report = dgd_mpi.fit(*make_smooth_data(60), simulate=3, features="linear", iterations=5).report
    assert report["method"] == "dgd"


def test_cg_error_for_other_loss_names_accelerated():
    with pytest.raises(InputError, match="--method accelerated also sends only masked sums"):
        dgd_mpi.fit(*make_smooth_data(60), method="cg", loss="huber")
