import httpx
import pytest

from tests.support.log_files import (
    TIMESTAMP_ISO,
    TIMESTAMP_MS,
    format_json_lines,
    ingest_json_records,
    parse_log,
    read_stored_events,
    select_entries,
)
from trailrank.backend.jobs.ingest import ingest_rows
from trailrank.core.records import Interaction, Search
from trailrank.core.settings import Settings
from trailrank.ingest.formats.ubi import read_ubi_indexes
from trailrank.ingest.options import ReadOptions


def build_event_record(action_name, doc_id, ordinal, query_id="q1", delay_seconds=1, **extra_fields):
    return {
        "action_name": action_name,
        "query_id": query_id,
        "client_id": "browser",
        "timestamp": TIMESTAMP_MS + 1000 * delay_seconds,
        "event_attributes": {"object": {"object_id": doc_id}, "position": {"ordinal": ordinal}},
        **extra_fields,
    }


QUERY_RECORDS = [
    {
        "query_id": "q1",
        "client_id": "browser",
        "user_query": "Lamp",
        "timestamp": TIMESTAMP_ISO,
        "query_response_hit_ids": ["007", "7"],
    },
    # A query of UBI 1.0 has no timestamp.
    {"query_id": "q2", "client_id": "browser", "user_query": "rug"},
    # Ignored: the query is empty.
    {"query_id": "q3", "client_id": "browser", "user_query": "", "timestamp": TIMESTAMP_ISO},
]
EVENT_RECORDS = [
    build_event_record("impression", "007", 1, user_id="ann", session_id="tab"),
    build_event_record("click", "007", 1, user_id=""),
    build_event_record("add_to_cart", "007", 1, delay_seconds=2),
    # Ignored: an unsupported action, and an action without a query.
    build_event_record("hover", "7", 2),
    build_event_record("purchase", "007", 1, query_id=None),
    # An application whose ordinals start at 0.
    build_event_record("impression", "b", 1, query_id="q2", delay_seconds=60, application="zero-based"),
    build_event_record("impression", "a", 0, query_id="q2", delay_seconds=60, application="zero-based"),
    build_event_record("click_through", "b", 1, query_id="q2", delay_seconds=61, application="zero-based"),
]
ALL_RECORDS = QUERY_RECORDS + EVENT_RECORDS
EXPECTED_EVENTS = {
    Search("q1", TIMESTAMP_MS, "lamp", "ann", "tab", ("007", "7")),
    Interaction("q1", "007", "click", TIMESTAMP_MS + 1000, 1),
    Interaction("q1", "007", "cart", TIMESTAMP_MS + 2000, 1),
    Search("q2", TIMESTAMP_MS + 60_000, "rug", "browser", "", ("a", "b")),
    Interaction("q2", "b", "click", TIMESTAMP_MS + 61_000, 2),
}


def parse_ubi_file(records):
    return parse_log(format_json_lines(records), "log.jsonl")


@pytest.fixture(params=["opensearch", "elasticsearch"])
def ubi_server_url(request):
    """The URL of a server whose UBI indexes hold `QUERY_RECORDS` and `EVENT_RECORDS`."""
    url = request.getfixturevalue(request.param).url
    index_body = {"mappings": {"properties": {"timestamp": {"type": "date"}}}}
    with httpx.Client(base_url=url, timeout=60, trust_env=False) as client:
        for index_name, records in {"ubi_queries": QUERY_RECORDS, "ubi_events": EVENT_RECORDS}.items():
            client.delete(index_name)
            client.put(index_name, json=index_body).raise_for_status()
            for record in records:
                client.post(f"{index_name}/_doc", json=record).raise_for_status()
            client.post(f"{index_name}/_refresh").raise_for_status()
    return url


@pytest.mark.parametrize(
    "files", [(QUERY_RECORDS, EVENT_RECORDS), (EVENT_RECORDS, QUERY_RECORDS)], ids=["queries first", "events first"]
)
def test_ubi_files_give_the_same_graph_in_either_order(files):
    for records in files:
        ingest_json_records(records)
    assert read_stored_events() == EXPECTED_EVENTS


def test_ubi_records_without_a_search_or_result_are_ignored_and_not_rejected():
    counts = ingest_json_records(ALL_RECORDS)
    assert (counts.read, counts.rejected, counts.ignored) == (11, 0, 3)


def test_ubi_files_change_nothing_when_loaded_again():
    ingest_json_records(ALL_RECORDS)

    assert ingest_json_records(EVENT_RECORDS).loaded == 0
    assert ingest_json_records(QUERY_RECORDS).loaded == 0
    assert read_stored_events() == EXPECTED_EVENTS


def test_read_ubi_skips_the_action_lines_of_a_bulk_request():
    bulk_lines = []
    for record in ALL_RECORDS:
        bulk_lines += [{"index": {"_index": "ubi"}}, record]
    assert parse_ubi_file(bulk_lines) == parse_ubi_file(ALL_RECORDS)


def test_read_ubi_unwraps_search_hits():
    hits = [{"_index": "ubi", "_source": record} for record in ALL_RECORDS]
    assert parse_ubi_file(hits) == parse_ubi_file(ALL_RECORDS)


def test_read_ubi_accepts_the_nested_ordinals_and_numeric_ids_of_earlier_versions():
    (events,) = parse_ubi_file([build_event_record("click", 7, {"index": 2})])
    assert select_entries(Interaction, events) == [Interaction("q1", "7", "click", TIMESTAMP_MS + 1000, 2)]


@pytest.mark.parametrize(
    ("record", "expected_reason"),
    [
        (build_event_record("click", None, 1), "object_id is empty"),
        ({"application": "shop"}, "the record has neither user_query nor action_name"),
        ({"_source": None}, "_source must be an object"),
    ],
)
def test_read_ubi_rejects_an_incomplete_record(record, expected_reason):
    _, rejected_row = parse_ubi_file([QUERY_RECORDS[0], record])
    assert rejected_row.reason == expected_reason


def test_read_ubi_indexes_gives_the_same_graph_as_files(ubi_server_url):
    counts = ingest_rows(Settings(), read_ubi_indexes(ubi_server_url, ReadOptions()))
    assert counts.read == 11
    assert read_stored_events() == EXPECTED_EVENTS


def test_read_ubi_indexes_skips_records_before_start_ms(ubi_server_url):
    rows = list(read_ubi_indexes(ubi_server_url, ReadOptions(start_ms=TIMESTAMP_MS + 60_000)))
    assert len(rows) == 3
