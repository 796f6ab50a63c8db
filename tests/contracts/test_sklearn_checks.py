"""Both estimators satisfy scikit-learn's estimator contract with their default parameters."""

from unittest import SkipTest

import numpy as np
import pytest
from sklearn.base import is_classifier
from sklearn.utils.estimator_checks import estimator_checks_generator, parametrize_with_checks

from dgd_mpi import DecentralisedClassifier, DecentralisedRegressor

ESTIMATOR_TYPES = [DecentralisedRegressor, DecentralisedClassifier]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*(have too few subjects|The class priors are predicted)")
@parametrize_with_checks([estimator_type() for estimator_type in ESTIMATOR_TYPES])
def test_default_estimator_passes_sklearn_check(estimator, check):
    try:
        check(estimator)
    except SkipTest as reason:
        assert check.func.__name__ == "check_array_api_input", f"the check was skipped: {reason}"
        raise


@pytest.mark.parametrize("estimator_type", ESTIMATOR_TYPES)
def test_estimator_tags_do_not_disable_sklearn_checks(estimator_type):
    assert len(list(estimator_checks_generator(estimator_type()))) > 40


@pytest.mark.parametrize("estimator_type", ESTIMATOR_TYPES)
def test_default_estimator_fits_30_rows(estimator_type):
    inputs = np.random.default_rng(0).standard_normal((30, 3))
    estimator, signal = estimator_type(), inputs @ [2, -1, 0]
    targets = np.where(signal > np.median(signal), "high", "low") if is_classifier(estimator) else signal
    estimator.fit(inputs, targets)
    assert estimator.model_ is not None
    assert estimator.predict(inputs).shape == (30,)
    assert estimator.score(inputs, targets) > 0.8
