"""Compares a stored graph with the reference model in `random_logs`."""

from collections import defaultdict
from typing import NamedTuple

from tests.support.random_logs import EdgeKey, compute_expected_edges
from trailrank.cypher.top_neighbors import parse_top_neighbors


class ExpectedEdgeType(NamedTuple):
    source_label: str
    name: str
    target_label: str
    weight_property: str
    source_list_length: int
    target_list_length: int


# These values repeat `cypher.edge_types` on purpose, so that a change there fails the tests.
EXPECTED_EDGE_TYPES = [
    ExpectedEdgeType("User", "SEARCHED", "Search", "time", 50, 0),
    ExpectedEdgeType("Session", "INCLUDES", "Search", "time", 10, 0),
    ExpectedEdgeType("Search", "ASKED", "Query", "time", 0, 0),
    ExpectedEdgeType("Search", "CHOSE", "Document", "time", 0, 5),
    ExpectedEdgeType("Query", "CLICKED", "Document", "count", 20, 5),
    ExpectedEdgeType("Word", "CLICKED", "Document", "count", 20, 0),
    ExpectedEdgeType("User", "CLICKED", "Document", "count", 20, 0),
    ExpectedEdgeType("Habit", "CLICKED", "Document", "count", 20, 0),
    ExpectedEdgeType("Query", "TRANSFER_TO", "Query", "count", 3, 3),
    ExpectedEdgeType("Document", "TRANSFER_TO", "Document", "count", 3, 3),
]


def run_cypher(graph, statement):
    """Run a read-only Cypher `statement` on `graph`, and return its rows as tuples."""
    return [tuple(row) for row in graph._database.run(statement, {})]


def assert_graph_matches(graph, events):
    """Assert that `graph` holds exactly `events`, and exactly what the reference model derives from them."""
    expected_edges = compute_expected_edges(events)
    assert _read_stored_edges(graph) == sorted(expected_edges.items())
    _assert_derived_nodes_match(graph, expected_edges)
    _assert_top_neighbor_lists_match(graph, expected_edges)
    _assert_totals_match(graph, expected_edges)
    _assert_session_ids_match(graph, expected_edges)
    assert sorted(_read_stored_events(graph), key=repr) == sorted(events, key=repr)


def _read_stored_edges(graph):
    edges = []
    for edge_type in EXPECTED_EDGE_TYPES:
        statement = (
            f"MATCH (source:{edge_type.source_label})-[edge:{edge_type.name}]->(target:{edge_type.target_label})"
            f" RETURN source.id, target.id, edge.{edge_type.weight_property}"
        )
        for source, target, weight in run_cypher(graph, statement):
            edges.append((EdgeKey(edge_type.source_label, source, edge_type.name, target), weight))
    return sorted(edges)


def _read_stored_events(graph):
    events = []
    for logged in graph.iter_searches():
        events += [logged.search, *logged.interactions]
    return events


def _group_neighbors(expected_edges, source_label, edge_type_name, *, reverse):
    """Return (weight, neighbor id) pairs, grouped by source id or, if `reverse`, by target id."""
    neighbors_by_node_id = defaultdict(list)
    for edge, weight in expected_edges.items():
        if edge.source_label != source_label or edge.edge_type != edge_type_name:
            continue
        if reverse:
            neighbors_by_node_id[edge.target].append((weight, edge.source))
        else:
            neighbors_by_node_id[edge.source].append((weight, edge.target))
    return neighbors_by_node_id


def _assert_derived_nodes_match(graph, expected_edges):
    expected_ids_by_label = defaultdict(set)
    for edge in expected_edges:
        expected_ids_by_label[edge.source_label].add(edge.source)
        if edge.edge_type == "ASKED":
            expected_ids_by_label["Query"].add(edge.target)
    for label in ("User", "Session", "Query", "Word", "Habit"):
        stored_ids = {node_id for (node_id,) in run_cypher(graph, f"MATCH (node:{label}) RETURN node.id")}
        assert stored_ids == expected_ids_by_label[label]


def _assert_top_neighbor_lists_match(graph, expected_edges):
    for edge_type in EXPECTED_EDGE_TYPES:
        prefix = edge_type.name.lower()
        if edge_type.source_list_length:
            neighbors = _group_neighbors(expected_edges, edge_type.source_label, edge_type.name, reverse=False)
            _assert_lists_match(graph, edge_type.source_label, prefix, neighbors, edge_type.source_list_length)
        if edge_type.target_list_length:
            neighbors = _group_neighbors(expected_edges, edge_type.source_label, edge_type.name, reverse=True)
            _assert_lists_match(
                graph, edge_type.target_label, f"{prefix}_back", neighbors, edge_type.target_list_length
            )


def _assert_lists_match(graph, label, property_prefix, neighbors_by_node_id, list_length):
    statement = f"MATCH (node:{label}) RETURN node.id, node.{property_prefix}_ids, node.{property_prefix}_weights"
    for node_id, neighbor_ids, weights in run_cypher(graph, statement):
        stored = [(weight, neighbor) for neighbor, weight in parse_top_neighbors(neighbor_ids, weights).items()]
        assert stored == sorted(neighbors_by_node_id[node_id], reverse=True)[:list_length]


def _assert_totals_match(graph, expected_edges):
    queries_by_doc_id = _group_neighbors(expected_edges, "Query", "CLICKED", reverse=True)
    for doc_id, click_count in run_cypher(graph, "MATCH (node:Document) RETURN node.id, node.clicks"):
        assert (click_count or 0) == sum(weight for weight, _ in queries_by_doc_id[doc_id])

    searches_by_query = _group_neighbors(expected_edges, "Search", "ASKED", reverse=True)
    for query, search_count in run_cypher(graph, "MATCH (node:Query) RETURN node.id, node.searches"):
        assert search_count == len(searches_by_query[query])


def _assert_session_ids_match(graph, expected_edges):
    stored = run_cypher(graph, "MATCH (node:Search) WHERE node.session_id IS NOT NULL RETURN node.session_id, node.id")
    assert set(stored) == {(edge.source, edge.target) for edge in expected_edges if edge.edge_type == "INCLUDES"}
