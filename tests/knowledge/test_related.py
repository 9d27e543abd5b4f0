"""Tests of related terms, senses and recommendations, on every kind of index."""

from tests.knowledge.sample_data import CAR_TEXTS, CAT_TEXTS
from trailrank.knowledge.related import find_related_terms, find_senses, recommend_documents
from trailrank.knowledge.schemas import ClassifyRequest, RecommendRequest, RelatedRequest


def test_find_related_terms_uses_only_documents_that_match_via(jaguar_index):
    request = RelatedRequest(query="jaguar", via="engine")

    response = find_related_terms(jaguar_index.get_term_counter(), request)

    assert set(response.terms) == {"dealer"}


def test_find_related_terms_returns_values_of_category_field(jaguar_index):
    request = ClassifyRequest(query="prey", field="aisle")

    response = find_related_terms(jaguar_index.get_term_counter(), request)

    assert list(response.terms) == ["wildlife"]


def test_find_senses_groups_terms_by_category(jaguar_index):
    request = ClassifyRequest(query="jaguar", field="aisle")

    response = find_senses(jaguar_index.get_term_counter(), request)

    assert {sense.category: set(sense.terms) for sense in response.senses} == {
        "wildlife": set(" ".join(CAT_TEXTS).split()),
        "motors": set(" ".join(CAR_TEXTS).split()),
    }


def test_recommend_documents_returns_documents_similar_to_doc_id(jaguar_index):
    response = recommend_documents(jaguar_index, RecommendRequest(doc_id="leopard", limit=5))

    assert {document.id for document in response.documents} == {"cat0", "cat1", "cat2", "cat3", "cat4"}


def test_recommend_documents_uses_only_terms_related_to_topic(jaguar_index):
    response = recommend_documents(jaguar_index, RecommendRequest(text="salt, brakes, prey and wheels", topic="engine"))

    assert set(response.terms) == {"brakes", "wheels"}
