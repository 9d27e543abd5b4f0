from contextlib import closing

import pytest

from tests.retrieval.elasticsearch.proxy import run_proxy
from tests.retrieval.helpers import create_external_index, generate_index_name
from trailrank.core.records import Document
from trailrank.core.settings import Settings
from trailrank.knowledge.related import find_related_terms
from trailrank.knowledge.schemas import RelatedRequest, TraverseRequest
from trailrank.knowledge.traversal import traverse_graph
from trailrank.retrieval.elasticsearch.index import ServerIndex

JAGUAR_TEXTS = [
    "jungle predator spots",
    "predator prey jungle",
    "spots fur prey",
    "jungle fur cubs",
    "cubs prey predator",
    "engine sedan dealer",
    "dealer wheels engine",
    "sedan wheels x300",
    "engine x300 brakes",
    "brakes dealer sedan",
]
DOCUMENTS = [
    *(Document(f"jaguar{number}", "Jaguar", text) for number, text in enumerate(JAGUAR_TEXTS)),
    *(Document(f"recipe{number}", "Bread", "a recipe") for number in range(24)),
]
ANALYZED_INDEX_DEFINITION = {
    "settings": {
        "analysis": {
            "analyzer": {"prefixes": {"tokenizer": "standard", "filter": ["lowercase", "prefixes"]}},
            "filter": {"prefixes": {"type": "edge_ngram", "min_gram": 3, "max_gram": 10}},
        }
    },
    "mappings": {
        "properties": {
            "title": {"type": "text", "analyzer": "english"},
            "body": {"type": "text", "analyzer": "prefixes"},
        }
    },
}


@pytest.fixture(scope="module")
def analyzed_index(opensearch):
    """An external index that stems the title and splits the body into n-grams."""
    index_name = generate_index_name()
    texts = ["Fondue: melting cheeses"] * 3 + ["Plain toast"] * 5
    sources = [{"title": text, "body": text} for text in texts]
    create_external_index(opensearch, index_name, ANALYZED_INDEX_DEFINITION, sources)
    with closing(ServerIndex(Settings(index_url=opensearch.url, index_name=index_name))) as index:
        yield index


@pytest.mark.parametrize("limit", [1, 12])
def test_request_count_is_independent_of_term_count(opensearch, limit):
    request = TraverseRequest(levels=[{"values": ["jaguar"]}, {"limit": limit}, {"limit": limit}])
    with run_proxy(opensearch.url) as proxy:
        with closing(ServerIndex(Settings(index_url=proxy.url, index_name=generate_index_name()))) as index:
            index.upsert(DOCUMENTS)
            proxy.requests.clear()
            traverse_graph(index.get_term_counter(), request)
        assert len(proxy.requests) == 4


@pytest.mark.parametrize("field", ["title", "body"], ids=["stems", "n-grams"])
def test_discovered_terms_are_complete_words(analyzed_index, field):
    response = find_related_terms(analyzed_index.get_term_counter(), RelatedRequest(query="fondue", field=field))
    assert set(response.terms) == {"melting", "cheeses"}
