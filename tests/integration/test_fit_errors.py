"""An invalid call of `fit` or `run` raises an `InputError` that names the cause."""

from dataclasses import replace

import numpy as np
import pytest

import dgd_mpi
from dgd_mpi import InputError
from dgd_mpi.network import host_info

from support.datasets import make_smooth_data
from support.smooth_problem import INPUTS, TARGETS

INVALID_DATA = {
    "length_mismatch": (INPUTS, TARGETS[1:], "400 rows.*399"),
    "1d_inputs": (INPUTS[:, 0], TARGETS, r"\(400,\). Reshape"),
    "no_targets": (INPUTS, None, "The targets"),
    "fewer_rows_than_agents": (INPUTS[:3], TARGETS[:3], "too few for 4"),
    "two_rows_per_agent": (INPUTS[:8], TARGETS[:8], "fewer agents"),
    "constant_inputs": (np.ones_like(INPUTS), TARGETS, "constant"),
    "nearly_constant_target": (
        INPUTS,
        np.where(np.arange(400) < 2, INPUTS[:, 0], 0),
        "same for all but fewer than 10",
    ),
}
INVALID_KEYWORDS = {
    "misspelled": ({"stepsize": 1}, "did you mean 'step_size'"),
    "non_integer": ({"iterations": 2.5}, "--iterations must be an integer, not 2.5"),
    "data_file": ({"data": "table.csv"}, "given as arrays"),
    "inapplicable": ({"features": "linear", "n_features": 9}, "--n-features does not apply"),
    "partitioning": ({"deal": "uneven"}, "fit_sites"),
}
OUT_OF_RANGE_VALUES = {"seed": 10**400, "ridge": 1e300, "delay": 1e10, "out": ""}


@pytest.mark.parametrize(("inputs", "targets", "expected_message"), INVALID_DATA.values(), ids=INVALID_DATA)
def test_fit_rejects_invalid_data(inputs, targets, expected_message):
    with pytest.raises(InputError, match=expected_message):
        dgd_mpi.fit(inputs, targets, simulate=4)


@pytest.mark.parametrize(("keywords", "expected_message"), INVALID_KEYWORDS.values(), ids=INVALID_KEYWORDS)
def test_fit_rejects_invalid_keyword(keywords, expected_message):
    with pytest.raises(InputError, match=expected_message):
        dgd_mpi.fit(INPUTS, TARGETS, simulate=4, **keywords)


@pytest.mark.parametrize("name", OUT_OF_RANGE_VALUES)
def test_run_names_flag_of_out_of_range_value(name):
    with pytest.raises(InputError, match=f"--{name} "):
        dgd_mpi.run(simulate=2, **{name: OUT_OF_RANGE_VALUES[name]})


@pytest.mark.parametrize("loss", ["poisson", "tweedie"])
def test_fit_rejects_negative_targets_under_log_link(loss):
    with pytest.raises(InputError, match=f"has negative values, and --loss {loss}"):
        dgd_mpi.fit(*make_smooth_data(100), loss=loss)


def test_fit_rejects_oversized_gram_matrices_before_allocation(monkeypatch):
    host = replace(host_info.get_local_host_info(), free_memory_bytes=64 * 10**9)  # the matrices need over 200 GB
    monkeypatch.setattr(host_info, "get_local_host_info", lambda: host)
    with pytest.raises(InputError, match=r"GB.*Lower --n-features"):
        dgd_mpi.fit(*make_smooth_data(20_000), simulate=100, topology="star", n_features=16_384, gradient="gram")


def test_run_rejects_oversized_synthetic_data_before_allocation():
    with pytest.raises(InputError, match=r"GB.*Lower --samples-per-agent"):
        dgd_mpi.run(simulate=4, samples_per_agent=10**12)
