"""Commands call the services of a running server, over a real socket."""

import httpx
import pytest

from tests.support.api_client import ApiClient, serve_on_socket
from trailrank.backend.api.app import create_app
from trailrank.backend.api.auth import Authenticator
from trailrank.backend.search.schemas import SearchRequest
from trailrank.backend.services.connection import connect_services, open_local_services, write_server_address
from trailrank.backend.services.remote import EVENTS_PER_REQUEST, ServerAddress, open_remote_services
from trailrank.backend.services.schemas import ExpandRequest, FactsRequest, FactTriple
from trailrank.core.errors import InputError, UnavailableError
from trailrank.core.records import Document, Extraction, Interaction, Search, Statement, Triple
from trailrank.core.settings import Settings
from trailrank.cypher.event_tables import CompressedEventTables, EventTables
from trailrank.knowledge.schemas import ClassifyRequest, RecommendRequest, RelatedRequest, TraverseRequest

TIME_MS = 10**12
DOCUMENTS = [
    Document("lamp", "Brass desk lamp", fields={"aisle": "lights"}),
    Document("floor", "Brass floor lamp", fields={"aisle": "lights"}),
    Document("pan", "Iron pan", fields={"aisle": "kitchen"}),
]


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    with open_local_services(Settings(data=tmp_path_factory.mktemp("data"), deadline_ms=60_000)) as services:
        services.catalog.add_documents(DOCUMENTS)
        # A client that splits lines at U+2028 would break this record.
        services.events.store_events([Search("first", TIME_MS, "lamp", "ann", shown=("line\u2028separator",))])
        yield services


@pytest.fixture(scope="module")
def address(local):
    authenticator = Authenticator(local.settings)
    with serve_on_socket(ApiClient(create_app(local, authenticator))) as url:
        server_address = ServerAddress(url=url, key=authenticator.local_key)
        with write_server_address(local.settings, server_address):
            yield server_address


@pytest.fixture(scope="module")
def remote(local, address):
    with connect_services(local.settings) as services:
        yield services


def create_tables(search_id, user_id):
    events = [Search(search_id, TIME_MS, "pan", user_id), Interaction(search_id, "pan", "click", TIME_MS)]
    return EventTables.from_events([event] for event in events)


@pytest.mark.parametrize(
    ("service_name", "method_name", "arguments"),
    [
        ("catalog", "find_indexed_ids", [["lamp", "missing"]]),
        ("catalog", "refresh_titles", []),
        ("erasure", "expire_searches", [1]),
        ("knowledge", "traverse_graph", [TraverseRequest(foreground="lamp", levels=[{"field": "title"}])]),
        ("knowledge", "find_related_terms", [RelatedRequest(query="lamp")]),
        ("knowledge", "find_senses", [ClassifyRequest(query="lamp", field="aisle")]),
        ("knowledge", "recommend_documents", [RecommendRequest(doc_id="lamp")]),
        ("knowledge", "expand_query", [ExpandRequest(query="lamp")]),
        ("stats", "get_stats", []),
    ],
)
def test_remote_operation_returns_the_local_result(local, remote, service_name, method_name, arguments):
    remote_method = getattr(getattr(remote, service_name), method_name)
    local_method = getattr(getattr(local, service_name), method_name)
    assert remote_method(*arguments) == local_method(*arguments)


def test_remote_operation_accepts_keyword_arguments(remote):
    assert remote.catalog.add_documents([DOCUMENTS[0], Document("pot", "Pot")], replace=False) == ["pot"]


def test_remote_search_returns_hits_with_their_fields(remote):
    response = remote.ranking.search(SearchRequest(query="pan", ranker="bm25", filters={"aisle": "kitchen"}))
    assert [(hit.id, hit.aisle) for hit in response.hits] == [("pan", "kitchen")]


def test_remote_preview_does_not_store_the_batch(remote):
    tables = create_tables("previewed", "bob")
    assert remote.events.preview_batch(tables).changed_count == 2
    assert remote.events.store_batch(CompressedEventTables(tables)).changed_count == 2
    assert remote.events.preview_batch(tables).changed_count == 0


def test_remote_batches_are_small(remote):
    assert remote.events.get_batch_sizes() == (EVENTS_PER_REQUEST, EVENTS_PER_REQUEST)


def test_remote_searches_are_streamed(local, remote):
    assert list(remote.events.iter_searches()) == list(local.events.iter_searches())


def test_remote_export_is_streamed(local, remote):
    remote_row_counts = [tables.row_count for tables in remote.events.export_tables()]
    assert remote_row_counts == [tables.row_count for tables in local.events.export_tables()]


def test_remote_erasure_is_recorded(remote):
    remote.events.store_batch(CompressedEventTables(create_tables("erased", "cy")))
    assert remote.erasure.erase_user("cy").searches == 1
    assert remote.erasure.find_erased_ids(["ann", "cy"]) == {"cy"}


def test_remote_extractions_are_stored(remote):
    statement = Statement(Triple("lamp", "is_a", "light"), "A lamp is a light.")
    remote.knowledge.store_extractions([Extraction("lamp", "Brass desk lamp", "digest", [statement])])
    assert remote.knowledge.get_extraction_digests() == {"lamp": "digest"}


def test_remote_fact_override_is_stored(remote):
    remote.knowledge.set_fact_override(FactTriple(subject="wok", object="pan"), "added")
    (fact,) = remote.knowledge.find_facts(FactsRequest(term="wok")).facts
    assert fact.by_hand


def test_remote_input_error_is_raised_as_an_input_error(remote):
    with pytest.raises(InputError, match="cursor is malformed"):
        remote.ranking.search(SearchRequest(query="pan", ranker="bm25", cursor="nonsense"))


def test_remote_operation_requires_the_local_key(address):
    wrong_address = ServerAddress(url=address.url, key="wrong")
    with open_remote_services(wrong_address) as services, pytest.raises(InputError, match="403"):
        services.stats.get_stats()


@pytest.mark.parametrize(
    ("path", "body", "expected_status"),
    [("catalog/delete_document", {"doc_id": "lamp"}, 404), ("erasure/erase_user", {"user": "ann"}, 422)],
    ids=["unmarked method", "wrong parameter"],
)
def test_internal_route_rejects_a_call_that_is_not_declared(address, path, body, expected_status):
    headers = {"authorization": f"Bearer {address.key}"}
    response = httpx.post(f"{address.url}/internal/{path}", json=body, headers=headers, trust_env=False)
    assert response.status_code == expected_status


def test_stopped_server_raises_an_unavailable_error(local):
    with serve_on_socket(ApiClient(create_app(local, Authenticator(local.settings)))) as url:
        stopped_address = ServerAddress(url=url, key="key")
    with open_remote_services(stopped_address) as services, pytest.raises(UnavailableError, match="did not respond"):
        services.stats.get_stats()
