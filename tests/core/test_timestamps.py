from datetime import UTC
from zoneinfo import ZoneInfo

import pytest

from trailrank.core.errors import InputError
from trailrank.core.timestamps import format_timestamp, parse_timestamp

TIMESTAMP_MS = 1_700_000_000_000
TOKYO = ZoneInfo("Asia/Tokyo")


@pytest.mark.parametrize("units_per_second", [1, 10**3, 10**6, 10**9])
@pytest.mark.parametrize("seconds", [999_999_999, 1_700_000_000])
def test_parse_timestamp_infers_the_unit_of_a_unix_time(seconds, units_per_second):
    assert parse_timestamp(seconds * units_per_second, UTC) == seconds * 1000


def test_parse_timestamp_keeps_fractional_seconds():
    assert parse_timestamp("1700000000.25", UTC) == TIMESTAMP_MS + 250


def test_parse_timestamp_applies_the_default_timezone_without_an_offset():
    assert parse_timestamp("2023-11-15 07:13:20", TOKYO) == TIMESTAMP_MS


def test_parse_timestamp_prefers_an_explicit_offset():
    assert parse_timestamp("2023-11-14T22:13:20Z", TOKYO) == TIMESTAMP_MS


@pytest.mark.parametrize("value", ["yesterday", "", 17_000_000_000])
def test_parse_timestamp_rejects_an_unknown_format(value):
    with pytest.raises(InputError, match="is not a time"):
        parse_timestamp(value, UTC)


@pytest.mark.parametrize("value", ["1970-01-01", "2201-01-01"])
def test_parse_timestamp_rejects_an_implausible_year(value):
    with pytest.raises(InputError, match="between 1971 and 2200"):
        parse_timestamp(value, UTC)


def test_format_timestamp_writes_utc_seconds():
    assert format_timestamp(TIMESTAMP_MS + 999) == "2023-11-14T22:13:20+00:00"
