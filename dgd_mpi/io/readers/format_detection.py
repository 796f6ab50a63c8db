"""File format detection from magic numbers and content, independent of the file extension."""

import os
import re
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from dgd_mpi.errors import InputError, mark_confidential
from dgd_mpi.io.number_format import ParseOptions
from dgd_mpi.io.readers import frame_formats
from dgd_mpi.io.readers.arff import ArffFile, is_arff
from dgd_mpi.io.readers.delimited import DelimitedFile
from dgd_mpi.io.readers.frame_conversion import Frame
from dgd_mpi.io.readers.frames import FrameSource, open_numpy_file
from dgd_mpi.io.readers.layout import detect_layout, find_declared_layout
from dgd_mpi.io.readers.libsvm import LibsvmFile, is_libsvm
from dgd_mpi.io.readers.parquet import ParquetFile
from dgd_mpi.io.readers.text import read_head, translate_read_errors
from dgd_mpi.io.source import ReadOptions, TableSource

FrameReader = Callable[[str], Frame]

MAGIC_BYTE_COUNT = 512
_PARQUET_MAGIC = b"PAR1\x15"
_WORKBOOK_MEMBER_NAMES = frozenset({"xl/workbook.xml", "xl/workbook.bin", "content.xml"})  # xlsx, xlsb and ods


def _create_statistical_reader(function_name: str) -> FrameReader:
    return partial(frame_formats.read_statistical_file, function_name=function_name)


# For each format: a pattern of its first bytes, its name in messages, and its reader.
_BINARY_FORMATS: tuple[tuple[bytes, str, FrameReader], ...] = (
    (rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01", "a Stata file", _create_statistical_reader("read_dta")),
    (rb"\$FL[23]@\(#\)", "an SPSS file", _create_statistical_reader("read_sav")),
    (rb".{456,}SPSSPORT", "an SPSS portable file", _create_statistical_reader("read_por")),
    (rb"\0{12}\xc2\xea\x81\x60", "a SAS file", _create_statistical_reader("read_sas7bdat")),
    (rb"HEADER RECORD\*{7}LIB", "a SAS transport file", _create_statistical_reader("read_xport")),
    (rb"(ARROW1|FEA1)\0", "an Arrow file", frame_formats.read_arrow_file),
    (rb"\xff{4}", "an Arrow stream", frame_formats.read_arrow_stream),
)


def _read_magic(path: str) -> bytes:
    with open(path, "rb") as stream:
        return stream.read(MAGIC_BYTE_COUNT)


def _is_parquet_directory(path: str) -> bool:
    """Return whether the first data file below `path` is Parquet. Writers prefix other files with "." or "_"."""
    for directory, directory_names, file_names in os.walk(path):
        directory_names[:] = sorted(name for name in directory_names if name[0] not in "._")
        if data_file_names := [name for name in file_names if name[0] not in "._"]:
            first_path = os.path.join(directory, min(data_file_names))
            return os.path.isfile(first_path) and _read_magic(first_path).startswith(_PARQUET_MAGIC)
    return False


def _open_frame_file(path: str, format_name: str, read_frame: FrameReader, read_options: ReadOptions) -> FrameSource:
    """Load `path` with `read_frame`, and convert any failure of its library into an InputError."""
    try:
        frame = read_frame(path)
    except InputError:
        raise
    except ModuleNotFoundError as error:
        raise InputError(
            f"{path} is {format_name}, which needs the extra 'formats' ({error}). "
            "Install it with pip install 'dgd-mpi[formats]', or save the table as CSV or a Parquet file."
        ) from None
    except MemoryError:
        raise InputError(
            f"{path} is {format_name}, which is loaded whole, and it exceeds the available memory. "
            "Save the table as CSV or a Parquet file."
        ) from None
    except Exception as error:  # the libraries have no common exception class for a corrupt file
        cause = mark_confidential(str(error).partition("\n")[0] or type(error).__name__)
        raise InputError(f"Cannot read {path} as {format_name}: {cause}") from None
    return FrameSource(path, frame, None, read_options)


def open_source(path: str, read_options: ReadOptions) -> TableSource:
    """Return the reader for the format of `path`, configured with `read_options`.

    Raises:
        InputError: `path` is neither a readable regular file in a supported format nor a directory of Parquet files,
            or its format needs a library that is not installed.
    """
    with translate_read_errors(path):
        file = Path(path)
        if file.is_dir():
            if _is_parquet_directory(path):
                return _open_frame_file(path, "partitioned Parquet", frame_formats.read_parquet_directory, read_options)
            raise InputError(f"{path} is a directory. Give a file, or a quoted pattern such as '{file / '*.csv'}'.")
        if file.exists() and not file.is_file():
            raise InputError(f"{path} is a pipe or a device, which can be read only once. Save it to a file first.")
        magic, member_names = _read_magic(path), []
        if magic.startswith(b"PK\x03\x04"):
            with zipfile.ZipFile(path) as archive:
                member_names = archive.namelist()
        if magic.startswith(b"\xd0\xcf\x11\xe0") or _WORKBOOK_MEMBER_NAMES.intersection(member_names):
            read_workbook = partial(frame_formats.read_workbook, read_options=read_options)
            return _open_frame_file(path, "a spreadsheet workbook", read_workbook, read_options)
        if magic.startswith(b"\x93NUMPY") or (member_names and all(name.endswith(".npy") for name in member_names)):
            return open_numpy_file(path, read_options)
        if magic.startswith(_PARQUET_MAGIC):
            return ParquetFile(path, read_options)
        for magic_pattern, format_name, read_frame in _BINARY_FORMATS:
            if re.match(magic_pattern, magic, re.DOTALL):
                return _open_frame_file(path, format_name, read_frame, read_options)
        head_text = read_head(path)
        if layout := find_declared_layout(head_text, read_options.header_names):
            return DelimitedFile(path, layout, read_options)
        if re.match(r'\s*\{\s*"', head_text):
            return _open_frame_file(path, "JSON lines", frame_formats.read_json_lines, read_options)
        if is_arff(head_text):
            return ArffFile(path, read_options)
        if is_libsvm(head_text):
            return LibsvmFile(path, read_options)
        layout = detect_layout(path, head_text, ParseOptions(read_options.missing_markers, read_options.decimal_mark))
        return DelimitedFile(path, layout, read_options)
