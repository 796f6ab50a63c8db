"""Columns whose magnitude is close to underflow."""

import numpy as np
import pandas as pd
import pytest

import dgd_mpi
from dgd_mpi.errors import InputError
from dgd_mpi.loading.prediction_input import encode_array

from support.encoding import find_input, fit_encoding, partition_columns

INPUTS = pd.DataFrame(
    {"x": np.random.default_rng(0).normal(3, 1, 90), "noise": np.random.default_rng(1).normal(size=90)}
)


def test_encoded_inputs_are_invariant_to_tiny_scale():
    def encode_inputs(frame):
        encoding, _ = fit_encoding(partition_columns(frame, 3))
        return encode_array(encoding, frame)

    np.testing.assert_allclose(encode_inputs(INPUTS * 1e-200), encode_inputs(INPUTS), atol=1e-13)


def test_target_with_tiny_scale_is_rejected():
    with pytest.raises(InputError, match=r"'y' has a standard deviation below .* Multiply it"):
        fit_encoding(partition_columns(INPUTS.assign(y=INPUTS["x"] * 1e-200), 3))


@pytest.mark.parametrize("column_name", ["x", "y"])
@pytest.mark.parametrize("scale", [1e-200, 1e-90])
def test_plain_rejects_column_that_is_tiny_at_every_site(column_name, scale):
    frame = pd.DataFrame(
        {"x": np.random.default_rng(0).normal(size=60), "y": np.random.default_rng(1).normal(size=60), "zero": 0.0}
    )
    scaled_frame = frame.assign(**{column_name: frame[column_name] * scale})
    with pytest.raises(InputError, match=f"No value of '{column_name}' exceeds 1e-70"):
        fit_encoding(partition_columns(scaled_frame, 3), plain=True)
    encoding, _ = fit_encoding([frame, scaled_frame], plain=True)
    assert find_input(encoding, "zero")


def test_plain_fits_inputs_of_minimum_magnitude():
    targets = np.random.default_rng(0).normal(size=60)
    inputs = targets[:, None] * 1e-70
    run = dgd_mpi.fit(inputs, targets, features="linear", plain=True, simulate=2, iterations=100)
    np.testing.assert_allclose(run.predict(inputs), targets, atol=1e-3)
