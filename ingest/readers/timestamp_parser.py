"""Parses timestamps in the notations of spreadsheets, locales and server logs. An ambiguous date is an error."""

import re
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path

from dateutil import parser as dateutil_parser

from trailrank.core.errors import InputError
from trailrank.core.timestamps import parse_timestamp
from trailrank.ingest.options import DateOrder, ReadOptions
from trailrank.ingest.readers.rows import FileError

MAX_TIMESTAMP_LENGTH = 100
MAX_MONTH = 12
MAX_DAY = 31
TWO_DIGIT_YEAR_PIVOT = 70
"""A two-digit year below this is in the 2000s, and any other is in the 1900s."""

_NUMERIC_DATE_PATTERN = re.compile(
    r"(?:[A-Za-z]+,? )?"  # An optional weekday.
    r"(?P<first>\d\d?)(?P<separator>[./-]) ?(?P<second>\d\d?)(?P=separator) ?(?P<third>\d{4}|\d\d)(?!\d)"
)
"""Matches a date such as 03/04/2026 or 26-03-04, whose order the notation does not determine."""

_YEAR_OR_MONTH_NAME_PATTERN = re.compile(r"\d{4}|[A-Za-z]{3}")

_SPREADSHEET_SERIAL_PATTERN = re.compile(r"\d{5}([.,]\d+)?")
"""Matches a number of days since `_SPREADSHEET_EPOCH`."""
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)  # noqa: DTZ001 - a serial date is in the configured time zone.

_DATEUTIL_REWRITES = (
    # Chinese, Japanese and Korean dates.
    (re.compile(r"(\d{4}) ?[年년] ?(\d\d?) ?[月월] ?(\d\d?) ?[日일]"), r"\1-\2-\3 "),
    # Web server logs: [04/Mar/2026:10:00:00 +0000].
    (re.compile(r"(?<=/\d{4}):"), " "),
    # The prefix of GMT+1, whose sign dateutil would invert; a zone's name in parentheses; enclosing brackets.
    (re.compile(r"(?:GMT|UTC)(?=[+-])| \(.*\)$|^\[|\]$"), ""),
)

_DEFAULT_DATES = (datetime(2000, 1, 1), datetime(2004, 3, 3))  # noqa: DTZ001 - a zone would be copied to the result.
"""Two dates that differ in year, month and day. dateutil takes any part that a text omits from its default date."""


class TimestampParser:
    """Parses the timestamps of the file at `path`.

    `read_timestamps` returns all timestamps of the file. It is called at most once, and only if the order of day and
    month has to be inferred.
    """

    def __init__(
        self, path: Path, options: ReadOptions, read_timestamps: Callable[[], Iterable[object]] = tuple
    ) -> None:
        self._path = path
        self._timezone = options.timezone
        self._configured_order: DateOrder | None = options.date_order
        self._read_timestamps = read_timestamps

    def parse(self, value: object) -> int:
        """Return `value` in milliseconds since 1970.

        Raises `InputError` if it is not a timestamp, and `FileError` if the order of its day and month is unknown.
        """
        try:
            return parse_timestamp(value, self._timezone)
        except InputError:
            parsed = self._parse_non_iso(str(value).strip())
            if parsed is None:
                raise
            return parse_timestamp(parsed, self._timezone)

    def _parse_non_iso(self, text: str) -> datetime | None:
        if _SPREADSHEET_SERIAL_PATTERN.fullmatch(text):
            days = float(text.replace(",", "."))
            return _SPREADSHEET_EPOCH + timedelta(seconds=round(86_400 * days))
        if numeric_date := _NUMERIC_DATE_PATTERN.match(text):
            return self._parse_with_dateutil(self._convert_to_iso_date(numeric_date) + text[numeric_date.end() :])
        if len(text) <= MAX_TIMESTAMP_LENGTH and _YEAR_OR_MONTH_NAME_PATTERN.search(text):
            return self._parse_with_dateutil(text)
        return None

    def _parse_with_dateutil(self, text: str) -> datetime | None:
        """Return None if `text` is invalid, or omits its year, month or day."""
        for pattern, replacement in _DATEUTIL_REWRITES:
            text = pattern.sub(replacement, text)
        try:
            first_result, second_result = (
                dateutil_parser.parse(text, default=default_date, tzinfos=self._resolve_utc_offset)
                for default_date in _DEFAULT_DATES
            )
        except ValueError, OverflowError:
            return None
        return first_result if first_result == second_result else None

    def _convert_to_iso_date(self, numeric_date: re.Match[str]) -> str:
        order = self._resolve_date_order(numeric_date)
        parts = dict(zip(order, numeric_date.group("first", "second", "third"), strict=True))
        if int(parts["m"]) > MAX_MONTH:
            raise InputError(f"timestamp {numeric_date.group()!r} is not in the order {order}")
        return f"{_expand_year(int(parts['y']))}-{parts['m']:0>2}-{parts['d']:0>2}"

    def _resolve_date_order(self, numeric_date: re.Match[str]) -> DateOrder:
        if self._configured_order:
            return self._configured_order
        if numeric_date["separator"] == "." and len(numeric_date["third"]) == 4:
            # The locales that write 04.03.2026 put the day first.
            return "dmy"
        if self._inferred_order:
            return self._inferred_order
        raise FileError(
            f"{self._path}: the order of day and month in {numeric_date.group()} is ambiguous, and the file's other"
            " dates do not determine it; give --date-order dmy, mdy or ymd."
        )

    @cached_property
    def _inferred_order(self) -> DateOrder | None:
        return _infer_date_order(self._read_timestamps())

    def _resolve_utc_offset(self, zone_name: str | None, offset_seconds: int | None) -> int | None:
        """Return the UTC offset in seconds of a zone that dateutil found in a timestamp.

        An abbreviation such as IST denotes several zones, so only those of the configured time zone are accepted.
        """
        if offset_seconds is not None or zone_name is None:
            return offset_seconds
        # One of January and July is in standard time, and the other in any daylight saving time.
        for month in (1, 7):
            local_time = datetime.now(UTC).replace(month=month, day=1).astimezone(self._timezone)
            if local_time.tzname() == zone_name:
                return round((local_time.utcoffset() or timedelta()).total_seconds())
        raise ValueError(f"{zone_name!r} is not an abbreviation of the time zone {self._timezone}")


def _infer_date_order(timestamps: Iterable[object]) -> DateOrder | None:
    """Return the only order that fits the numeric dates among `timestamps`, or None if there is no single one."""
    dates = set()
    for timestamp in timestamps:
        if numeric_date := _NUMERIC_DATE_PATTERN.match(str(timestamp).strip()):
            dates.add((int(numeric_date["first"]), int(numeric_date["second"]), int(numeric_date["third"])))
    is_day_first = any(first > MAX_MONTH >= second for first, second, _ in dates)
    is_day_second = any(second > MAX_MONTH >= first for first, second, _ in dates)
    if is_day_first == is_day_second:
        return None
    if is_day_second:
        return "mdy"
    # 26/03/04 may also begin with its year, unless the first number has more distinct values than the third.
    first_numbers = {first for first, _, _ in dates}
    third_numbers = {third for _, _, third in dates}
    may_start_with_year = max(third_numbers) <= MAX_DAY and len(first_numbers) <= len(third_numbers)
    return None if may_start_with_year else "dmy"


def _expand_year(year: int) -> int:
    if year >= 100:
        return year
    if year < TWO_DIGIT_YEAR_PIVOT:
        return 2000 + year
    return 1900 + year
