"""Parsing of dates and times to seconds since the Unix epoch (UTC), and cyclic features of timestamps.

A parameter named `normalized_text` takes the result of `number_format.normalize_text`.
"""

import re
import zoneinfo
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta, tzinfo
from functools import cache, lru_cache

import numpy as np

from dgd_mpi.utils.arrays import Array

SECONDS_PER_DAY = 86_400.0
PERIOD_SECONDS = {"year": 365.2425 * SECONDS_PER_DAY, "week": 7 * SECONDS_PER_DAY, "day": SECONDS_PER_DAY}
CYCLIC_FEATURE_NAMES = tuple(f"{period} {function}" for period in PERIOD_SECONDS for function in ("sin", "cos"))

_FULL_MONTH_NAMES = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH_NUMBERS = {
    **{name[:length]: number for number, name in enumerate(_FULL_MONTH_NAMES, 1) for length in (3, None)},
    "sept": 9,
}
_MONTHS_PER_PERIOD = {"m": 1, "q": 3, "h": 6}

# A cell is a time, a calendar date or both, in either order. The time is removed, and any remainder must be a date.
_TIME_SUFFIX_REGEX = (
    r" ?(?P<meridiem>[ap])?(?(meridiem)\.?m\.?) ?(?:(?P<utc>z|utc)|gmt)?"
    r"(?:(?P<sign>[+-])(?P<zone_hours>[01]?\d):?(?P<zone_minutes>[0-5]\d)?)?"
    r"(?: (?!oct|sat)[a-z]{1,3}[ct]| (?P<region>[a-z]+(?:/[a-z_-]+)+)| \([a-z ]+\))?(?= |$)"  # a time zone name
)
_TIME_PREFIX_REGEX = r"(?:,? at |,? |(?<=\d)[t:_-])"
_SECOND_REGEX = r"(?P<second>[0-5]\d|60)(?:[.,:](?P<fraction>\d+))?"
_TIME_PATTERNS = [
    re.compile(time_regex + _TIME_SUFFIX_REGEX)
    for time_regex in (
        rf"(?:^|{_TIME_PREFIX_REGEX})(?P<hour>\d{{1,3}}):(?P<minute>[0-5]\d)(?::{_SECOND_REGEX})?",
        rf"(?<=\d\d){_TIME_PREFIX_REGEX}(?P<hour>\d\d?)\.(?P<minute>[0-5]\d)(?:\.{_SECOND_REGEX})?",
        rf"(?<=^\d{{8}})[t _-](?P<hour>\d\d)(?P<minute>[0-5]\d)(?:{_SECOND_REGEX})?",
    )
]
_DOTTED_TIME_PATTERN = re.compile(
    rf"(?P<hour>[01]?\d|2[0-4])\.(?P<minute>[0-5]\d)\.{_SECOND_REGEX}{_TIME_SUFFIX_REGEX}"
)

_WEEKDAY_REGEX = r"(?:(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?\.?,? )?"
_MONTH_ALTERNATIVES_REGEX = "|".join(_MONTH_NUMBERS)
_MONTH_NAME_REGEX = rf"(?P<month_name>{_MONTH_ALTERNATIVES_REGEX})\.?"
_DAY_REGEX = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_YEAR_REGEX = r"['\u2019]?(?P<year>\d{4}|\d\d)"
_RECENT_YEAR_REGEX = r"(?P<year>(?:19|20)\d\d)"
_DATE_PATTERNS = [
    re.compile(_WEEKDAY_REGEX + date_regex)
    for date_regex in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
        rf"(?P<first_field>\d\d?)(?P<separator>[-/])(?P<second_field>\d\d?)(?P=separator){_YEAR_REGEX}",
        rf"(?P<day>\d\d?(?=\. ?\d\d?\. ?\d{{4}})|\d\d(?=\.\d\d\.))\. ?(?P<month>\d\d?)\. ?{_YEAR_REGEX}",
        rf"{_DAY_REGEX}[-/ ]?{_MONTH_NAME_REGEX}[-/ ,]*{_YEAR_REGEX}",
        rf"{_MONTH_NAME_REGEX}[-/ ]{_DAY_REGEX}[-/ ,]+{_YEAR_REGEX}",
        rf"(?P<year>\d{{4}})[-/ ]?{_MONTH_NAME_REGEX}(?:[-/ ]?{_DAY_REGEX})?",
        rf"{_MONTH_NAME_REGEX}(?:[-/ ,]*(?=\d{{4}})|-?){_YEAR_REGEX}",
        rf"{_RECENT_YEAR_REGEX}[-/](?P<month>\d\d)",
        rf"(?P<month>\d\d)/{_RECENT_YEAR_REGEX}",
        rf"{_RECENT_YEAR_REGEX}[- ]?(?P<period>[mqhw])(?P<ordinal>\d\d?)",
        rf"(?P<ordinal>\d\d?) (?P<period>[qw])k? {_RECENT_YEAR_REGEX}",
        rf"(?P<period>q)(?P<ordinal>\d)[- ]{_RECENT_YEAR_REGEX}",
    )
]
# YYYYMMDD is a date only before a time. Without one, it is a number.
_COMPACT_DATE_PATTERN = re.compile(rf"{_RECENT_YEAR_REGEX}(?P<month>\d\d)(?P<day>\d\d)")
_DATE_SHAPE_PATTERN = re.compile(
    r"\W{0,2}(?:(?:[^\W\d]+\.?,? )?"
    r"(?:(?:19|20)\d\d\D{1,2}\d\d?\D{1,2}\d\d?\D?|\d\d?(?:\W\d\d?\W|\W\D{3,18})(?:19|20)\d\d|\d\d?,? (?:19|20)\d\d)"
    r"(?:\D{1,5}\d\d?(?:[-:.h]\d\d| ?[ap]m).{0,40})?"
    rf"|\d\d?[-/ ](?:{_MONTH_ALTERNATIVES_REGEX})|(?:{_MONTH_ALTERNATIVES_REGEX})[-/ ]\d\d?)\W{{0,2}}"
)
_VALID_MONTH_REGEX, _VALID_DAY_REGEX = r"(?:0?[1-9]|1[0-2])", r"(?:0?[1-9]|[12]\d|3[01])"
_CALENDAR_FIELDS_PATTERN = re.compile(
    rf"{_WEEKDAY_REGEX}(?:{_VALID_MONTH_REGEX}\W\d\d?|{_VALID_DAY_REGEX}\W{_VALID_MONTH_REGEX}"
    rf"|\d\d\W{_VALID_MONTH_REGEX}\W{_VALID_DAY_REGEX}"
    r"|(?:19|20)\d\d\W?(?:[0-2]\d\d|3[0-5]\d|36[0-6]|w[0-5]\d\W?[1-7]))\.?(?:\D{1,5}\d\d?[:.h]\d\d.{0,20})?"
)
_DAY_AND_MONTH_PATTERN = re.compile(r"(?<![\d/.-])(\d\d?)[-/](\d\d?)[-/]\d\d")
_TWO_DIGIT_FIELDS_PATTERN = re.compile(r"(\d\d)([-/.])\d\d\2(\d\d)(?!\d)")
TWO_DIGIT_YEAR_MAX = 2068  # as in POSIX, two-digit years run from 1969 to 2068
_MAX_DATE_CHARACTERS = 100
_DIGITS_TO_ONE_TABLE = str.maketrans("023456789", "1" * 9)
_EPOCH = datetime(1970, 1, 1)
_EPOCH_UTC = _EPOCH.replace(tzinfo=UTC)


def parse_date(
    normalized_text: str, date_order: str | None, two_digit_year_max: int = TWO_DIGIT_YEAR_MAX
) -> float | None:
    """Parse a date, a time or both.

    Args:
        normalized_text: The cell to parse.
        date_order: "dmy" or "mdy", or None if unknown.
        two_digit_year_max: The last year of the 100-year window to which two-digit years are mapped.

    Returns:
        Seconds since the Unix epoch, or since midnight for a time without a date. None if the text is not a date or
        time, or if it requires `date_order` and that is None.
    """
    if len(normalized_text) > _MAX_DATE_CHARACTERS:
        return None
    if timestamp := _parse_iso_timestamp(normalized_text):
        return (timestamp - (_EPOCH_UTC if timestamp.tzinfo else _EPOCH)).total_seconds()
    text = " ".join(normalized_text.split())
    for pattern in _TIME_PATTERNS:
        if time_match := pattern.search(text):
            date_text = (text[: time_match.start()] + text[time_match.end() :]).strip()
            time_seconds = _convert_time_to_seconds(time_match, allow_duration=not date_text)
            date_seconds = (
                _parse_calendar_date(date_text, date_order, two_digit_year_max, has_time=True) if date_text else 0.0
            )
            if time_seconds is not None and date_seconds is not None:
                return date_seconds + time_seconds
    return _parse_calendar_date(text, date_order, two_digit_year_max, has_time=False)


def _parse_iso_timestamp(normalized_text: str) -> datetime | None:
    if normalized_text[4:5] != "-" or normalized_text[10:11] not in ("", " ", "t") or "." in normalized_text[:19]:
        return None
    try:
        return datetime.fromisoformat(normalized_text.upper())
    except ValueError:
        return None


def find_time_zone(normalized_text: str) -> tzinfo | None:
    """Return the time zone of the result of `parse_date` for `normalized_text`, or None for a local time.

    It is UTC if the text has an offset, Z or UTC, and otherwise the region that it names, such as Europe/Paris.
    An abbreviation such as CST can mean several zones, so it gives None.
    """
    return _find_template_time_zone(normalized_text[:_MAX_DATE_CHARACTERS].translate(_DIGITS_TO_ONE_TABLE))


def is_greenwich_time(normalized_text: str) -> bool:
    """Return whether `normalized_text` is in GMT with no offset, which is both UTC and, beside BST, a local time."""
    return "gmt" in normalized_text and find_time_zone(normalized_text) is None


@lru_cache(maxsize=1024)  # the digits do not affect the result, so a column has few templates
def _find_template_time_zone(template: str) -> tzinfo | None:
    if timestamp := _parse_iso_timestamp(template):
        return UTC if timestamp.tzinfo else None
    text = " ".join(template.split())
    match = next(filter(None, (pattern.search(text) for pattern in (*_TIME_PATTERNS, _DOTTED_TIME_PATTERN))), None)
    if match and (match["sign"] or match["utc"]):
        return UTC
    zone_key = match and match["region"] and _load_time_zone_keys().get(match["region"])
    return zoneinfo.ZoneInfo(zone_key) if zone_key else None


@cache
def _load_time_zone_keys() -> dict[str, str]:
    """Return the keys of the IANA time zone database, by their lower-case form."""
    return {key.lower(): key for key in zoneinfo.available_timezones()}


def convert_to_utc(local_seconds: float, time_zone: tzinfo) -> float:
    """Return the Unix time at which the clocks in `time_zone` show `local_seconds`."""
    return (_EPOCH + timedelta(seconds=local_seconds)).replace(tzinfo=time_zone).timestamp()


def parse_dotted_time(normalized_text: str) -> float | None:
    """Return the seconds since midnight if `normalized_text` is a time such as 18.00.00, otherwise None.

    Text such as 10.11.12 is also a valid date, so the caller must decide from the whole column.
    """
    time_match = _DOTTED_TIME_PATTERN.fullmatch(normalized_text)
    return _convert_time_to_seconds(time_match, allow_duration=False) if time_match else None


def is_date_or_time(normalized_text: str) -> bool:
    """Return whether `normalized_text` is a valid date or time, in either day-month order."""
    return parse_dotted_time(normalized_text) is not None or any(
        parse_date(normalized_text, date_order) is not None for date_order in ("dmy", "mdy")
    )


def has_date_shape(normalized_text: str) -> bool:
    """Return whether `normalized_text` resembles a date, even an unparsable one: 2024-02-30, 14 mars 2022, 14-Mar."""
    return bool(_DATE_SHAPE_PATTERN.fullmatch(normalized_text))


def has_calendar_fields(normalized_text: str) -> bool:
    """Return whether the numbers in `normalized_text` are valid calendar fields, as in 03/14 or 2022-073.

    A score or a range can match too.
    """
    return bool(_CALENDAR_FIELDS_PATTERN.fullmatch(normalized_text))


def is_time_only(normalized_text: str) -> bool:
    """Return whether `normalized_text` is a time without a date."""
    return any(
        pattern.fullmatch(" ".join(normalized_text.split())) for pattern in (*_TIME_PATTERNS, _DOTTED_TIME_PATTERN)
    )


def needs_date_order(normalized_text: str) -> bool:
    """Return whether `normalized_text` is a date that requires a day-month order. Dotted dates are always day first."""
    return (
        parse_date(normalized_text, None) is None
        and _DAY_AND_MONTH_PATTERN.search(normalized_text) is not None
        and is_date_or_time(normalized_text)
    )


def detect_date_orders(cells: Iterable[str]) -> set[str]:
    """Return the day-month orders that `cells` imply: 31/01/2024 implies "dmy", and 1/31/2024 implies "mdy"."""
    date_orders = set()
    for cell in cells:
        if match := _DAY_AND_MONTH_PATTERN.search(cell):
            first_field, second_field = int(match[1]), int(match[2])
            if (first_field > 12) != (second_field > 12):
                date_orders.add("dmy" if first_field > 12 else "mdy")
    return date_orders


def has_two_digit_year(normalized_text: str, date_order: str | None) -> bool:
    """Return whether `normalized_text`, parsed in `date_order`, is a date with a two-digit year."""
    return parse_date(normalized_text, date_order, 1999) != parse_date(normalized_text, date_order, 2099)


def is_likely_year_first(cells: Iterable[str]) -> bool:
    """Return whether, in `cells` such as 22/03/14, the last field spans the days of a month and the first does not."""
    first_fields, last_fields = set(), set()
    for cell in cells:
        if match := _TWO_DIGIT_FIELDS_PATTERN.match(cell):
            first_fields.add(int(match[1]))
            last_fields.add(int(match[3]))
    return len(last_fields) >= max(15, 2 * len(first_fields)) and min(last_fields) >= 1 and max(last_fields) in (30, 31)


@lru_cache(maxsize=65_536)  # all timestamps of one day share their date text
def _parse_calendar_date(text: str, date_order: str | None, two_digit_year_max: int, has_time: bool) -> float | None:
    """Return the Unix time at the start of the day, week, month, quarter or half-year in `text`, or None."""
    patterns = [*_DATE_PATTERNS, _COMPACT_DATE_PATTERN] if has_time else _DATE_PATTERNS
    match = next(filter(None, (pattern.fullmatch(text) for pattern in patterns)), None)
    if match is None:
        return None
    fields = {name: value for name, value in match.groupdict().items() if value}
    year, month, day = int(fields["year"]), int(fields.get("month", 1)), int(fields.get("day", 1))
    if len(fields["year"]) == 2:
        year = two_digit_year_max - (two_digit_year_max - year) % 100
    if "month_name" in fields:
        month = _MONTH_NUMBERS[fields["month_name"]]
    elif "first_field" in fields:
        if date_order is None:
            return None
        first_field, second_field = int(fields["first_field"]), int(fields["second_field"])
        day, month = (second_field, first_field) if date_order == "mdy" else (first_field, second_field)
    try:
        if fields.get("period") == "w":
            return (datetime.fromisocalendar(year, int(fields["ordinal"]), 1) - _EPOCH).total_seconds()
        if "period" in fields:
            month = 1 + _MONTHS_PER_PERIOD[fields["period"]] * (int(fields["ordinal"]) - 1)
        return (datetime(year, month, day) - _EPOCH).total_seconds()
    except ValueError:
        return None


def _convert_time_to_seconds(time_match: re.Match[str], allow_duration: bool) -> float | None:
    """Return the seconds since midnight UTC, or None for an invalid time.

    `allow_duration` accepts more than 24 hours, as in the 36:15:00 that databases write for an interval.
    """
    hour, minute = int(time_match["hour"]), int(time_match["minute"])
    if time_match["meridiem"]:
        if hour > 12:
            return None
        hour = hour % 12 + (12 if time_match["meridiem"] == "p" else 0)
    seconds = 3600 * hour + 60 * minute + float(f"{time_match['second'] or 0}.{time_match['fraction'] or 0}")
    if seconds > SECONDS_PER_DAY and not allow_duration:
        return None
    utc_offset = 3600 * int(time_match["zone_hours"] or 0) + 60 * int(time_match["zone_minutes"] or 0)
    return seconds + (utc_offset if time_match["sign"] == "-" else -utc_offset)


def compute_cyclic_feature(seconds: Array, feature_name: str) -> Array:
    """Return the sine or cosine of the time of year, the weekday or the time of day.

    Args:
        seconds: Seconds since the Unix epoch, with the same shape as the result. NaN is propagated.
        feature_name: One of `CYCLIC_FEATURE_NAMES`.
    """
    period, function = feature_name.split()
    cycles = np.floor(seconds / SECONDS_PER_DAY) / 7 if period == "week" else seconds / PERIOD_SECONDS[period]
    angle = 2 * np.pi * (cycles - np.floor(cycles))
    return np.sin(angle) if function == "sin" else np.cos(angle)
