"""A small non-linear regression problem, with settings that fit it quickly."""

from support.datasets import make_smooth_data

INPUTS, TARGETS = make_smooth_data(400)
TEST_INPUTS, TEST_TARGETS = make_smooth_data(300, seed=1, noise=0)
SMALL_SETTINGS = {"simulate": 4, "topology": "ring", "n_features": 32}
