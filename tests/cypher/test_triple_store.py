"""Facts follow the documents that state them, unless they are manually overridden."""

import pytest

from tests.support.graph_assertions import run_cypher
from trailrank.core.records import IS_A, Extraction, Statement, Triple
from trailrank.cypher import triple_store


def store_tools(graph, doc_id, *tools):
    """Store an extraction in which document `doc_id` states that each of `tools` is a tool."""
    statements = [Statement(Triple(tool, IS_A, "tool"), f"A {tool} is a tool.") for tool in tools]
    extraction = Extraction(doc_id, "Title", "digest", statements)
    graph.run_transaction(lambda runner: triple_store.store_extractions(runner, [extraction]))


def override_tool(graph, tool, override):
    overrides = triple_store.build_fact_override(Triple(tool, IS_A, "tool"), override)
    graph.run_transaction(lambda runner: triple_store.write_fact_overrides(runner, overrides))


def find_tools(graph):
    """Return the subject, the manual flag and the source documents of each fact about tools."""
    facts = triple_store.find_facts(graph.reader, ["tool"], relation=None, limit=10)
    return [(fact.triple.subject, fact.is_manual, [source.doc_id for source in fact.sources]) for fact in facts]


@pytest.fixture
def tool_graph(graph):
    store_tools(graph, "a", "hammer", "chisel")
    store_tools(graph, "b", "hammer")
    return graph


def test_find_facts_orders_facts_by_document_count(tool_graph):
    assert find_tools(tool_graph) == [("hammer", False, ["a", "b"]), ("chisel", False, ["a"])]


def test_store_extractions_deletes_facts_and_terms_that_no_document_states(tool_graph):
    store_tools(tool_graph, "a", "saw")
    store_tools(tool_graph, "b")

    assert find_tools(tool_graph) == [("saw", False, ["a"])]
    assert sorted(run_cypher(tool_graph, "MATCH (term:Term) RETURN term.id")) == [("saw",), ("tool",)]


def test_fact_overrides_take_precedence_over_later_extractions(tool_graph):
    override_tool(tool_graph, "Spade", "added")
    override_tool(tool_graph, "chisel", "removed")

    store_tools(tool_graph, "a", "chisel", "saw")

    assert find_tools(tool_graph) == [("spade", True, []), ("hammer", False, ["b"]), ("saw", False, ["a"])]
    assert triple_store.read_narrower_terms(tool_graph.reader, ["tool"]) == ["spade", "hammer", "saw"]
