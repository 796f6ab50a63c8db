"""Detection of identifier columns by consistent sampling, which avoids counting all categories of a long column.

A category that occurs once at each site can still be frequent over many sites. Categories are therefore sampled by
their hash, not by row: all sites select the same ones, and each selected category is counted in full.
"""

import zlib
from collections.abc import Mapping, Sequence

import numpy as np

from dgd_mpi.data.hashing import hash_uint64
from dgd_mpi.errors import mark_confidential
from dgd_mpi.io.conversion import MAX_QUOTED_CHARACTERS
from dgd_mpi.io.number_format import normalize_text
from dgd_mpi.io.table import Column, Table, take_with_default
from dgd_mpi.io.type_inference import TypeCounts, is_majority_of_cells, is_possible_date
from dgd_mpi.network.base import Network
from dgd_mpi.preprocessing.aggregation import SubjectCounter
from dgd_mpi.preprocessing.column_kinds import MAX_IDENTIFIER_COVERAGE
from dgd_mpi.preprocessing.vocabulary import build_vocabularies

MIN_SAMPLE_ROWS = 5000
SAMPLE_ROWS_PER_AGENT = 200  # the sample then has about 20 frequent categories, if those cover a tenth of the rows


def _sample_categories(column: Column, fraction: float) -> Column:
    """Return `column` with about `fraction` of its distinct strings, and with all other cells missing."""
    missing_numbers = np.full(len(column.numbers), np.nan)
    if column.codes is None:
        return Column(missing_numbers)
    checksums = np.array([zlib.crc32(normalize_text(text).encode(errors="replace")) for text in column.strings])
    is_sampled = take_with_default(hash_uint64(checksums) < fraction * 2.0**64, column.codes, False, bool)
    sample = Column(missing_numbers, np.where(is_sampled, column.codes, -1), column.strings)
    return sample.take_rows(np.arange(len(missing_numbers)))  # drops the unused strings


def detect_identifier_columns(
    tables: Sequence[Table], type_counts_by_column: Mapping[str, TypeCounts], subject_counter: SubjectCounter
) -> list[str]:
    """Return the columns whose sampled coverage is far below `MAX_IDENTIFIER_COVERAGE`. Collective.

    The other columns are undecided, and need a full count of their categories.

    Args:
        tables: The table of each local agent.
        type_counts_by_column: The aggregated type counts of the columns to test, by name.
        subject_counter: Sums over the network, and applies the minimum cell size.
    """
    sample_row_count = max(MIN_SAMPLE_ROWS, SAMPLE_ROWS_PER_AGENT * subject_counter.network.size)
    samples = {
        name: [_sample_categories(table.columns[name], sample_row_count / type_counts["text"]) for table in tables]
        for name, type_counts in type_counts_by_column.items()
        if type_counts["text"] > 2 * sample_row_count
    }
    identifier_names = []
    # Only the counts are needed, so any salt serves to keep the text out of the messages.
    for name, vocabulary in build_vocabularies(samples, False, subject_counter, salt="").items():
        type_counts = type_counts_by_column[name]
        repeated_cell_count = (
            type_counts["text"] - type_counts["singleton text"] + type_counts["number"]
        )  # within sites
        coverage = vocabulary.compute_coverage(min_row_count=2) + repeated_cell_count / type_counts["text"]
        if coverage < MAX_IDENTIFIER_COVERAGE / 3:
            identifier_names.append(name)
    return identifier_names


def validate_no_unparsed_dates(
    tables: Sequence[Table], column_name: str, type_counts: TypeCounts, network: Network
) -> None:
    """Reject a column that would be dropped as an identifier, if most of it seems to be dates. Collective.

    Args:
        tables: The table of each local agent.
        column_name: The column to validate.
        type_counts: Its aggregated type counts.
        network: The agents, which all raise the error.
    """

    def reject_first_date() -> None:
        for table in tables:
            column = table.columns[column_name]
            is_date = [is_possible_date(normalize_text(string)) for string in column.strings]
            if column.codes is not None and any(is_date):
                row_index = int(take_with_default(is_date, column.codes, False, bool).argmax())
                quoted_cell = mark_confidential(repr(column.strings[column.codes[row_index]][:MAX_QUOTED_CHARACTERS]))
                message = (
                    f"{quoted_cell} seems to be a date in an unsupported format. Write it like 2024-01-31, "
                    "or leave the column out with --drop."
                )
                raise table.make_input_error(row_index, column_name, message)

    if is_majority_of_cells(type_counts, "possible date"):
        network.run_with_error_propagation(reject_first_date)
