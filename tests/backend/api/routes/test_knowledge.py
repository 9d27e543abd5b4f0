"""The routes that add, remove and list facts, and their effect on query expansion."""

import pytest

from tests.support.api_client import create_api_client, get_hit_ids
from trailrank.backend.services.connection import open_local_services
from trailrank.core.records import IS_A, Document, Extraction, Statement, Triple

FACTS_PATH = "/v1/knowledge/facts"
SHED = Document("shed", "Shed", "I own tools such as hammers and chisels.")
SPADE = Document("spade", "Spade")


@pytest.fixture
def api_client(graph_settings):
    """A client of an API in which one document states that hammers and chisels are tools."""
    statements = [Statement(Triple(subject, IS_A, "tool"), SHED.body) for subject in ("hammer", "chisel")]
    with open_local_services(graph_settings) as services:
        services.catalog.add_documents([SHED, SPADE])
        services.knowledge.store_extractions([Extraction(SHED.id, SHED.title, "digest", statements)])
        yield create_api_client(services)


def test_put_fact_extends_query_expansion(api_client):
    api_client.put(FACTS_PATH, params={"subject": "Spade", "object": "tool"}).raise_for_status()

    response = api_client.search("tools", ranker="bm25", expand=True, explain=True)

    assert "spade" in response["explain"]["added_terms"]
    assert SPADE.id in get_hit_ids(response)
    assert SPADE.id not in get_hit_ids(api_client.search("tools", ranker="bm25"))


def test_delete_fact_removes_term_from_query_expansion(api_client):
    api_client.delete(FACTS_PATH, params={"subject": "chisel", "object": "tool"}).raise_for_status()

    added_terms = api_client.search("tools", ranker="bm25", expand=True, explain=True)["explain"]["added_terms"]

    assert "hammer" in added_terms
    assert "chisel" not in added_terms
