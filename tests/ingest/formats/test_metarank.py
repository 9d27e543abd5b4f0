from tests.support.log_files import TIMESTAMP_ISO, TIMESTAMP_MS, ingest_json_records, read_stored_events
from trailrank.backend.services.connection import open_local_services
from trailrank.core.records import Interaction, Search
from trailrank.core.settings import Settings

CLICK = {"event": "interaction", "id": "e1", "timestamp": TIMESTAMP_ISO, "type": "click", "item": 2, "ranking": 1}
RECORDS = [
    CLICK,
    # Ignored: an unsupported type, an interaction without a ranking, and a user.
    {**CLICK, "type": "impression"},
    {**CLICK, "ranking": None, "type": "purchase"},
    {"event": "user", "id": "e2", "timestamp": TIMESTAMP_MS, "user": "007"},
    {
        "event": "item",
        "id": "e3",
        "timestamp": TIMESTAMP_MS,
        "item": "a",
        "fields": [{"name": "title", "value": "Lamp"}],
    },
    {
        "event": "ranking",
        "id": 1,
        "timestamp": str(TIMESTAMP_MS),
        "user": "007",
        "items": [{"id": "a"}, {"id": 2}],
        "fields": [{"name": "keywords", "value": "Lamp"}],
    },
]
COLUMN_MAPPING = {"query": "keywords"}


def test_metarank_ranking_and_interaction_become_a_search_and_a_click():
    counts = ingest_json_records(RECORDS, column_mapping=COLUMN_MAPPING)

    assert counts.rejected == 0
    assert read_stored_events() == {
        Search("1", TIMESTAMP_MS, "lamp", "007", "", ("a", "2")),
        Interaction("1", "2", "click", TIMESTAMP_MS),
    }


def test_metarank_indexes_only_the_items_that_an_event_describes():
    ingest_json_records(RECORDS, column_mapping=COLUMN_MAPPING)
    with open_local_services(Settings()) as services:
        assert services.catalog.find_indexed_ids(["a", "2"]) == {"a"}


def test_metarank_rejects_a_ranking_without_a_query_field():
    counts = ingest_json_records(RECORDS)
    assert counts.rejected_by_reason == {"the ranking has no field named query": 1}
