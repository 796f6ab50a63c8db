"""Text normalisation, and locale-aware parsing of numbers and missing-value markers.

A parameter named `normalized_text` takes the result of `normalize_text`.
"""

import math
import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal

MISSING_MARKERS = frozenset(
    {"", "n/a", "n.a.", "-nan", "<na>", "\\n", "?", ".", "\u2013", "\u2014"}
    | {"#n/a", "#na", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
)
# Missing only in the letter case that programs write, because Nan and Nat are personal names.
CASE_SENSITIVE_MISSING_MARKERS = frozenset({"nan", "NaN", "NaT"})
# In a string column these can be categories (NA for North America). They match a missing value if no category matches.
AMBIGUOUS_MISSING_MARKERS = frozenset({"na", "null", "--"})
# Missing in a numeric or date column, but valid categories in a string column.
NUMERIC_MISSING_MARKERS = AMBIGUOUS_MISSING_MARKERS | {"none", "-", "nan", "nat"}
BOOLEAN_VALUES = {"true": 1.0, "false": 0.0}
MAX_INTEGER_CATEGORY = 2.0**106  # a smaller integer is the exact sum of a float64 and its rounding error
# As PostgreSQL writes them. They are booleans only in this letter case, and only in a column with no other values.
LETTER_BOOLEAN_VALUES = {"t": 1.0, "f": 0.0}


def _compile_number_pattern(decimal_mark: str, thousands_separator: str) -> re.Pattern[str]:
    integer_part = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{thousands_separator} '\u2019]\d{{3}})+)"
    mantissa = rf"(?:{integer_part}(?:[{decimal_mark}]\d*)?|[{decimal_mark}]\d+)"
    return re.compile(rf"[+-]?(?:{mantissa}(?:e[+-]?\d+)?|inf|infinity)")


# Both are keyed by decimal mark, with None for an unknown one.
_NUMBER_PATTERNS = {
    ".": _compile_number_pattern(".", ","),
    ",": _compile_number_pattern(",", "."),
    None: _compile_number_pattern(".", ""),
}
_FLOAT_TRANSLATION_TABLES = {
    ".": str.maketrans("", "", ", '\u2019"),
    ",": str.maketrans(",", ".", ". '\u2019"),
    None: str.maketrans("", "", " '\u2019"),
}
# All ASCII letters except those in "1e9" and "infinity".
_NON_NUMERIC_LETTER_PATTERN = re.compile(r"[a-dghj-mo-su-xzA-DGHJ-MO-SU-XZ]")
_AMBIGUOUS_THOUSANDS_PATTERN = re.compile(r"[+(-]? ?[1-9]\d{0,2}\.\d{3} ?[)-]?")
_CURRENCY_REGEX = r"[$€£¥₹]|(?:us|r|a|c)\$|usd|eur|gbp|chf|jpy|cny|inr|aud|cad"
# A unit is one token, or a compound such as "sq ft". Other text after a number, such as a street name, is not a unit.
_UNIT_REGEX = r"(?:(?:sq|square|cu|cubic|fl|deg|degrees)\.? )?[^\d\s.,\]][^\d\s]{0,10}[23]?(?: ?(?:per|/) \w{1,10})?"
_QUANTITY_PATTERN = re.compile(rf"[-+(<>~]?\s?({_CURRENCY_REGEX})?\s?[-+(]?\d[\d.,' ]*(?:\) ?)?({_UNIT_REGEX})?")
_MAX_QUANTITY_CHARACTERS = 80
_PADDED_NUMERAL_PATTERN = re.compile(r"0[0-9]+(?:\.[0-9]+)?|[0-9]+\.[0-9]*[1-9]0+")
_ACCOUNTING_NEGATIVE_PATTERN = re.compile(r"\( ?([\d.,][^()]*?) ?\)|([\d.,].*?) ?-")
_MINUS_VARIANT_PATTERN = re.compile(r"'?[-\u2010-\u2014] ?([\d.,].*)")


def normalize_text(text: str) -> str:
    """Return `text` stripped, case-folded and in NFKC: the form in which names and categories are compared."""
    if text.isascii():
        return text.strip(" \t\n\r\0").lower()
    return unicodedata.normalize("NFKC", text).replace("\u2212", "-").strip().casefold()


def is_padded_numeral(text: str) -> bool:
    """Return whether `text` has zeros that its value lacks but that can distinguish codes, as in 042 and 1.10.

    7.0 is not padded, because that is how programs write 7 in a column of floats.
    """
    return _PADDED_NUMERAL_PATTERN.fullmatch(text) is not None


def compute_numeral_format(cell: str) -> int:
    """Return the length and the number of decimals of `cell`, in one byte each, if it is a padded numeral, else 0."""
    text = cell.strip()
    return len(text) << 8 | len(text.partition(".")[2]) if len(text) < 256 and is_padded_numeral(text) else 0


def format_numeral(category: str, numeral_format: int) -> str:
    """Return the numeric `category` with the zeros of `numeral_format`, a result of `compute_numeral_format`."""
    return f"{Decimal(category):0{numeral_format >> 8}.{numeral_format & 0xFF}f}" if numeral_format else category


def make_category_key(category: str) -> str:
    """Return the key shared by all spellings of `category`: 007 matches 7, True matches 1, and NA a missing value."""
    normalized_text = normalize_text(category)
    if is_padded_numeral(normalized_text):
        is_integer = "." not in normalized_text
        return normalized_text.lstrip("0") or "0" if is_integer else format_numeric_category(float(normalized_text))
    if normalized_text in BOOLEAN_VALUES:
        return format_numeric_category(BOOLEAN_VALUES[normalized_text])
    return "" if normalized_text in AMBIGUOUS_MISSING_MARKERS else normalized_text


def normalize_unicode(text: str) -> str:
    """Return `text` in NFC, for exact comparison of categories: only visually identical strings become equal."""
    return unicodedata.normalize("NFC", text)


def make_natural_sort_key(text: str) -> tuple[list[str | int], str]:
    """Return a sort key for `text` that compares digit sequences numerically, so that site2 precedes site10."""
    tokens = re.split(r"(\d{1,100})", text.casefold())
    return [int(token) if index % 2 else token for index, token in enumerate(tokens)], text


def _normalize_minus_sign(normalized_text: str) -> str:
    """Rewrite other notations of a negative number as -12.5.

    These are the accounting forms (12.5), 12.5- and - 12.5, typographic dashes, and the spreadsheet escape '-12.5.
    """
    if normalized_text.endswith((")", "-")):
        match = _ACCOUNTING_NEGATIVE_PATTERN.fullmatch(normalized_text)
        return f"-{match[1] or match[2]}" if match else normalized_text
    match = None if normalized_text[:1].isalnum() else _MINUS_VARIANT_PATTERN.fullmatch(normalized_text)
    return f"-{match[1]}" if match else normalized_text


def parse_number(normalized_text: str, decimal_mark: str | None) -> float | None:
    """Return the value of `normalized_text`, or None if it is not a number.

    If `decimal_mark` is None (unknown), text that contains a comma is not a number.
    """
    signed_text = _normalize_minus_sign(normalized_text)
    return (
        float(signed_text.translate(_FLOAT_TRANSLATION_TABLES[decimal_mark]))
        if _NUMBER_PATTERNS[decimal_mark].fullmatch(signed_text)
        else None
    )


def is_numeric_text(normalized_text: str) -> bool:
    """Return whether `normalized_text` is a number under either decimal mark."""
    signed_text = _normalize_minus_sign(normalized_text)
    return bool(_NUMBER_PATTERNS["."].fullmatch(signed_text) or _NUMBER_PATTERNS[","].fullmatch(signed_text))


def extract_unit(normalized_text: str) -> str | None:
    """Return the currency or unit of `normalized_text` if it is a quantity such as $12, 4.5 kg or 30%, else None."""
    match = len(normalized_text) <= _MAX_QUANTITY_CHARACTERS and _QUANTITY_PATTERN.fullmatch(normalized_text)
    return match[1] or match[2] if match else None


def has_unit(normalized_text: str) -> bool:
    """Return whether `normalized_text` is a number with a currency or unit."""
    return extract_unit(normalized_text) is not None


def format_numeric_category(value: float) -> str:
    """Return the canonical category for `value`, so that 7 and 7.0 are one category."""
    return str(int(value)) if value.is_integer() and abs(value) < MAX_INTEGER_CATEGORY else repr(value)


def detect_decimal_mark(cells: Iterable[str]) -> str | None:
    """Return the decimal mark by majority vote of the unambiguous `cells`, or None on a tie.

    12,5 and 0.25 are unambiguous; 1,234 and 1.234 are not.
    """
    vote_margin = 0  # votes for the point minus votes for the comma
    for cell in cells:
        if "," in cell or "." in cell:
            signed_text = _normalize_minus_sign(normalize_text(cell))
            matches_point = bool(_NUMBER_PATTERNS["."].fullmatch(signed_text))
            matches_comma = bool(_NUMBER_PATTERNS[","].fullmatch(signed_text))
            vote_margin += matches_point and not matches_comma
            vote_margin -= matches_comma and not matches_point and "," in signed_text
    return None if vote_margin == 0 else "." if vote_margin > 0 else ","


class ParseOptions:
    """The decimal mark and missing-value markers of one table, and the cell parser that applies them.

    Args:
        missing_markers: Markers in addition to `MISSING_MARKERS`.
        decimal_mark: "." or ",", or None if unknown.
        is_point_ambiguous: Whether the point could be a thousands separator. If so, and `decimal_mark` is None,
            a cell such as 1.234 is parsed as a string.
        is_cell_independent: Whether a cell's value must not depend on any other cell, as differential privacy requires.

    Attributes:
        missing_markers: The default and the additional markers, normalised.
        missing_numbers: The values of the additional markers that are numbers, such as -999.
    """

    def __init__(
        self,
        missing_markers: Iterable[str] = (),
        decimal_mark: str | None = None,
        is_point_ambiguous: bool = False,
        is_cell_independent: bool = False,
    ) -> None:
        self.is_cell_independent = is_cell_independent
        self.decimal_mark, self._is_point_ambiguous = decimal_mark, is_point_ambiguous and decimal_mark is None
        markers = [normalize_text(marker) for marker in missing_markers]
        self.missing_markers = MISSING_MARKERS.union(markers)
        values = (parse_number(marker, "," if "," in marker and decimal_mark == "," else ".") for marker in markers)
        self.missing_numbers = [value for value in values if value is not None]
        mark, fraction = decimal_mark or ".", r"(?:\d{1,2}|\d{4,})" if self._is_point_ambiguous else r"\d+"
        mantissa = rf"(?:\d{{0,99}}[{mark}]{fraction}|\d{{1,99}}[{mark}]?)"  # the limits on digits prevent overflow
        self._plain_number_pattern = re.compile(rf"[ \t]*[+-]?{mantissa}(?:[eE][+-]?0?\d\d?)?[ \t]*", re.ASCII)

    def is_plain_number(self, cell: str) -> bool:
        """Return whether `cell` is a number that needs no more of `parse_cell` than its decimal mark."""
        return self._plain_number_pattern.fullmatch(cell) is not None

    def parse_cells(self, cells: Iterable[str]) -> list[float | None]:
        """Return `parse_cell` of each of `cells`.

        A fast path recognises most strings by a single letter, which matters for a column of a million identifiers.
        """
        markers = self.missing_markers.union(map(normalize_text, CASE_SENSITIVE_MISSING_MARKERS))
        return [
            None
            if _NON_NUMERIC_LETTER_PATTERN.search(cell) and cell.isascii() and normalize_text(cell) not in markers
            else self.parse_cell(cell)
            for cell in cells
        ]

    def parse_cell(self, cell: str) -> float | None:
        """Return the numeric value of `cell`, NaN if it is missing, or None if it is a string."""
        normalized_text = normalize_text(cell)
        if self._is_point_ambiguous and _AMBIGUOUS_THOUSANDS_PATTERN.fullmatch(normalized_text):
            return None
        is_missing = normalized_text in self.missing_markers or cell.strip() in CASE_SENSITIVE_MISSING_MARKERS
        return math.nan if is_missing else parse_number(normalized_text, self.decimal_mark)
