"""Conversion of Python data to NumPy columns. Data frames are read through Narwhals, so pandas is never imported."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dgd_mpi.errors import InputError
from dgd_mpi.io.table import has_inexact_integers
from dgd_mpi.utils.arrays import Array


@dataclass
class Frame:
    """Columns of equal length.

    Attributes:
        columns: One array with shape (row_count,) per column.
        column_names: The names, or None if the columns are unnamed.
        row_count: The length of each column.
        categorical_indices: The indices of the columns that have a categorical dtype.
        line_numbers: Each row's 1-based line in its file, with shape (row_count,), if the format has lines.
        notes: Messages for the user about how the file was read.
        zoned_indices: The indices of the columns whose datetimes had a time zone, and were converted to UTC.
    """

    columns: list[Array]
    column_names: list[str] | None
    row_count: int
    categorical_indices: tuple[int, ...] = ()
    line_numbers: Array | None = None
    notes: tuple[str, ...] = ()
    zoned_indices: tuple[int, ...] = ()


def to_frame(data: Any, source_name: str, allow_1d: bool = False) -> Frame:
    """Convert tabular data to a `Frame`.

    Args:
        data: Any input of `to_named_frame`, or an array-like with shape (row_count, column_count).
        source_name: The name of the data in error messages.
        allow_1d: Whether to accept a series or a 1-D array as a single column.

    Raises:
        InputError: `data` is sparse or ragged, or has the wrong number of dimensions.
    """
    if (frame := to_named_frame(data, source_name)) is not None:
        return frame
    if (series := _to_narwhals(data, source_name)) is not None and allow_1d:
        names = [series.name] if series.name and isinstance(series.name, str) else None
        return Frame(
            [_to_numpy(series)],
            names,
            len(series),
            (0,) if _is_categorical(series) else (),
            zoned_indices=(0,) if _has_time_zone(series) else (),
        )
    if hasattr(data, "toarray"):
        raise InputError(f"{source_name}: sparse matrices are not supported. Pass a dense array, from .toarray().")
    if type(data) is not np.ndarray and np.ma.isMaskedArray(data) and data.dtype.names is None:  # np.ma imports slowly
        data = np.ma.filled(data.astype(np.float64 if data.dtype.kind in "fiu" else object), np.nan)
    try:
        array = np.asarray(data)
    except ValueError:
        raise InputError(f"{source_name}: the rows differ in length. Give each the same columns.") from None
    if array.ndim == 1 and allow_1d:
        return Frame([array], None, len(array))
    if array.ndim != 2:
        raise InputError(
            f"{source_name}: expected a 2-D array (rows, columns), but the shape is {array.shape}. "
            "Reshape your data: reshape(-1, 1) for one column, or reshape(1, -1) for one row."
        )
    return Frame(list(array.T), None, len(array))


def to_named_frame(data: Any, source_name: str) -> Frame | None:
    """Convert `data` if it is a data frame, a dict of columns, a structured array or a list of dicts; else return None.

    `source_name` is the name of the data in error messages.
    """
    if isinstance(data, np.ndarray) and data.dtype.names and data.ndim == 1:
        return Frame([np.asarray(data[field]) for field in data.dtype.names], list(data.dtype.names), len(data))
    if isinstance(data, list) and data and all(isinstance(row, Mapping) for row in data):
        names = dict.fromkeys(name for row in data for name in row)
        data = {name: np.fromiter((row.get(name) for row in data), object, len(data)) for name in names}
    if isinstance(data, Mapping) and not hasattr(data, "toarray"):  # SciPy's DOK sparse matrix is a dict
        return _convert_dict(data, source_name)
    table = _to_narwhals(data, source_name)
    if not hasattr(table, "iter_columns"):
        return None
    columns = list(table.iter_columns())
    categorical_indices = tuple(index for index, series in enumerate(columns) if _is_categorical(series))
    return Frame(
        [_to_numpy(series) for series in columns],
        _extract_column_names(table.columns, source_name),
        len(table),
        categorical_indices,
        zoned_indices=tuple(index for index, series in enumerate(columns) if _has_time_zone(series)),
    )


def _convert_dict(data: Mapping[Any, Any], source_name: str) -> Frame:
    frames = [to_frame(values, f"{source_name}, column {name!r}", allow_1d=True) for name, values in data.items()]
    row_count = frames[0].row_count if frames else 0
    for name, frame in zip(data, frames, strict=True):
        if (frame.row_count, len(frame.columns)) != (row_count, 1):
            raise InputError(
                f"{source_name}, column {name!r}: it has shape ({frame.row_count}, {len(frame.columns)}). "
                f"Give every column one value for each of the {row_count:,} rows."
            )
    _validate_index_order(data, source_name)
    categorical_indices = tuple(index for index, frame in enumerate(frames) if frame.categorical_indices)
    return Frame(
        [frame.columns[0] for frame in frames],
        _extract_column_names(list(data), source_name),
        row_count,
        categorical_indices,
        zoned_indices=tuple(index for index, frame in enumerate(frames) if frame.zoned_indices),
    )


def _validate_index_order(data: Mapping[Any, Any], source_name: str) -> None:
    """Reject pandas series that have the same index in different orders, which pandas would align by label."""
    indexes = [(name, values.index) for name, values in data.items() if hasattr(values, "iloc")]
    for name, index in indexes[1:]:
        first_name, first_index = indexes[0]
        if not index.equals(first_index) and index.isin(first_index).all():
            raise InputError(
                f"{source_name}, column {name!r}: its index is ordered differently from that of {first_name!r}. "
                "Pass pandas.DataFrame(columns) to align rows by index, or each .to_numpy() to align them by position."
            )


def _extract_column_names(labels: Sequence[Any], source_name: str) -> list[str] | None:
    """Return the column `labels` as strings, or None if they are pandas's default labels 0, 1, 2 and so on."""
    default_labels = range(len(labels))
    if list(labels) == list(default_labels):
        return None
    if set(labels) == set(default_labels):
        raise InputError(
            f"{source_name}: the columns are labelled 0 to {len(labels) - 1} but are out of order, so they could "
            "match by label or by position. Sort them, or give them names."
        )
    return [str(label) for label in labels]


def _to_narwhals(data: Any, source_name: str) -> Any:
    """Wrap `data` as a Narwhals data frame or series, or return None if it is neither."""
    if isinstance(data, np.ndarray | list | tuple):
        return None  # avoids importing Narwhals
    import narwhals as nw

    try:
        if hasattr(data, "column_names") and hasattr(data, "__arrow_c_stream__"):  # an Arrow table or record batch
            return nw.from_arrow(data, backend="pyarrow")
        wrapped = nw.from_native(data, pass_through=True, allow_series=True)
    except nw.exceptions.DuplicateError:
        raise InputError(f"{source_name} has duplicate column names. Give each column a unique name.") from None
    if isinstance(wrapped, nw.LazyFrame):
        return wrapped.collect()
    return wrapped if isinstance(wrapped, nw.DataFrame | nw.Series) else None


def _is_categorical(series: Any) -> bool:
    import narwhals as nw

    return series.dtype in (nw.Categorical, nw.Enum)


def _has_time_zone(series: Any) -> bool:
    return bool(getattr(series.dtype, "time_zone", None))


def _to_numpy(series: Any) -> Array:
    import narwhals as nw

    # Arrow's conversion would turn a missing value into a category, and polars's would add an axis for a record.
    if _is_categorical(series) or series.dtype.is_nested():
        return np.fromiter(series.to_list(), object, len(series))
    if _has_time_zone(series):
        series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    # NumPy has neither 128-bit nor nullable integers, and the conversion to float64 would round large ones.
    if series.dtype in (nw.Int128, nw.UInt128) or (
        series.dtype.is_integer()
        and 0 < series.null_count() < len(series)
        and has_inexact_integers(np.array([series.min(), series.max()], np.float64))
    ):
        return np.fromiter(series.to_list(), object, len(series))
    return np.asarray(series.to_numpy())
