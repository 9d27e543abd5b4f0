from zoneinfo import ZoneInfo

import pytest

from tests.support.log_files import CLICK_LOG_HEADER, TIMESTAMP_MS, parse_log
from trailrank.ingest.readers.rows import FileError

PARIS = ZoneInfo("Europe/Paris")


def parse_timestamp_rows(timestamps, **read_options):
    """Parse a click log that has one search at each of `timestamps`."""
    lines = [f'"{timestamp}",ann,lamp,\n' for timestamp in timestamps]
    return parse_log(CLICK_LOG_HEADER + "".join(lines), **read_options)


def parse_first_timestamp(timestamps, **read_options):
    (search,) = parse_timestamp_rows(timestamps, **read_options)[0]
    return search.time


@pytest.mark.parametrize(
    "timestamp",
    [
        "1772618400",
        "1772618400.0",
        "1772618400000",
        "1772618400000000",
        "1772618400000000000",
        "46085.4166666667",
        "2026-03-04T11:00:00+01:00",
        "2026/03/04 10:00",
        "2026.3.4 10:00:00",
        "20260304T100000Z",
        "2026-03-04 10:00:00 UTC",
        "2026年3月4日 10:00",
        "04.03.2026 10:00",
        "4 Mar 2026 10:00",
        "04-Mar-26 10:00",
        "March 4, 2026 10:00 AM",
        "Wed, 04 Mar 2026 11:00:00 +0100",
        "[04/Mar/2026:10:00:00 +0000]",
        "Wed Mar 04 2026 11:00:00 GMT+0100 (Central European Standard Time)",
    ],
)
def test_timestamp_parser_reads_common_notations(timestamp):
    assert parse_first_timestamp([timestamp]) == TIMESTAMP_MS


@pytest.mark.parametrize(
    ("timestamp", "expected_message"),
    [
        ("March 4", "timestamp 'March 4' is not a time"),
        ("10:30", "is not a time"),
        ("1.77262E+12", "is not a time"),
        ("4 Mar 2026 10:00 IST", "is not a time"),
        ("0001-01-01", "not between"),
    ],
)
def test_timestamp_parser_rejects_incomplete_or_implausible_values(timestamp, expected_message):
    (rejected_row,) = parse_timestamp_rows([timestamp])
    assert expected_message in rejected_row.message


@pytest.mark.parametrize(
    "timestamps",
    [("04/03/2026 10:00", "13/03/2026 10:00"), ("4/3/26 10:00", "13/3/26 10:00"), ("3/4/26 10:00", "3/13/26 10:00")],
)
def test_timestamp_parser_infers_the_date_order_from_a_later_row(timestamps):
    assert parse_first_timestamp(timestamps) == TIMESTAMP_MS


@pytest.mark.parametrize(
    "timestamps",
    [
        pytest.param(("26/03/04", "26/03/05"), id="year or day first"),
        pytest.param(("03/04/2026", "05/04/2026"), id="day or month first"),
        pytest.param(("13/04/2026", "04/13/2026"), id="conflicting orders"),
    ],
)
def test_timestamp_parser_reports_an_ambiguous_date_order(timestamps):
    with pytest.raises(FileError, match=r"log\.csv.*give --date-order"):
        parse_timestamp_rows(timestamps)


@pytest.mark.parametrize(("timestamp", "date_order"), [("04-03-2026 10:00", "dmy"), ("26/03/04 10:00", "ymd")])
def test_timestamp_parser_uses_the_configured_date_order(timestamp, date_order):
    assert parse_first_timestamp([timestamp], date_order=date_order) == TIMESTAMP_MS


def test_timestamp_parser_rejects_a_date_that_contradicts_the_configured_order():
    (rejected_row,) = parse_timestamp_rows(["13/03/2026"], date_order="mdy")
    assert "not in the order mdy" in rejected_row.message


def test_timestamp_parser_applies_the_configured_timezone_without_an_offset():
    assert parse_first_timestamp(["2026-03-04 11:00:00"], timezone=PARIS) == TIMESTAMP_MS


def test_timestamp_parser_accepts_abbreviations_of_the_configured_timezone():
    assert parse_first_timestamp(["4 Mar 2026 11:00 CET"], timezone=PARIS) == TIMESTAMP_MS
