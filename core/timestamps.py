"""Parsing and formatting of timestamps, which are stored as integer milliseconds since the Unix epoch."""

import re
from datetime import UTC, datetime, tzinfo

from trailrank.core.errors import InputError

DAY_MS = 86_400_000

_MIN_YEAR = 1971
_MAX_YEAR = 2200
_MAX_QUOTED_LENGTH = 40
_UNIX_TIME_PATTERN = re.compile(r"\d{9,10}(?P<subsecond_digits>(?:\d{3}){0,3})(?:\.\d+)?", re.ASCII)
"""A Unix time in seconds, milliseconds, microseconds or nanoseconds. The number of digits determines the unit."""


def parse_timestamp(value: object, default_timezone: tzinfo) -> int:
    """Return `value`, a Unix time or an ISO 8601 string, in milliseconds. Raises `InputError` if it is neither.

    `default_timezone` applies to a string without a UTC offset.
    """
    text = str(value).strip()
    if match := _UNIX_TIME_PATTERN.fullmatch(text):
        units_per_second = 10 ** len(match["subsecond_digits"])
        return round(float(text) * 1000 / units_per_second)

    try:
        parsed_time = datetime.fromisoformat(text)
    except ValueError:
        advice = "write it as 2026-03-04 15:30:00, or in seconds since 1970"
        raise InputError(f"timestamp {text[:_MAX_QUOTED_LENGTH]!r} is not a time; {advice}", "timestamp") from None
    if not _MIN_YEAR <= parsed_time.year <= _MAX_YEAR:
        message = f"timestamp {text[:_MAX_QUOTED_LENGTH]!r} is not between {_MIN_YEAR} and {_MAX_YEAR}"
        raise InputError(message, "timestamp")
    if parsed_time.tzinfo is None:
        # `combine` is faster than `replace`, and this runs for every row of a log.
        parsed_time = datetime.combine(parsed_time, parsed_time.time(), default_timezone)
    return round(parsed_time.timestamp() * 1000)


def format_timestamp(timestamp_ms: int) -> str:
    """Return `timestamp_ms` as an ISO 8601 string in UTC, truncated to seconds."""
    return datetime.fromtimestamp(timestamp_ms / 1000, UTC).isoformat(timespec="seconds")


def get_current_time_ms() -> int:
    return round(datetime.now(UTC).timestamp() * 1000)
