"""The routes of the semantic knowledge graph (term statistics) and the explicit one (extracted facts)."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query

from trailrank.backend.api.auth import BEARER_SCHEME, Authenticator
from trailrank.backend.services.knowledge import KnowledgeService
from trailrank.backend.services.local import LocalServices
from trailrank.backend.services.schemas import ExpandRequest, FactsRequest, FactsResponse, FactTriple
from trailrank.knowledge.expansion import Expansion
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


def create_knowledge_router(services: LocalServices, authenticator: Authenticator) -> APIRouter:
    dependencies = [Depends(BEARER_SCHEME), Depends(authenticator.require_admin_key)]
    router = APIRouter(prefix="/v1/knowledge", tags=["knowledge, with the admin key"], dependencies=dependencies)
    _add_semantic_graph_routes(router, services.knowledge)
    _add_fact_routes(router, services.knowledge)
    return router


def _add_semantic_graph_routes(router: APIRouter, knowledge: KnowledgeService) -> None:
    @router.post("/traverse", name="traverse", summary="Traverse the semantic knowledge graph")
    def traverse_graph(body: TraverseRequest) -> TraverseResponse:
        """Scores terms level by level. Each level is nested under every term of the previous level."""
        return knowledge.traverse_graph(body)

    @router.post("/related", name="related", summary="Find related terms")
    def find_related_terms(body: RelatedRequest) -> RelatedTerms:
        """Returns the terms most related to a query, optionally through the relationship `via`."""
        return knowledge.find_related_terms(body)

    @router.post("/classify", name="classify", summary="Classify a query")
    def classify_query(body: ClassifyRequest) -> RelatedTerms:
        """Returns the values of the category field `field` that are most related to a query."""
        return knowledge.find_related_terms(body)

    @router.post("/senses", name="senses", summary="Disambiguate a query")
    def find_senses(body: ClassifyRequest) -> Senses:
        """Returns the query's related terms within each of its categories."""
        return knowledge.find_senses(body)

    @router.post("/recommend", name="recommend", summary="Recommend similar documents")
    def recommend_documents(body: RecommendRequest) -> Recommendations:
        """Returns the documents whose content is most similar to a document or a text."""
        return knowledge.recommend_documents(body)

    @router.post("/expand", name="expand", summary="Expand a query")
    def expand_query(body: ExpandRequest) -> Expansion:
        """Returns the weighted terms that a search with `expand` would add to the query."""
        return knowledge.expand_query(body)


def _add_fact_routes(router: APIRouter, knowledge: KnowledgeService) -> None:
    @router.get("/facts", name="facts", summary="Find facts")
    def find_facts(parameters: Annotated[FactsRequest, Query()]) -> FactsResponse:
        """Returns the facts about a term, with the documents that state them."""
        return knowledge.find_facts(parameters)

    @router.put("/facts", name="add_fact", summary="Add a fact")
    def add_fact(fact: Annotated[FactTriple, Query()]) -> FactTriple:
        """Adds a fact manually. It remains even if no document states it."""
        knowledge.set_fact_override(fact, "added")
        return fact

    @router.delete("/facts", name="remove_fact", summary="Remove a fact")
    def remove_fact(fact: Annotated[FactTriple, Query()]) -> FactTriple:
        """Removes a fact. Later extractions do not restore it."""
        knowledge.set_fact_override(fact, "removed")
        return fact
