"""Detection of corrupt archives."""

import numpy as np

from dgd_mpi.io.archive import CorruptArchiveError, read_archive, write_archive


def test_read_archive_never_returns_changed_arrays_after_bit_flip(tmp_path):
    path, groups = tmp_path / "file.npz", {"state": {"w": np.arange(3000.0).reshape(3, -1), "v": np.ones(3)}}
    write_archive(path, "checkpoint", 1, {}, groups)
    original_bytes, rejected_count = path.read_bytes(), 0
    for byte_index in range(-500, 600):  # the central directory and the headers
        corrupt_bytes = bytearray(original_bytes)
        corrupt_bytes[byte_index] ^= 1
        path.write_bytes(corrupt_bytes)
        try:
            np.testing.assert_equal(dict(read_archive(path, "checkpoint", 1)[1]), groups)
        except CorruptArchiveError:
            rejected_count += 1
    assert rejected_count > 500
