"""Traverses the semantic knowledge graph, scoring each level's terms against the documents on the path to them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from trailrank.knowledge.query_parser import parse_field_value, parse_text_query
from trailrank.knowledge.relatedness import ScoredTerm, compute_popularity, select_top_terms
from trailrank.knowledge.schemas import DocumentSet, Level, Term, Traversal, TraverseRequest, TraverseResponse
from trailrank.retrieval.expressions import MATCH_ALL, FieldFilter, FilterExpression, Phrase, all_of, parse_filters
from trailrank.retrieval.protocol import TermCounter, TermCountRequest


class _Node(NamedTuple):
    """The root of the traversal, or a term from which it continues."""

    path: FilterExpression
    """The documents that match every term from the root to this node."""
    branches: list[_Branch]


@dataclass
class _Branch:
    """One level under one node. `_score_branches` sets `scored_terms` and `background_size`."""

    name: str
    level: Level
    path: FilterExpression
    count_request: TermCountRequest
    scored_terms: list[ScoredTerm] = field(default_factory=list)
    background_size: int = 0
    children: dict[str, _Node] = field(default_factory=dict)


def traverse_graph(counter: TermCounter, request: TraverseRequest) -> TraverseResponse:
    """Run `request` breadth first, with at most one call of `counter.count_terms` for each depth."""
    domain = parse_filters(request.filters)
    foreground = all_of(domain, _parse_document_set(request.foreground))
    background = all_of(domain, _parse_document_set(request.background))

    root = _Node(MATCH_ALL, [])
    nodes = [root]
    unscored_branches: list[_Branch] = []
    for depth, levels in enumerate(request.levels_by_depth):
        for node in nodes:
            for sibling_index, level in enumerate(levels):
                count_request = TermCountRequest(
                    field=level.field,
                    domain=all_of(domain, node.path),
                    foreground=all_of(foreground, node.path),
                    background=background,
                    terms=_parse_level_values(counter, level),
                    limit=level.limit,
                    min_count=max(level.min_occurrences, 1),
                )
                name = level.name or _format_default_name(depth, sibling_index)
                node.branches.append(_Branch(name, level, node.path, count_request))
        branches = [branch for node in nodes for branch in node.branches]
        unscored_branches.extend(branches)
        if depth == len(request.levels) - 1:
            break
        # Only discovered terms must be scored before the next depth. Levels with explicit values are counted together
        # with a later depth, which saves a round trip to a search server.
        if any(level.values is None for level in levels):
            _score_branches(counter, unscored_branches)
            unscored_branches = []
        nodes = _create_child_nodes(counter, branches)
    _score_branches(counter, unscored_branches)
    return TraverseResponse(graph=_build_traversals(root))


def build_term_filter(counter: TermCounter, field_name: str, term: str) -> FilterExpression:
    """Return the filter that matches the documents in which `counter` found `term`."""
    if counter.is_text_field(field_name):
        return Phrase(field_name, term)
    return FieldFilter(field_name, term)


def _parse_document_set(document_set: DocumentSet | str) -> FilterExpression:
    if isinstance(document_set, str):
        document_set = DocumentSet(query=document_set)
    return document_set.filter_expression


def _parse_level_values(counter: TermCounter, level: Level) -> dict[str, FilterExpression] | None:
    """Return the filter for each of `level.values`, or `None` if the level discovers its terms."""
    if level.values is None:
        return None
    if counter.is_text_field(level.field):
        return {str(value): parse_text_query(level.field, str(value), level.default_operator) for value in level.values}
    return {str(value): parse_field_value(level.field, value) for value in level.values}


def _format_default_name(depth: int, sibling_index: int) -> str:
    return f"f{depth}" if sibling_index == 0 else f"f{depth}_{sibling_index}"


def _score_branches(counter: TermCounter, branches: Sequence[_Branch]) -> None:
    term_counts = counter.count_terms([branch.count_request for branch in branches])
    for branch, counts in zip(branches, term_counts, strict=True):
        limit = branch.level.limit if branch.level.values is None else None
        branch.scored_terms = select_top_terms(counts, limit, branch.level.min_popularity)
        branch.background_size = counts.background_size


def _create_child_nodes(counter: TermCounter, branches: Sequence[_Branch]) -> list[_Node]:
    """Add a child node to each of `branches` for each of its terms, and return all the new nodes."""
    nodes: list[_Node] = []
    for branch in branches:
        for term, term_filter in _get_term_filters(counter, branch).items():
            branch.children[term] = _Node(all_of(branch.path, term_filter), [])
        nodes.extend(branch.children.values())
    return nodes


def _get_term_filters(counter: TermCounter, branch: _Branch) -> Mapping[str, FilterExpression]:
    if branch.count_request.terms is not None:
        return branch.count_request.terms
    terms = [scored_term.term for scored_term in branch.scored_terms]
    return {term: build_term_filter(counter, branch.level.field, term) for term in terms}


def _build_traversals(node: _Node) -> list[Traversal]:
    return [Traversal(name=branch.name, values=_build_terms(branch)) for branch in node.branches]


def _build_terms(branch: _Branch) -> dict[str, Term]:
    counts = [(scored_term.foreground_count, scored_term.background_count) for scored_term in branch.scored_terms]
    popularities = compute_popularity(counts, branch.background_size).tolist()
    terms = {}
    for scored_term, popularity_pair in zip(branch.scored_terms, popularities, strict=True):
        foreground_popularity, background_popularity = popularity_pair
        child = branch.children.get(scored_term.term)
        terms[scored_term.term] = Term(
            relatedness=scored_term.relatedness if math.isfinite(scored_term.relatedness) else "-Infinity",
            count=scored_term.domain_count,
            foreground_popularity=foreground_popularity,
            background_popularity=background_popularity,
            traversals=None if child is None else _build_traversals(child),
        )
    return terms
