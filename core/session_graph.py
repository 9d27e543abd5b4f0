"""One session as a graph of queries and documents, with the three edge types of the SGR ranker's prompts."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Literal, NamedTuple, Self

from trailrank.core.context import SessionTurn
from trailrank.core.records import Document

EdgeKind = Literal["query_transition", "click", "document_transition"]


class Node(NamedTuple):
    label: str
    """`q` for a query or `d` for a document, then the order of first appearance: `q1`, `d2`."""
    text: str


class Edge(NamedTuple):
    source: Node
    kind: EdgeKind
    target: Node


@dataclass
class SessionGraph:
    queries: dict[str, Node] = field(default_factory=dict)
    """The query nodes by query text."""
    documents: dict[str, Node] = field(default_factory=dict)
    """The document nodes by document id."""
    edges: list[Edge] = field(default_factory=list)
    """The edges in time order. A repeated edge appears once, at its last occurrence."""

    @classmethod
    def from_turns(cls, turns: Iterable[SessionTurn]) -> Self:
        graph = cls()
        edges: list[Edge] = []
        previous_query_node = None
        for turn in turns:
            query_node = graph._add_query_node(turn.query)
            document_nodes = [graph._add_document_node(document) for document in turn.clicks]
            if previous_query_node is not None and previous_query_node != query_node:
                edges.append(Edge(previous_query_node, "query_transition", query_node))
            edges += [Edge(query_node, "click", document_node) for document_node in document_nodes]
            edges += [Edge(source, "document_transition", target) for source, target in combinations(document_nodes, 2)]
            previous_query_node = query_node
        graph.edges = _deduplicate_edges(edges)
        return graph

    def _add_query_node(self, query: str) -> Node:
        return self.queries.setdefault(query, Node(f"q{len(self.queries) + 1}", query))

    def _add_document_node(self, document: Document) -> Node:
        return self.documents.setdefault(document.id, Node(f"d{len(self.documents) + 1}", document.title))


def _deduplicate_edges(edges: Sequence[Edge]) -> list[Edge]:
    """Keep the last occurrence of each edge. A document transition and its reverse count as the same edge."""
    last_occurrences: dict[Hashable, Edge] = {}
    for edge in reversed(edges):
        key = frozenset((edge.source, edge.target)) if edge.kind == "document_transition" else edge
        last_occurrences.setdefault(key, edge)
    return list(reversed(last_occurrences.values()))
