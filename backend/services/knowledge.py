"""Queries on the two knowledge graphs: term statistics in the index, and extracted facts in the graph."""

from collections.abc import Sequence

from trailrank.backend.services.operations import remote_operation
from trailrank.backend.services.schemas import (
    ExpandRequest,
    FactRecord,
    FactSource,
    FactsRequest,
    FactsResponse,
    FactTriple,
)
from trailrank.core.records import Extraction, Triple
from trailrank.core.settings import Settings
from trailrank.core.text import list_inflections, normalize_text
from trailrank.cypher import triple_store
from trailrank.cypher.graph_store import GraphStore
from trailrank.knowledge import related, traversal
from trailrank.knowledge.expansion import Expansion, QueryExpander
from trailrank.knowledge.schemas import (
    ClassifyRequest,
    Recommendations,
    RecommendRequest,
    RelatedRequest,
    RelatedTerms,
    Senses,
    TraverseRequest,
    TraverseResponse,
)
from trailrank.retrieval.protocol import Index, IndexQuery


class KnowledgeService:
    def __init__(self, settings: Settings, graph: GraphStore, index: Index) -> None:
        self._graph = graph
        self._index = index
        self.expander = QueryExpander(
            index, lambda terms: triple_store.read_narrower_terms(graph.reader, terms), settings.expansion_blocklist
        )

    @remote_operation
    def traverse_graph(self, request: TraverseRequest) -> TraverseResponse:
        return traversal.traverse_graph(self._index.get_term_counter(), request)

    @remote_operation
    def find_related_terms(self, request: RelatedRequest) -> RelatedTerms:
        return related.find_related_terms(self._index.get_term_counter(), request)

    @remote_operation
    def find_senses(self, request: ClassifyRequest) -> Senses:
        return related.find_senses(self._index.get_term_counter(), request)

    @remote_operation
    def recommend_documents(self, request: RecommendRequest) -> Recommendations:
        return related.recommend_documents(self._index, request)

    @remote_operation
    def expand_query(self, request: ExpandRequest) -> Expansion:
        """Return the terms that a search for `request.query` in the same session would add."""
        turns = self._graph.read_session_turns(request.session_id) if request.session_id else ()
        return self.expander.expand_query(IndexQuery(request.query, filters=request.filters), request.strategy, turns)

    @remote_operation
    def find_facts(self, request: FactsRequest) -> FactsResponse:
        """Return the facts about `request.term` in any of its inflections."""
        inflections = list_inflections(normalize_text(request.term))
        stored_facts = triple_store.find_facts(self._graph.reader, inflections, request.relation, request.limit)
        records = [
            FactRecord(
                **triple._asdict(),
                documents=document_count,
                by_hand=is_manual,
                sources=[FactSource(**source._asdict()) for source in sources],
            )
            for triple, document_count, is_manual, sources in stored_facts
        ]
        return FactsResponse(facts=records)

    @remote_operation
    def set_fact_override(self, fact: FactTriple, override: triple_store.FactOverride) -> None:
        """Add or remove `fact` manually. The override takes precedence over every later extraction."""
        overrides = triple_store.build_fact_override(Triple(fact.subject, fact.relation, fact.object), override)
        self._graph.run_transaction(lambda runner: triple_store.write_fact_overrides(runner, overrides))

    @remote_operation
    def get_extraction_digests(self) -> dict[str, str]:
        """Return, by document id, the digest of the text from which facts were last extracted."""
        return self._graph.get_extraction_digests()

    @remote_operation
    def store_extractions(self, extractions: Sequence[Extraction]) -> None:
        self._graph.run_transaction(lambda runner: triple_store.store_extractions(runner, extractions))
