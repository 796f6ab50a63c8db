"""Loading and validating row weights, from a column or from `sample_weight`."""

import numpy as np
import pandas as pd
import pytest

import dgd_mpi
from dgd_mpi import InputError
from dgd_mpi.config.data import TableSettings
from dgd_mpi.loading.labelled_table import read_labelled_shard

from support.datasets import make_smooth_data
from support.encoding import find_input
from support.graphs import create_ring_network
from support.loading import load_sites_from_files
from support.mixed_table import load_file

FAST_OPTIONS = {"simulate": 3, "n_features": 32, "gamma": 0.2}
INPUTS, TARGETS = make_smooth_data(900)
TABLE = pd.DataFrame(INPUTS, columns=["a", "b", "c"]).assign(y=TARGETS)
WEIGHTS = np.arange(900) % 4


def load_weighted_table(frame, directory):
    """Write `frame` to rows.csv in `directory`, and load it with the weight column "w"."""
    frame.to_csv(directory / "rows.csv", index=False)
    return load_file(directory / "rows.csv", weight_column="w")


def test_weight_column_is_equivalent_to_repeated_rows(tmp_path):
    frame = TABLE.assign(a=TABLE["a"].mask(TABLE["c"] > 1.5) + WEIGHTS)
    site_data = load_weighted_table(frame.assign(w=WEIGHTS), tmp_path)
    assert site_data.encoding.input_names == ["a", "b", "c"]
    assert site_data.skipped_row_count == 0

    feature, repeated_values = find_input(site_data.encoding, "a").numeric_features[0], frame["a"].repeat(WEIGHTS)
    expected_moments = repeated_values.mean(), repeated_values.std(ddof=0)
    assert (feature.mean, feature.scale) == pytest.approx(expected_moments, rel=1e-12)
    weight_by_target = {
        target: weight
        for shard in site_data.dataset.shards
        for target, weight in zip(shard.targets[:, 0], shard.weights, strict=True)
    }
    assert weight_by_target == {target: weight for target, weight in zip(TARGETS, WEIGHTS, strict=True) if weight}


def test_fit_ignores_zero_weight_rows():
    has_weight = WEIGHTS > 0
    run = dgd_mpi.fit(INPUTS, np.where(has_weight, TARGETS, 1e6), sample_weight=WEIGHTS, **FAST_OPTIONS)
    expected = dgd_mpi.fit(INPUTS[has_weight], TARGETS[has_weight], sample_weight=WEIGHTS[has_weight], **FAST_OPTIONS)
    np.testing.assert_array_equal(run.predict(INPUTS), expected.predict(INPUTS))


@pytest.mark.parametrize(
    ("weight", "cause"),
    [(-1, "negative"), (None, "is missing"), ("heavy", "not a number"), ("inf", "infinite"), (1e40, "range")],
    ids=["negative", "missing", "string", "infinite", "too-large"],
)
def test_invalid_weight_error_gives_file_position(weight, cause, tmp_path):
    with pytest.raises(InputError, match=rf"rows\.csv, line 702, column 'w': .*{cause}"):
        load_weighted_table(TABLE.assign(w=[1] * 700 + [weight] + [1] * 199), tmp_path)


@pytest.mark.parametrize(
    ("weights", "cause"),
    [(np.zeros(900), "every weight is zero"), (np.ones(5), "each of the 900 rows")],
    ids=["all-zero", "wrong-length"],
)
def test_fit_rejects_invalid_sample_weight(weights, cause):
    with pytest.raises(InputError, match=cause):
        dgd_mpi.fit(INPUTS, TARGETS, sample_weight=weights, **FAST_OPTIONS)


def test_fit_sites_rejects_weights_for_subset_of_sites():
    with pytest.raises(InputError, match="for all, or for none"):
        dgd_mpi.fit_sites([INPUTS, INPUTS], [TARGETS, TARGETS], sample_weight=[WEIGHTS, None])


@pytest.fixture
def encoding(tmp_path):
    """The encoding of rows.csv in `tmp_path`, which has a weight column and 45 subjects."""
    path, settings = tmp_path / "rows.csv", TableSettings(target=("y",), weight_column="w")
    TABLE.assign(w=WEIGHTS, patient=np.arange(900) // 20).to_csv(path, index=False)
    return load_sites_from_files(str(path), settings, create_ring_network(3), group_column="patient").encoding


def test_read_labelled_shard_uses_training_weight_column_if_present(encoding, tmp_path):
    shard = read_labelled_shard(encoding, tmp_path / "rows.csv")
    assert shard.weights.tolist() == WEIGHTS[WEIGHTS > 0].tolist()
    assert shard.subjects.count_subjects() == 45
    assert read_labelled_shard(encoding, TABLE).weights is None


def test_read_labelled_shard_accepts_explicit_weights(encoding):
    inputs = TABLE[["a", "b", "c"]].assign(v=2)
    assert read_labelled_shard(encoding, (inputs, TARGETS), weight_column="v").weights.sum() == 1800
    assert read_labelled_shard(encoding, (INPUTS, TARGETS, WEIGHTS)).weights.sum() == WEIGHTS.sum()
