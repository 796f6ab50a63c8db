"""Compilation with a disk cache that is corrupt or unwritable."""

import errno

import numba
import pytest
from numba.core.caching import IndexDataCacheFile

from dgd_mpi.backend.compilation import compile_with_numba

compile_function = compile_with_numba("int64(int64)")


def double_value(value):
    return 2 * value


@pytest.fixture(autouse=True)
def use_temporary_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))


@pytest.mark.parametrize("suffix", ["nbc", "nbi"], ids=["data", "index"])
@pytest.mark.parametrize("byte_count", [0, 40], ids=["empty", "truncated"])
def test_compile_replaces_corrupt_cache(suffix, byte_count, tmp_path):
    compile_function(double_value)
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(path.read_bytes()[:byte_count])
    assert compile_function(double_value)(21) == 42
    assert compile_function(double_value).stats.cache_hits.total() == 1


def test_compile_succeeds_on_full_disk(monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(IndexDataCacheFile, "_open_for_write", raise_disk_full)
    assert compile_function(double_value)(21) == 42


def test_compile_raises_typing_error():
    with pytest.raises(numba.TypingError):
        compile_function(lambda value: value.absent_attribute)
