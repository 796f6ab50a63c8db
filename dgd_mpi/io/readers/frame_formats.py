"""Readers of the formats that a library loads whole. Each returns a `Frame`, which is then read like a data frame.

The libraries of the extra `formats` are imported on first use.
"""

import csv
import io
import itertools
import json
from collections.abc import Sequence
from datetime import date, datetime
from pathlib import Path
from types import NoneType
from typing import Any

import numpy as np

from dgd_mpi.errors import InputError
from dgd_mpi.io.column_selection import format_name_list
from dgd_mpi.io.number_format import ParseOptions
from dgd_mpi.io.readers.frame_conversion import Frame, to_frame
from dgd_mpi.io.readers.frames import format_cells
from dgd_mpi.io.readers.header_detection import MAX_TITLE_LINES
from dgd_mpi.io.readers.layout import find_table
from dgd_mpi.io.readers.text import MIN_HEAD_LINES, open_text
from dgd_mpi.io.source import ReadOptions, validate_column_count
from dgd_mpi.io.table import has_inexact_integers
from dgd_mpi.utils.arrays import Array


def _to_array(cells: Sequence[Any]) -> Array:
    """Return `cells` as floats or datetimes if all have that type or are None, and otherwise as objects."""
    cell_types = set(map(type, cells)) - {NoneType}
    if cell_types <= {float, int} and not has_inexact_integers(numbers := np.array(cells, np.float64)):
        return numbers
    return np.array(cells, "M8[us]") if cell_types <= {date, datetime} else np.fromiter(cells, object, len(cells))


def read_workbook(path: str, read_options: ReadOptions) -> Frame:
    """Read the first visible sheet of `path` that has cells. Its header is found as that of a text file is."""
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    with open(path, "rb") as file:  # given a path, the library would take the format from the extension
        workbook = CalamineWorkbook.from_filelike(file)
    sheet_names = [
        sheet.name
        for sheet in workbook.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
    ]
    sheets = (workbook.get_sheet_by_name(name, load_merged_cells=False) for name in sheet_names)
    sheet = next((sheet for sheet in sheets if sheet.start), None)
    if sheet is None or sheet.start is None:
        raise InputError(f"{path} is empty.")
    validate_column_count(path, sheet.width)
    rows = [row[sheet.start[1] :] for row in sheet.to_python(skip_empty_area=False)]
    head = io.StringIO()
    csv.writer(head, lineterminator="\n").writerows(
        [" ".join(cell.splitlines()) for cell in format_cells(np.array(row, object))]
        for row in rows[: MAX_TITLE_LINES + 3 * MIN_HEAD_LINES]
    )
    layout = find_table(path, head.getvalue(), ",", ParseOptions(read_options.missing_markers))
    row_indices = [index for index in range(layout.skip_line_count, len(rows)) if rows[index].count("") < sheet.width]
    if sheet.width == 1:  # an empty cell is then a missing value, as in a text file
        row_indices = list(range(min(row_indices, default=0), max(row_indices, default=-1) + 1))
    columns = [
        _to_array([None if (cell := rows[row_index][column_index]) == "" else cell for row_index in row_indices])
        for column_index in range(sheet.width)
    ]
    notes = layout.format_notes(path)
    if other_names := sheet_names[sheet_names.index(sheet.name) + 1 :]:
        notes += (f"Read only the sheet {sheet.name!r} of {path}, not {format_name_list(other_names)}.",)
    return Frame(
        columns, layout.column_names, len(row_indices), line_numbers=np.array(row_indices, int) + 1, notes=notes
    )


def read_statistical_file(path: str, function_name: str) -> Frame:
    """Read the Stata, SPSS or SAS file `path` with pyreadstat's `function_name`. Value labels replace their codes."""
    import pyreadstat

    cells_by_name, metadata = getattr(pyreadstat, function_name)(path, output_format="dict")
    columns, categorical_indices = [], []
    for index, (name, cells) in enumerate(cells_by_name.items()):
        if label_by_code := metadata.variable_value_labels.get(name):
            if set(cells) <= {None, *label_by_code}:
                categorical_indices.append(index)
            cells = [label_by_code.get(cell, cell) for cell in cells]
        columns.append(_to_array(cells))
    return Frame(columns, list(cells_by_name), max(map(len, columns), default=0), tuple(categorical_indices))


def read_arrow_file(path: str) -> Frame:
    """Read the Arrow IPC (Feather) file `path`."""
    import pyarrow.feather

    return to_frame(pyarrow.feather.read_table(path, use_threads=False), path)


def read_arrow_stream(path: str) -> Frame:
    """Read the file `path`, which contains an Arrow IPC stream."""
    import pyarrow.ipc

    with open(path, "rb") as file:
        return to_frame(pyarrow.ipc.open_stream(file).read_all(), path)


def read_parquet_directory(path: str) -> Frame:
    """Read the Parquet files below `path` as one table. Each level of directories named KEY=VALUE is a column."""
    if (Path(path) / "_delta_log").exists():
        raise InputError(f"{path} is a Delta table, whose files may include deleted rows. Export it as Parquet.")
    import pyarrow.dataset

    dataset = pyarrow.dataset.dataset(path, format="parquet", partitioning="hive")
    # The dataset's own schema is that of its first file, which would omit the columns that only later files have.
    schemas = [dataset.schema, *(fragment.physical_schema for fragment in dataset.get_fragments())]
    schema = pyarrow.unify_schemas(schemas, promote_options="permissive")
    table = pyarrow.dataset.dataset(path, schema, format="parquet", partitioning="hive").to_table(use_threads=False)
    return to_frame(table, path)


def read_json_lines(path: str) -> Frame:
    """Read `path`, which has one JSON object on each line. An absent key is a missing value."""
    records, line_numbers = [], []
    with open_text(path) as stream:
        for line_number, line in enumerate(stream, 1):
            if line.isspace():
                continue
            try:
                record = json.loads(line)
            except (ValueError, RecursionError):
                record = None
            if not isinstance(record, dict):
                raise InputError(
                    f"{path}, line {line_number}: this is not a complete JSON object. "
                    "JSON is read only as JSON lines, with one object for each row on a line of its own."
                )
            records.append(record)
            line_numbers.append(line_number)
    names = list(dict.fromkeys(itertools.chain.from_iterable(records)))
    validate_column_count(path, len(names))
    columns = [_to_array([record.get(name) for record in records]) for name in names]
    return Frame(columns, names, len(records), line_numbers=np.array(line_numbers))
