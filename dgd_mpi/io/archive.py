"""The container format of models and checkpoints: an .npz file of plain arrays and JSON metadata, without pickle."""

import json
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from dgd_mpi import __version__
from dgd_mpi.errors import InputError
from dgd_mpi.utils.arrays import Array
from dgd_mpi.utils.files import open_atomic

ArrayGroups = dict[str, dict[str, Array]]  # group name -> array name -> array

_ARCHIVE_READ_ERRORS = (
    OSError,
    ValueError,
    LookupError,
    TypeError,
    EOFError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
)


class CorruptArchiveError(InputError):
    """The file is truncated or corrupt, or is not a dgd_mpi archive."""


def write_archive(path: Path, kind: str, format_version: int, metadata: Mapping[str, Any], groups: ArrayGroups) -> None:
    """Write an archive atomically.

    Args:
        path: The destination file.
        kind: The content type, such as "model", which `read_archive` verifies.
        format_version: The format version of that content type.
        metadata: JSON-serialisable values.
        groups: The arrays, each stored under the key "<group>.<name>". Group names must not contain a dot.
    """
    arrays: dict[str, Any] = {
        f"{group}.{name}": array for group, members in groups.items() for name, array in members.items()
    }
    metadata_json = json.dumps(
        {"kind": kind, "format": format_version, "written_by": __version__, "arrays": list(arrays), **metadata}
    )
    with open_atomic(path) as file:
        np.savez(file, meta=np.frombuffer(metadata_json.encode(), np.uint8), **arrays)


def read_archive(path: Path, kind: str, max_format_version: int) -> tuple[dict[str, Any], ArrayGroups]:
    """Return the metadata and the array groups of an archive.

    Args:
        path: A file written by `write_archive`.
        kind: The expected content type.
        max_format_version: The newest format version that the caller supports.

    Raises:
        CorruptArchiveError: The file fails its checksums or cannot be parsed.
        InputError: The file is missing or unreadable, or has another kind or a newer format.
    """
    groups: ArrayGroups = defaultdict(dict)
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            # Verify the checksums first, because NumPy trusts an array's header before it reaches the checksum.
            # The zip index has no checksum, so the array keys come from the metadata.
            if archive.zip is None or archive.zip.testzip():
                raise zipfile.BadZipFile
            metadata = json.loads(archive["meta"].tobytes())
            for key in metadata["arrays"]:
                group, name = key.split(".", 1)
                groups[group][name] = archive[key]
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except _ARCHIVE_READ_ERRORS as error:
        raise CorruptArchiveError(f"{path} is corrupt, or is not a dgd_mpi {kind}") from error
    if metadata.get("kind") != kind:
        raise InputError(f"{path} is a {metadata.get('kind')}, not a {kind}")
    if metadata["format"] > max_format_version:
        raise InputError(
            f"{path} was written by dgd_mpi {metadata['written_by']}, in a newer format; upgrade to read it"
        )
    return metadata, groups
