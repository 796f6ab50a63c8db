"""The lock on an output directory."""

import fcntl
import os

import pytest

from dgd_mpi.errors import InputError
from dgd_mpi.io.output_directory import LOCK_FILE, DirectoryLock

from support.processes import run_python


def test_directory_lock_works_with_nfs_semantics(tmp_path, monkeypatch):
    """NFS emulates flock by a byte-range lock, which requires a file that is open for writing."""
    monkeypatch.setattr(fcntl, "flock", fcntl.lockf)
    lock = DirectoryLock(str(tmp_path), resume=False)
    script = f"import fcntl; fcntl.lockf(open({str(tmp_path / LOCK_FILE)!r}, 'w'), fcntl.LOCK_EX | fcntl.LOCK_NB)"
    assert "BlockingIOError" in run_python("-c", script, status=1).stderr
    lock.release()
    assert os.listdir(tmp_path) == []


def test_directory_lock_acquired_during_release_stays_exclusive(tmp_path, monkeypatch):
    held_locks = [DirectoryLock(str(tmp_path), resume=False)]
    original_flock = fcntl.flock

    def flock_after_release(*arguments):
        while held_locks:
            held_locks.pop().release()
        original_flock(*arguments)

    monkeypatch.setattr(fcntl, "flock", flock_after_release)
    lock = DirectoryLock(str(tmp_path), resume=False)
    with pytest.raises(InputError, match="in use by a run"):
        DirectoryLock(str(tmp_path), resume=False)
    lock.release()
