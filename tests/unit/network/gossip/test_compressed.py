"""The error bounds of the codecs, and the message checks of compressed gossip."""

import math

import numpy as np
import pytest

from dgd_mpi import InputError
from dgd_mpi.network.gossip.compressed import QuantisationCodec, TopKCodec

from support.gossip import create_simulated_gossip

COLUMN_COUNTS = [1, 63, 64, 131]


def sample_rows_of_extreme_scales(column_count):
    return np.random.default_rng(column_count).standard_normal((4, column_count)) * [[0], [1e-20], [1], [1e20]]


@pytest.mark.parametrize("column_count", COLUMN_COUNTS)
@pytest.mark.parametrize(("bit_count", "level_count"), [(8, 127), (4, 7)])
def test_quantisation_error_is_at_most_half_level(bit_count, level_count, column_count):
    values = sample_rows_of_extreme_scales(column_count)
    decoded = QuantisationCodec(bit_count).decode(QuantisationCodec(bit_count).encode(values), column_count)
    assert (np.abs(decoded - values) <= 0.5001 * np.abs(values).max(axis=1, keepdims=True) / level_count).all()


@pytest.mark.parametrize("column_count", COLUMN_COUNTS)
def test_top_k_keeps_largest_entries(column_count):
    values = sample_rows_of_extreme_scales(column_count)
    thresholds = np.sort(np.abs(values), axis=1)[:, [-math.ceil(column_count / 4)]]
    decoded = TopKCodec(0.25).decode(TopKCodec(0.25).encode(values), column_count)
    np.testing.assert_allclose(decoded, values * (np.abs(values) >= thresholds), rtol=1e-7)


def test_mix_rejects_changed_message_size():
    gossip = create_simulated_gossip("ring", 4, compress="int8")
    gossip.mix(np.ones((4, 6)))
    with pytest.raises(InputError, match="hstack"):
        gossip.mix(np.ones((4, 1)))
