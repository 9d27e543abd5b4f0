"""Samples the inputs of SGR's losses from a logged search: a list to rank, or an edge to predict."""

from collections.abc import Sequence
from random import Random
from typing import NamedTuple

from trailrank.core.context import Context, Example, SessionTurn
from trailrank.core.records import Document
from trailrank.core.session_graph import Edge, SessionGraph
from trailrank.models.sgr.config import SgrConfig

_MAX_SAMPLED_CLICKS = 2
"""Two clicks are enough to produce every kind of edge."""


class RankingList(NamedTuple):
    """A search with a sample of its clicked and unclicked candidates. Either list may be empty."""

    context: Context
    positives: list[Document]
    negatives: list[Document]


class EdgePredictionExample(NamedTuple):
    """One of the edges that a search adds to its session's graph."""

    history_edges: list[Edge]
    """The edges that precede `edge`. They never include the clicks of the search itself."""
    edge: Edge
    negative_edge: Edge | None
    """An edge from the same source to a node that the source is not connected to, if there is such a node."""


def sample_ranking_list(example: Example, config: SgrConfig, rng: Random) -> RankingList:
    """Sample positives and negatives from `example.candidates`, with the logged page's negatives first."""
    documents = [candidate.document for candidate in example.candidates]
    rng.shuffle(documents)
    clicked_ids = example.clicked_ids
    positives = [document for document in documents if document.id in clicked_ids]
    unclicked = [document for document in documents if document.id not in clicked_ids]
    shown_negatives = [document for document in unclicked if document.id in example.shown][: config.shown_negatives]
    negatives = shown_negatives + [document for document in unclicked if document not in shown_negatives]
    return RankingList(example.context, positives[: config.positives], negatives[: config.negatives])


def sample_edge_prediction(example: Example, negative_query: str, rng: Random) -> EdgePredictionExample:
    """Sample an edge that the search adds to its session's graph, with equal probability for each kind of edge.

    `negative_query` is a query from another session. It is the target of the negative of a query transition.
    """
    turns = example.context.turns
    query = example.context.query
    clicks = rng.sample(example.clicks, min(len(example.clicks), _MAX_SAMPLED_CLICKS))
    clicked_ids = example.clicked_ids
    unclicked = [candidate.document for candidate in example.candidates if candidate.document.id not in clicked_ids]
    rng.shuffle(unclicked)

    # A turn's last edge is a query transition if it has no click, a click edge if it has one, and a document
    # transition if it has two.
    is_reformulation = bool(turns) and turns[-1].query != query
    min_click_count = 0 if is_reformulation else 1
    clicks = clicks[: rng.randint(min_click_count, len(clicks))]
    if clicks:
        history_edges = SessionGraph.from_turns([*turns, SessionTurn(query)]).edges
        negative_turns = [SessionTurn(query, (*clicks[:-1], document)) for document in unclicked]
    else:
        history_edges = SessionGraph.from_turns(turns).edges
        is_distinct_query = negative_query not in (query, turns[-1].query)
        negative_turns = [SessionTurn(negative_query)] if is_distinct_query else []

    edge = _build_last_edge(turns, SessionTurn(query, tuple(clicks)))
    return EdgePredictionExample(history_edges, edge, _find_negative_edge(turns, negative_turns, history_edges))


def _find_negative_edge(
    turns: Sequence[SessionTurn], negative_turns: Sequence[SessionTurn], history_edges: Sequence[Edge]
) -> Edge | None:
    """Return the last edge of the first of `negative_turns` whose two nodes are not connected in `history_edges`."""
    connected_pairs = {frozenset((edge.source, edge.target)) for edge in history_edges}
    for negative_turn in negative_turns:
        edge = _build_last_edge(turns, negative_turn)
        if frozenset((edge.source, edge.target)) not in connected_pairs:
            return edge
    return None


def _build_last_edge(turns: Sequence[SessionTurn], next_turn: SessionTurn) -> Edge:
    return SessionGraph.from_turns([*turns, next_turn]).edges[-1]
