"""The reader for dense ARFF (Weka, OpenML): attribute declarations, then rows that are CSV except for quoting."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from dgd_mpi.errors import InputError
from dgd_mpi.io.readers.delimited import DelimitedFile
from dgd_mpi.io.readers.layout import Layout
from dgd_mpi.io.readers.text import MAX_LINE_LENGTH, open_text
from dgd_mpi.io.source import MAX_COLUMNS, Batch, FullScanRequired, ReadOptions, RecordSelector

_QUOTED_REGEX = r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\""""
_ATTRIBUTE_PATTERN = re.compile(
    rf"@attribute\s+({_QUOTED_REGEX}|[^\s{{]+)\s*(\{{|numeric|real|integer|string|date)", re.IGNORECASE
)
_NON_CSV_SYNTAX_PATTERN = re.compile(rf"(?<![^\s,])({_QUOTED_REGEX}) *|(?<![^\s,])%.*|^ *\{{", re.MULTILINE)
MAX_DECLARATION_LINES = 10 * MAX_COLUMNS


def is_arff(head_text: str) -> bool:
    """Return whether the first line of `head_text` that is neither blank nor a comment is an @relation."""
    lines = (line for line in map(str.strip, head_text.split("\n")) if line and not line.startswith("%"))
    return next(lines, "").lower().startswith(("@relation ", "@relation\t"))


def _unquote_token(token: str) -> str:
    return re.sub(r"\\(.)", r"\1", token[1:-1]) if token[0] in "'\"" else token


class ArffFile(DelimitedFile):
    """The ARFF file at `path`. Nominal attributes are categorical, and the decimal mark is always a point."""

    def __init__(self, path: str, read_options: ReadOptions) -> None:
        self.path = path
        names, is_nominal = [], []
        with open_text(path) as stream:
            lines = (line.strip() for line in iter(lambda: stream.readline(MAX_LINE_LENGTH), ""))
            for line_number, line in enumerate(itertools.islice(lines, MAX_DECLARATION_LINES), 1):
                if line.lower().startswith("@data"):
                    break
                if attribute := _ATTRIBUTE_PATTERN.match(line):
                    names.append(_unquote_token(attribute[1]))
                    is_nominal.append(attribute[2] == "{")
                elif line and not line.lower().startswith(("%", "@relation")):
                    raise InputError(
                        f"{path}, line {line_number}: ARFF requires @data here, or an @attribute that is numeric, "
                        "nominal, a string or a date. Correct the line."
                    )
            else:
                raise InputError(f"{path} is ARFF without a @data line. Add it above the rows.")
            first_row = next((line for line in itertools.islice(lines, 1000) if line and line[0] != "%"), "")
        if not names:
            raise InputError(f"{path} is ARFF without an @attribute. Declare each column above @data.")
        unquoted_text = re.sub(_QUOTED_REGEX, "", first_row)
        separator = "," if "," in unquoted_text or len(names) == 1 else "\t" if "\t" in unquoted_text else " "
        super().__init__(
            path, Layout(separator, names, len(names), line_number, 0, []), replace(read_options, decimal_mark=".")
        )
        self.header = replace(
            self.header, categorical_names=tuple(itertools.compress(self.header.column_names, is_nominal))
        )

    def read_selected_batches(self, column_indices: Sequence[int], select_records: RecordSelector) -> Iterator[Batch]:
        raise FullScanRequired  # the record scanner does not support ARFF's comments and quoting

    def _to_csv(self, text: str, first_line: int) -> str:
        def rewrite_match(match: re.Match[str]) -> str:
            """Requote a quoted value, remove a comment, or reject a sparse row."""
            if match[1]:
                return '"' + _unquote_token(match[1]).replace('"', '""') + '"' + " " * (self.layout.separator == " ")
            if match[0].endswith("{") and not match[0].startswith("%"):
                line_number = first_line + text.count("\n", 0, match.start())
                raise InputError(
                    f"{self.path}, line {line_number}: sparse ARFF is not supported. Save it as dense ARFF or LIBSVM."
                )
            return ""

        is_csv = not any(character in text for character in "'\"%{")
        return super()._to_csv(text if is_csv else _NON_CSV_SYNTAX_PATTERN.sub(rewrite_match, text), first_line)
