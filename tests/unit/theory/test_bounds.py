"""The terms of Theorem 2, compared with values derived separately."""

import math

import pytest

from dgd_mpi.errors import InputError
from dgd_mpi.theory.bounds import theorem2

# N = 2^10, eta t = 2^5, and t* = ceil(4 log 128) = 20, so eta t* = 5.
PARAMETERS = (4, 256, 0.5, 1, 0.5, 0.25, 128)


def test_theorem2_terms_without_logarithms():
    terms = theorem2(*PARAMETERS, logarithms=False)
    assert terms.single_machine == pytest.approx(2**-10 + 2**-8 * 4)
    assert terms.population_covariance == pytest.approx(math.sqrt(5) / 256)
    assert terms.residual == pytest.approx(2**10 * 2**2.5 / 256**2)
    assert theorem2(*PARAMETERS, alpha=0.5, gamma_prime=1, logarithms=False).population_covariance == 25 / 256


def test_theorem2_logarithmic_factors():
    without_logs = theorem2(*PARAMETERS, logarithms=False)
    with_logs = theorem2(*PARAMETERS)
    assert with_logs.single_machine / without_logs.single_machine == pytest.approx(math.log(128) ** 2)
    covariance_ratio = with_logs.population_covariance / without_logs.population_covariance
    assert covariance_ratio == pytest.approx((math.log(4) * math.log(20)) ** 2)
    assert with_logs.residual / without_logs.residual == pytest.approx(math.log(4) ** 4 * math.log(128) ** 2)


def test_theorem2_applies_only_with_sufficient_gap():
    assert theorem2(*PARAMETERS).applies
    assert not theorem2(4, 256, 0.05, 1, 0.5, 0.25, 128).applies


def test_theorem2_with_step_size_decay():
    # eta t^(1/2) = 4
    terms = theorem2(4, 256, 0.5, 1, 0.5, 0.25, 256, decay=0.5, logarithms=False)
    assert terms.single_machine == pytest.approx(4**-2 + 2**-8)


def test_theorem2_rejects_out_of_range_decay():
    with pytest.raises(InputError, match="decay"):
        theorem2(4, 256, 0.5, 1, 0.5, 0.25, 256, decay=0.75)
