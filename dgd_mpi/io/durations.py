"""Parsing of the durations that pandas, polars, Python and SQL databases write as text, to seconds."""

import re

from dgd_mpi.io.dates import SECONDS_PER_DAY

# A year and a month have the lengths that PostgreSQL and DuckDB use to convert an interval to seconds.
_SECONDS_BY_UNIT = {
    name: seconds
    for names, seconds in {
        "year years": 365.25 * SECONDS_PER_DAY,
        "mon mons month months": 30 * SECONDS_PER_DAY,
        "week weeks": 7 * SECONDS_PER_DAY,
        "d day days": SECONDS_PER_DAY,
        "h hour hours": 3600,
        "m min mins minute minutes": 60,
        "s sec secs second seconds": 1,
        "ms milliseconds": 1e-3,
        "us \u03bcs microseconds": 1e-6,
        "ns nanoseconds": 1e-9,
    }.items()
    for name in names.split()
}
_AMOUNT_REGEX = r"[+-]?\d+(?:\.\d+)?"
_TERM_REGEX = rf"({_AMOUNT_REGEX}) ?({'|'.join(_SECONDS_BY_UNIT)})(?![^\W\d])"
_TERM_PATTERN = re.compile(_TERM_REGEX)
# Each term has its own sign, so -1 days +23:00:00 is minus one hour. SQL's -1 02:00:00 has one sign for all fields.
_TERMS_AND_CLOCK_PATTERN = re.compile(
    rf"(?P<terms>(?:{_TERM_REGEX},? ?)*)"
    r"(?:(?P<sign>[+-])?(?:(?P<days>\d+) )?(?P<hours>\d+):(?P<minutes>[0-5]\d):(?P<seconds>[0-5]\d(?:\.\d+)?))?"
)
_ISO_PATTERN = re.compile(
    "(?P<sign>-)?p(?=.)(?:(?P<year>{0})y)?(?:(?P<month>{0})m)?(?:(?P<week>{0})w)?(?:(?P<day>{0})d)?"  # noqa: UP032
    "(?:t(?=.)(?:(?P<hour>{0})h)?(?:(?P<minute>{0})m)?(?:(?P<second>{0})s)?)?".format(_AMOUNT_REGEX)
)
_MAX_DURATION_CHARACTERS = 100


def parse_duration(normalized_text: str) -> float | None:
    """Return the seconds in a duration such as 1 days 02:03:04, 1d 2h 3m or P1DT2H, or None for any other text.

    `normalized_text` is a result of `number_format.normalize_text`.
    """
    if not 0 < len(normalized_text) <= _MAX_DURATION_CHARACTERS:
        return None
    if match := _ISO_PATTERN.fullmatch(normalized_text):
        amount_by_unit = match.groupdict("0")
        sign = -1 if amount_by_unit.pop("sign") == "-" else 1
        return sign * sum(float(amount) * _SECONDS_BY_UNIT[unit] for unit, amount in amount_by_unit.items())
    if not (match := _TERMS_AND_CLOCK_PATTERN.fullmatch(normalized_text)):
        return None
    term_seconds = sum(float(amount) * _SECONDS_BY_UNIT[unit] for amount, unit in _TERM_PATTERN.findall(match["terms"]))
    clock_seconds = sum(
        float(match[unit] or 0) * _SECONDS_BY_UNIT[unit] for unit in ("days", "hours", "minutes", "seconds")
    )
    return term_seconds + (-clock_seconds if match["sign"] == "-" else clock_seconds)
