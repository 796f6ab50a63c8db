"""Dialect sniffing: detection of the separator and the header of a delimited text file from its first lines."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from dgd_mpi.errors import InputError
from dgd_mpi.io.dates import is_date_or_time
from dgd_mpi.io.number_format import ParseOptions, is_numeric_text, normalize_text
from dgd_mpi.io.readers.header_detection import HeaderDetector, Record, select_body_records
from dgd_mpi.io.readers.text import has_comment_prefix
from dgd_mpi.io.source import validate_column_count

SEPARATORS = "\t;|, "  # in order of precedence for a tie, because commas and spaces also occur inside cells


@dataclass
class Layout:
    """The structure of a delimited text file.

    Attributes:
        separator: The cell separator. A space stands for any run of whitespace.
        column_names: The cells of the header, or None if there is no header.
        column_count: The number of cells in a row.
        skip_line_count: The number of lines before the first data row.
        title_line_count: The number of non-blank lines above the header, or above the data if there is no header.
        sample_rows: The first data rows.
    """

    separator: str
    column_names: list[str] | None
    column_count: int
    skip_line_count: int
    title_line_count: int
    sample_rows: list[list[str]]

    def format_notes(self, path: str) -> tuple[str, ...]:
        """Return the messages for the user about the lines above the data in `path`."""
        notes = []
        if self.title_line_count:
            notes.append(f"Skipped {self.title_line_count} line(s) of text above the table in {path}.")
        if any(is_numeric_text(normalize_text(name)) for name in self.column_names or ()):
            notes.append(f"Used line {self.skip_line_count} of {path} as the header, although it contains numbers.")
        return tuple(notes)


def collapse_whitespace(text: str) -> str:
    """Return the whitespace-aligned `text` with a single space between cells."""
    return "\n".join(" ".join(line.split()) for line in text.split("\n"))


def make_quote_error(path: str, line_number: int) -> InputError:
    """Return the error for an invalid quoted cell that starts on `line_number` of `path`."""
    return InputError(
        f'{path}, line {line_number}: a quoted cell is not terminated correctly. Write a " inside a quoted cell as "".'
    )


def make_cell_length_error(path: str, line_number: int) -> InputError:
    """Return the error for an oversized cell on `line_number` of `path`."""
    return InputError(
        f"{path}, line {line_number}: a cell exceeds the limit of {csv.field_size_limit():,} characters. "
        "Shorten or remove it."
    )


def _strip_unbalanced_comment_quotes(text: str) -> str:
    """Remove the quotes from each leading comment with an odd number of them, which would quote the following lines."""
    lines = text.split("\n")
    for index, line in enumerate(lines):
        if line.strip() and not has_comment_prefix(line):
            break
        if line.count('"') % 2:
            lines[index] = line.replace('"', "")
    return "\n".join(lines)


def _parse_records(text: str, separator: str, path: str | None = None) -> Iterator[Record]:
    """Yield the records before the first syntax error. If `path` is set, raise an error that precedes all records."""
    lines = text.split("\n")
    stream = io.StringIO(collapse_whitespace(text) if separator == " " else text)
    reader = csv.reader(stream, delimiter=separator, skipinitialspace=True)  # Arrow needs rows of equal length
    line_number, has_record = 1, False
    try:
        for cells in reader:
            if len(cells) > 1 or "".join(cells).strip():
                line, has_record = lines[line_number - 1], True
                has_space_after_separator = f"{separator} " in line
                is_commented = has_comment_prefix(line) and (
                    has_space_after_separator or not line.startswith(separator)
                )
                yield Record(line_number, cells, is_commented, has_space_after_separator)
            line_number = reader.line_num + 1
    except csv.Error:
        if path and not has_record:  # otherwise the error is raised later, when the rows are read
            # A record spans several lines only inside quotes, so an oversized one of several lines has an open quote.
            make_error = make_cell_length_error if line_number == reader.line_num else make_quote_error
            raise make_error(path, line_number) from None


def _find_modal_column_count(records: list[Record]) -> tuple[int, float]:
    """Return the most frequent cell count among the body records, and the fraction of them that have it."""
    body_records = select_body_records(records)
    column_count, record_count = (
        Counter(len(record.cells) for record in body_records).most_common(1)[0] if body_records else (1, 0)
    )
    return column_count, record_count / max(len(body_records), 1)


def _has_multiple_numbers(cell: str) -> bool:
    """Return whether `cell` contains several numbers aligned with spaces."""
    return "  " in cell.strip() and sum(map(is_numeric_text, normalize_text(cell).split())) > 1


def _detect_separator(text: str, decimal_mark: str | None) -> str:
    """Return the separator that gives the most consistent column count, preferring one that yields numeric cells."""
    commas_are_decimal = decimal_mark == "," and '"' not in text
    best_separator, best_score = ";" if commas_are_decimal else ",", (False, 0.0)
    for separator in SEPARATORS:
        if (separator not in text and separator != " ") or (separator == "," and commas_are_decimal):
            continue
        records = list(_parse_records(text, separator))
        column_count, consistency = _find_modal_column_count(records)
        if column_count == 1:
            continue
        has_number_by_record = [
            any(is_numeric_text(normalize_text(cell)) for cell in record.cells[:50])
            for record in records[1:][-3:] or records
        ]
        has_numbers = any(has_number_by_record)
        if separator == " ":
            has_other_separator = best_score[1] >= 0.5
            if (
                has_other_separator
                or not all(has_number_by_record)
                or is_date_or_time(normalize_text(" ".join(records[-1].cells)))
            ):
                continue  # the spaces are inside strings or dates
        if separator == "\t" and any(map(_has_multiple_numbers, records[-1].cells)):
            continue  # the tabs are part of whitespace alignment
        score = (has_numbers and consistency >= 0.5, round(consistency, 1))
        if score > best_score:
            best_separator, best_score = separator, score
    return best_separator


def _parse_misaligned_header(record: Record, detector: HeaderDetector, data_records: list[Record]) -> list[str] | None:
    """Return the column names if `record` is a header whose length differs from the rows' by one, otherwise None.

    The header is one cell longer if it starts with NumPy's "#". It is one cell shorter if the rows end in a separator
    or start with R's row names.
    """
    cells = record.cells
    if record.has_comment_prefix and len(cells) == detector.column_count + 1 and not any(map(str.isalnum, cells[0])):
        return cells[1:] if detector.is_header(cells[1:]) else None
    if (
        len(cells) != detector.column_count - 1
        or any(detector.classify_cell(cell) != "string" for cell in cells)
        or record.has_comment_prefix
    ):
        return None
    if not any(row.cells[-1].strip() for row in data_records):
        return [*cells, ""]
    has_row_names = len(cells) > 1 and len({row.cells[0] for row in data_records}) == len(data_records)
    return ["", *cells] if has_row_names else None


def find_declared_layout(text: str, header_names: Collection[str]) -> Layout | None:
    """Return the layout that the first line of `text` implies, if that line has all of the non-empty `header_names`."""
    expected_names = set(map(normalize_text, header_names))
    for separator in SEPARATORS if expected_names else ():
        for record in _parse_records(text.partition("\n")[0], separator):
            if expected_names <= set(map(normalize_text, record.cells)):
                return Layout(separator, record.cells, len(record.cells), 1, 0, [])
    return None


def detect_layout(path: str, text: str, parse_options: ParseOptions) -> Layout:
    """Detect the layout of a delimited text file.

    Args:
        path: The file, for error messages.
        text: Its first lines, from `read_head`.
        parse_options: The decimal mark and missing-value markers that the user specified.

    Raises:
        InputError: The file is empty or is not a table, or has an invalid header or a row of units.
    """
    separator_directive = re.match(r'"?sep=(.)"?[,;\t]*\n', text, re.IGNORECASE)  # Excel's "sep=;" line
    if separator_directive:
        text = text[separator_directive.end() - 1 :]  # keeps the newline, so that line numbers are unchanged
    if re.match(r'\s*\[\s*\{\s*"|\s*<(\?xml|!doctype|html)', text, re.IGNORECASE):
        raise InputError(f"{path} contains a JSON array or markup, not a table. Save it as CSV, Parquet or JSON lines.")
    text = _strip_unbalanced_comment_quotes(text)
    separator = separator_directive[1] if separator_directive else _detect_separator(text, parse_options.decimal_mark)
    return find_table(path, text, separator, parse_options, int(bool(separator_directive)))


def find_table(path: str, text: str, separator: str, parse_options: ParseOptions, skip_line_count: int = 0) -> Layout:
    """Find the header and the first data row in `text`, whose `separator` is known.

    `skip_line_count` is the number of initial lines that are known not to be rows. See `detect_layout` for the rest.
    """
    all_records = list(_parse_records(text, separator, path))
    records = [record for record in all_records if "".join(record.cells).strip()]
    if not records:
        raise InputError(f"{path} is empty.")
    column_count, _ = _find_modal_column_count(records)
    validate_column_count(path, column_count)
    detector = HeaderDetector(records, column_count, parse_options)
    index = detector.find_header_index()  # below, the index of the last record before the data
    if index is not None:
        names: list[str] | None = records[index].cells[:column_count]
        if records[index].cells[0].startswith("# "):
            names = [records[index].cells[0][2:], *records[index].cells[1:column_count]]
    else:
        # Without a header, only comments may be skipped. Any other line is a data row, or is rejected as one.
        index = 0
        while (
            index + 1 < len(records)
            and records[index].has_comment_prefix
            and not detector.is_data_row(records[index].cells)
        ):
            index += 1
        names = (
            _parse_misaligned_header(records[index], detector, records[index + 1 :])
            if index + 1 < len(records)
            else None
        )
        if names is None and index:
            index -= 1
            names = _parse_misaligned_header(records[index], detector, records[index + 1 :])
        elif names is None:
            padded_cells = (records[0].cells + [""] * column_count)[:column_count]
            if detector.is_sparse(records[0].cells) and detector.is_units_row(padded_cells):
                raise InputError(
                    f"{path}, line {records[0].line_number}: this is neither a row nor a header for the "
                    f"{column_count} columns below. Delete it, or give every column a name."
                )
            sample_rows = [record.cells for record in all_records if len(record.cells) == column_count]
            return Layout(separator, None, column_count, skip_line_count, 0, sample_rows)
    skip_line_count = records[index].next_line_number - 1
    sample_rows = [record.cells for record in records[index + 1 :] if len(record.cells) == column_count]
    if (
        names
        and len(sample_rows) > 1
        and sample_rows[0] is records[index + 1].cells
        and detector.is_units_row(sample_rows[0])
    ):
        raise InputError(
            f"{path}, line {records[index + 1].line_number}: there are strings where numbers are expected, as in a row "
            "of units or a second header. Delete that line, or list the strings in --missing if they mark missing "
            "values."
        )
    return Layout(separator, names, column_count, skip_line_count, index + (names is None), sample_rows)
