"""The extraction job, and the life cycle of the facts that it stores."""

from contextlib import closing

import pytest

from tests.support.graph_assertions import run_cypher
from trailrank.backend.jobs.fact_extraction import extract_facts
from trailrank.backend.jobs.ingest import ingest_rows
from trailrank.backend.services.connection import open_local_services
from trailrank.backend.services.schemas import FactsRequest, FactTriple
from trailrank.backend.stores import open_graph
from trailrank.core.records import Document
from trailrank.core.settings import Settings
from trailrank.ingest.formats.export import read_export, write_export

DOCUMENTS = [
    Document("a", "Shed", "I own tools such as hammers and chisels."),
    Document("b", "Note", "I lost hammers and other tools."),
    Document("c", "Spade"),
]


@pytest.fixture
def settings(graph_settings, spacy_model):
    settings = graph_settings.model_copy(update={"spacy_model": spacy_model})
    with open_local_services(settings) as services:
        services.catalog.add_documents(DOCUMENTS)
    return settings


def run_extraction(settings):
    return extract_facts(settings, lambda *_: None)


def list_tool_facts(settings):
    """Return the subject, the manual flag and the source document ids of each fact about tools."""
    with open_local_services(settings) as services:
        facts = services.knowledge.find_facts(FactsRequest(term="Tools")).facts
    return [(fact.subject, fact.by_hand, [source.doc_id for source in fact.sources]) for fact in facts]


def edit_facts_and_documents(settings):
    """Add "spade" and remove "chisel" manually, replace "hammers" with "saws" in document a, and delete b."""
    with open_local_services(settings) as services:
        services.knowledge.set_fact_override(FactTriple(subject="Spade", object="tool"), "added")
        services.knowledge.set_fact_override(FactTriple(subject="chisel", object="tool"), "removed")
        services.catalog.add_documents([Document("a", "Shed", "I own tools such as chisels and saws.")])
        services.catalog.delete_document("b")


def test_extract_facts_stores_facts_once_per_document_version(settings):
    first_counts = run_extraction(settings)
    second_counts = run_extraction(settings)

    assert (first_counts["read"], first_counts["unchanged"]) == (3, 0)
    assert (second_counts["read"], second_counts["unchanged"]) == (0, 3)
    assert list_tool_facts(settings) == [("hammer", False, ["a", "b"]), ("chisel", False, ["a"])]


def test_extract_facts_follows_document_changes_and_keeps_overrides(settings):
    run_extraction(settings)
    edit_facts_and_documents(settings)

    counts = run_extraction(settings)

    assert (counts["read"], counts["unchanged"]) == (1, 1)
    assert list_tool_facts(settings) == [("spade", True, []), ("saw", False, ["a"])]


def test_purge_deletes_terms_without_facts(settings):
    run_extraction(settings)
    edit_facts_and_documents(settings)
    run_extraction(settings)

    with open_local_services(settings) as services:
        services.erasure.purge_deleted_data(always=True)

    with closing(open_graph(settings)) as graph:
        terms = [term for (term,) in run_cypher(graph, "MATCH (t:Term) RETURN t.id")]
    assert sorted(terms) == ["chisel", "saw", "spade", "tool"]


def test_export_restores_only_manual_facts(settings, tmp_path):
    run_extraction(settings)
    edit_facts_and_documents(settings)
    export_file = tmp_path / "graph.parquet"
    with open_local_services(settings) as services:
        write_export(services.events.export_tables(), export_file)

    restored_settings = Settings(data=tmp_path / "restored")
    ingest_rows(restored_settings, read_export(export_file))

    assert list_tool_facts(restored_settings) == [("spade", True, [])]
