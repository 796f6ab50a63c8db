"""The noise key, and the streams that are derived from it."""

import numpy as np
import pytest
from scipy import stats

from dgd_mpi.errors import InputError
from dgd_mpi.models.boosting.secret_streams import KEY_VARIABLE, SecretStream, load_noise_key


@pytest.fixture
def state_directory(tmp_path, monkeypatch):
    monkeypatch.delenv(KEY_VARIABLE)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return tmp_path / "state"


def test_load_noise_key_creates_private_file_once(state_directory):
    key = load_noise_key()
    (path,) = (state_directory / "dgd_mpi").iterdir()
    assert load_noise_key() == key == path.read_bytes()
    assert path.stat().st_mode & 0o777 == 0o600
    path.unlink()
    assert load_noise_key() != key


def test_load_noise_key_prefers_variable(state_directory, monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, "k" * 32)
    assert load_noise_key() == b"k" * 32
    assert not state_directory.exists()


def test_load_noise_key_without_writable_directory_warns_and_keeps_process_key(state_directory):
    state_directory.touch()
    with pytest.warns(UserWarning, match=KEY_VARIABLE):
        first_key, second_key = load_noise_key(), load_noise_key()
    assert first_key == second_key
    assert len(first_key) >= 32


def test_load_noise_key_rejects_short_key_without_quoting_it(monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, "hunter2")
    with pytest.raises(InputError, match=f"{KEY_VARIABLE} has 7 characters") as error_info:
        load_noise_key()
    assert "hunter2" not in str(error_info.value)


def test_sample_normal_is_standard_normal_and_uncorrelated():
    samples = SecretStream(b"key").sample_normal((3, 6667)).ravel()
    assert stats.kstest(samples, "norm").pvalue > 0.01
    assert abs(np.corrcoef(samples[:10_000], samples[10_001:])[0, 1]) < 0.03


def test_bind_arrays_ignores_rounding_error_but_not_one_changed_value():
    stream, values = SecretStream(b"key"), np.arange(-50, 50) / 7
    key = stream.bind_arrays([values]).key
    assert stream.bind_arrays([values - 1e-14]).key == key
    assert stream.bind_arrays([values + 1e-5 * (values == 1)]).key != key
