"""Periods and durations have the same encoding and role in every format."""

import numpy as np
import pandas as pd
import pytest

from dgd_mpi.config.data import TableSettings
from dgd_mpi.loading.prediction_input import encode_array

from support.encoding import find_input, fit_encoding
from support.graphs import create_ring_network
from support.loading import load_sites_from_files
from support.table_files import encode_prediction_file


@pytest.mark.parametrize("frequency", ["Y", "Q", "Q-MAR", "M", "2M", "D", "h", "min", "s"])
def test_parquet_periods_encode_as_their_frame(frequency, tmp_path):
    frame = pd.DataFrame({"x": [*pd.period_range("1965-03-01", periods=60, freq=frequency), pd.NaT]})
    frame.to_parquet(tmp_path / "periods.parquet")
    encoding = fit_encoding([frame], drop=("noise",))[0]
    np.testing.assert_array_equal(
        encode_prediction_file(encoding, tmp_path / "periods.parquet"), encode_array(encoding, frame)
    )


def load_race_times(path, **hold_out):
    """Load a table whose durations repeat and determine another column, as the key of a subject does."""
    minutes = np.repeat(np.arange(20, 100), 3)
    cells = [f"{minute}:10:00" for minute in minutes]
    pd.DataFrame({"x": cells, "minutes": minutes + 0.17, "y": np.sin(np.arange(240))}).to_csv(path, index=False)
    return load_sites_from_files(str(path), TableSettings(target=("y",)), create_ring_network(2), **hold_out)


def test_repeated_text_durations_are_not_subjects(tmp_path):
    assert find_input(load_race_times(tmp_path / "races.csv").encoding).is_duration


def test_text_durations_can_be_time_column(tmp_path):
    site_data = load_race_times(tmp_path / "races.csv", time_column="x")
    times = np.concatenate([shard.times for shard in site_data.dataset.shards])
    assert len(np.unique(times)) == 80
