"""The reader for in-memory columns, and for .npy and .npz files."""

from collections.abc import Iterator, Sequence

import numpy as np

from dgd_mpi.errors import InputError
from dgd_mpi.io.number_format import ParseOptions, detect_decimal_mark
from dgd_mpi.io.readers.frame_conversion import Frame, to_frame
from dgd_mpi.io.readers.typed_source import TypedSource
from dgd_mpi.io.source import (
    Batch,
    Header,
    ReadOptions,
    RecordSelector,
    compute_batch_size,
    make_unique_name,
    normalize_column_names,
)
from dgd_mpi.utils.arrays import Array, iter_block_slices


class FrameSource(TypedSource):
    """A table whose columns are the inputs, then the targets, then the weights.

    Args:
        source_name: The name of the data in error messages.
        inputs: The input columns.
        targets: The target columns, or None if they are among `inputs` or absent. Unnamed targets are called "y",
            or "y1", "y2" and so on.
        read_options: The options for parsing string cells.
        weights: A single column of sample weights, if any.

    Raises:
        InputError: The row counts differ, a target is also an input, or a column has an unsupported dtype.
    """

    def __init__(
        self,
        source_name: str,
        inputs: Frame,
        targets: Frame | None,
        read_options: ReadOptions,
        weights: Frame | None = None,
    ) -> None:
        self._row_count, self._columns = inputs.row_count, list(inputs.columns)
        self._locations = np.arange(1, inputs.row_count + 1) if inputs.line_numbers is None else inputs.line_numbers
        self.location_unit = "row" if inputs.line_numbers is None else "line"
        self.zoned_indices = inputs.zoned_indices
        input_names = normalize_column_names(inputs.column_names or [""] * len(inputs.columns))
        target_names: tuple[str, ...] = ()
        if targets is not None:
            if targets.row_count != inputs.row_count:
                raise InputError(
                    f"{source_name}: {inputs.row_count:,} rows of inputs but {targets.row_count:,} of targets."
                )
            target_count = len(targets.columns)
            default_names = ["y"] if target_count == 1 else [f"y{index + 1}" for index in range(target_count)]
            target_names = tuple(targets.column_names or default_names)
            if targets.column_names and (conflicts := [name for name in target_names if name in input_names]):
                raise InputError(
                    f"{source_name}: the target {conflicts[0]!r} is also an input. Remove it from the inputs."
                )
            while set(target_names) & set(input_names):
                target_names = tuple(f"{name}_" for name in target_names)
            self._columns += targets.columns
        column_names, weight_column = input_names + target_names, None
        if weights is not None:
            if (weights.row_count, len(weights.columns)) != (inputs.row_count, 1):
                raise InputError(
                    f"{source_name}: sample_weight has shape ({weights.row_count}, {len(weights.columns)}). "
                    f"Give one value for each of the {inputs.row_count:,} rows."
                )
            weight_column = make_unique_name("sample_weight", column_names)
            column_names, self._columns = (*column_names, weight_column), self._columns + weights.columns
        for name, values in zip(column_names, self._columns, strict=True):
            if values.ndim != 1 or values.dtype.kind in "cV":
                raise InputError(f"{source_name}, column {name!r}: {values.dtype} is not supported. Use real numbers.")
        sample = (cell for values in self._columns if values.dtype.kind in "OUT" for cell in values[:200].tolist())
        sample_strings = (cell for cell in sample if isinstance(cell, str))
        decimal_mark = read_options.decimal_mark or detect_decimal_mark(sample_strings)
        self.parse_options = ParseOptions(
            read_options.missing_markers,
            decimal_mark or read_options.default_decimal_mark,
            is_cell_independent=read_options.is_cell_independent,
        )
        self.header = Header(
            source_name,
            column_names,
            has_column_names=inputs.column_names is not None,
            target_names=target_names,
            categorical_names=tuple(input_names[index] for index in inputs.categorical_indices),
            decimal_mark=decimal_mark,
            notes=inputs.notes,
            weight_column=weight_column,
        )

    def read_batches(self, column_indices: Sequence[int]) -> Iterator[Batch]:
        for block in iter_block_slices(self._row_count, compute_batch_size(len(column_indices))):
            yield self._read_rows(block, column_indices)

    def read_selected_batches(self, column_indices: Sequence[int], select_records: RecordSelector) -> Iterator[Batch]:
        for block in list(iter_block_slices(self._row_count, compute_batch_size(len(column_indices)))) or [slice(0, 0)]:
            yield self._read_rows(block.start + select_records(block.stop - block.start), column_indices)

    def read_raw_cells(self, column_indices: Sequence[int]) -> Iterator[list[list[str]]]:
        for block in iter_block_slices(self._row_count, compute_batch_size(len(column_indices))):
            yield [format_cells(self._columns[index][block]) for index in column_indices]

    def _read_rows(self, row_indices: Array | slice, column_indices: Sequence[int]) -> Batch:
        arrays = [self._columns[index][row_indices] for index in column_indices]
        return self._build_batch(arrays, column_indices, self._locations[row_indices].copy())


def format_cells(values: Array) -> list[str]:
    """Return `values` as text. A missing value is "", and a whole number has no decimal point."""
    if values.dtype.kind == "M":
        return np.where(np.isnat(values), "", np.datetime_as_string(values, "auto")).tolist()
    cells = values.astype(str).tolist() if values.dtype.kind in "fS" else values.tolist()
    if values.dtype.kind == "f":
        return ["" if cell == "nan" else cell.removesuffix(".0") for cell in cells]
    return [
        "" if cell is None or cell != cell else str(cell).removesuffix(".0" if isinstance(cell, float) else "")
        for cell in cells
    ]


def open_numpy_file(path: str, read_options: ReadOptions) -> FrameSource:
    """Open `path`: a .npy table, or a .npz file with inputs X and targets y. Pickled objects are never loaded."""
    try:
        contents = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(contents, np.ndarray):
            arrays = {"x": contents}
        else:
            with contents:
                names = contents.files
                name_by_key = {"x": names[0]} if len(names) == 1 else {name.lower(): name for name in names}
                arrays = {key: contents[name] for key, name in name_by_key.items() if key in ("x", "y")}
    except ValueError as error:
        raise InputError(f"Cannot read {path}: {error}. Save plain arrays of numbers or strings.") from None
    if "x" not in arrays:
        raise InputError(f"{path} has no array X. Save it with numpy.savez(path, X=inputs, y=targets).")
    targets = to_frame(arrays["y"], path, allow_1d=True) if "y" in arrays else None
    return FrameSource(path, to_frame(arrays["x"], path, allow_1d=True), targets, read_options)
