"""A random train/test split of the user's files, written as CSV copies.

The split precedes all preprocessing, so that no statistic, such as a column's mean, leaks from the test rows.
"""

import csv
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from dgd_mpi.config.settings import Settings
from dgd_mpi.errors import InputError
from dgd_mpi.graphs.gossip import gossip_matrix
from dgd_mpi.io.column_selection import select_columns
from dgd_mpi.io.readers.format_detection import open_source
from dgd_mpi.io.row_filter import LabelledRowReader
from dgd_mpi.io.source import ReadOptions
from dgd_mpi.io.table import Column, Table, take_with_default
from dgd_mpi.loading.loader import resolve_site_paths
from dgd_mpi.network.simulator import Simulator
from dgd_mpi.pipeline.problem import load_problem
from dgd_mpi.utils.arrays import Array
from dgd_mpi.utils.rng import create_rng

TEST_FRACTION = 0.1
TEST_FILE = "test.csv"
TRAINING_FILE_TEMPLATE = "training-{rank}.csv"  # `--data` expands the same placeholder


def _format_cells(column: Column) -> Array:
    """Return the values of `column` as strings, with "" for a missing value."""
    if column.is_datetime:
        timestamps = np.round(column.numbers * 1e6).astype("datetime64[us]")
        return np.where(column.compute_missing_mask(), "", np.datetime_as_string(timestamps))
    codes, categories = column.to_categorical()
    return take_with_default(categories, codes, "", object)


def _format_csv_rows(table: Table, column_names: list[str]) -> Iterator[tuple[str, ...]]:
    """Return the rows of `table`. A column that was not read is written empty, to preserve the column numbers."""
    empty_cells = [""] * len(table)
    columns = (_format_cells(table.columns[name]) if name in table.columns else empty_cells for name in column_names)
    return zip(*columns, strict=True)


@contextmanager
def _open_csv_writer(path: Path, column_names: list[str]) -> Iterator[Any]:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(column_names)
        yield writer


def write_train_test_split(settings: Settings, output_directory: Path) -> dict[str, Any]:
    """Copy the data of `settings` into `output_directory`, as one training file for each site and one test file.

    Returns:
        The keywords that make `settings` use the copies.

    Raises:
        InputError: The data are invalid, no row falls in the test set, or the header does not survive the copy.
    """
    table_settings = settings.table
    is_classification = settings.objective.is_classification
    network = Simulator(gossip_matrix("star", settings.network.simulate or 1))
    load_problem(settings, network, [], None)  # validate first, so that an error names the user's file, not a copy
    read_options = ReadOptions(table_settings.missing, table_settings.decimal)
    sources = [open_source(path, read_options) for path in resolve_site_paths(str(table_settings.data), network)]
    selection = select_columns([source.header for source in sources], table_settings, is_classification)
    column_names = selection.column_names

    test_path = output_directory / TEST_FILE
    training_paths = [output_directory / TRAINING_FILE_TEMPLATE.format(rank=index) for index in range(len(sources))]
    test_row_count = 0
    with _open_csv_writer(test_path, column_names) as test_writer:
        sites = zip(sources, selection.column_indices_by_table, strict=True)
        for site_index, (source, column_indices) in enumerate(sites):
            rng = create_rng(settings.run.seed, "test rows", site_index)
            with _open_csv_writer(training_paths[site_index], column_names) as training_writer:
                for table in LabelledRowReader(source, column_indices, selection.target_names, is_classification):
                    is_test = rng.random(len(table)) < TEST_FRACTION
                    training_writer.writerows(_format_csv_rows(table.filter_rows(~is_test), column_names))
                    test_writer.writerows(_format_csv_rows(table.filter_rows(is_test), column_names))
                    test_row_count += int(is_test.sum())
    if not test_row_count:
        raise InputError(f"{table_settings.data} has too few rows for a {TEST_FRACTION:.0%} test split; give --test")
    copied_header = open_source(str(training_paths[0]), ReadOptions(decimal_mark=".")).header
    if list(copied_header.column_names) != column_names:
        raise InputError(f"the column names of {table_settings.data} look like numbers in a CSV copy; give --test")

    used_names = {*selection.input_names, *selection.target_names, selection.site_feature_name, selection.weight_column}
    dropped_names = [name for name in column_names if name not in used_names]
    has_site_files = len(sources) > 1
    if has_site_files and "site" not in column_names:  # the single test file does not record each row's site
        dropped_names.append("site")
    return {
        "data": str(output_directory / TRAINING_FILE_TEMPLATE if has_site_files else training_paths[0]),
        "test": str(test_path),
        "decimal": ".",
        "target": selection.target_names,
        "drop": dropped_names,
        "categorical": sorted(selection.categorical_names & used_names),
    }
