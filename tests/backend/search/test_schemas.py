"""A request's `ranker` is validated against the table of models."""

import pytest
from pydantic import ValidationError

from trailrank.backend.search.cohere_rerank import RerankRequest
from trailrank.backend.search.schemas import SearchRequest
from trailrank.models.specs import MODEL_SPECS, ModelSpec


@pytest.fixture
def toy_ranker(monkeypatch):
    monkeypatch.setitem(MODEL_SPECS, "toy", ModelSpec("toy", "first", "toy_module", "toy.json", "toy"))
    return "toy"


@pytest.mark.parametrize("ranker", ["toy", "hrnn-flat", 7, None])
def test_search_request_rejects_a_ranker_that_is_not_served(ranker):
    with pytest.raises(ValidationError) as error_info:
        SearchRequest(query="lamp", ranker=ranker)
    (error,) = error_info.value.errors()
    assert error["loc"] == ("ranker",)
    assert error["msg"] == "Input should be 'auto', 'fast', 'sgr', 'hexa', 'hrnn' or 'bm25'"


def test_search_request_accepts_a_ranker_that_is_added_to_the_table(toy_ranker):
    assert SearchRequest(query="lamp", ranker=toy_ranker).ranker == toy_ranker


def test_rerank_request_selects_a_ranker_that_is_added_to_the_table(toy_ranker):
    request = RerankRequest(model=toy_ranker, query="lamp", documents=[])
    assert request.to_query_request().ranker == toy_ranker


def test_json_schema_lists_the_served_rankers():
    ranker_schema = SearchRequest.model_json_schema()["properties"]["ranker"]
    assert ranker_schema["enum"] == ["auto", "fast", "sgr", "hexa", "hrnn", "bm25"]
