"""The lock on an output directory."""

import os

import pytest

from dgd_mpi.errors import InputError
from dgd_mpi.io.output_directory import DirectoryLock


def test_lock_excludes_second_run_until_released(tmp_path):
    lock = DirectoryLock(str(tmp_path), resume=False)
    with pytest.raises(InputError, match="is in use by a running job"):
        DirectoryLock(str(tmp_path), resume=True)
    lock.release()
    DirectoryLock(str(tmp_path), resume=True).release()


def test_lock_removes_only_partial_files_of_earlier_run(tmp_path):
    (tmp_path / ".notes.partial").touch()
    (tmp_path / ".checkpoint.npz.123.partial").touch()
    DirectoryLock(str(tmp_path), resume=False).release()
    assert os.listdir(tmp_path) == [".notes.partial"]


def test_lock_rejects_directory_with_result_file(tmp_path):
    (tmp_path / "history.csv").touch()
    with pytest.raises(InputError, match=r"history\.csv that the run would overwrite"):
        DirectoryLock(str(tmp_path), resume=True)
