"""The candidates of `/v1/search` and `/v1/rank`."""

import pytest

from tests.support.api_client import get_hit_ids

VISITOR = {"user_id": "ann", "session_id": "now"}
COFFEE_FILTER = {"aisle": "coffee"}
RANKERS = ["auto", "sgr", "fast", "bm25"]
CALLER_CANDIDATES = [
    *({"id": index, "title": f"Thing {index}"} for index in range(30)),
    {"id": "p06"},
    {"id": "long", "body": "y " * 50_000},
]


@pytest.fixture(scope="module")
def api_client(demo_client):
    """The demo's deployment, with clicks on coffee documents after queries that match no document."""
    demo_client.click(demo_client.search("xqzv"), "c07")
    demo_client.click(demo_client.search("income tax", user_id="ann", session_id="earlier"), "c08")
    demo_client.click(demo_client.search("weather tomorrow", session_id="now"), "c05")
    demo_client.click(demo_client.search("xqzv"), "not in the catalog")
    return demo_client


@pytest.fixture(scope="module")
def rank_responses(api_client):
    """The response of `/v1/rank` for `CALLER_CANDIDATES`, by ranker."""
    return {
        ranker: api_client.search("sql", route="rank", ranker=ranker, candidates=CALLER_CANDIDATES, size=5)
        for ranker in RANKERS
    }


def test_click_on_an_unindexed_document_is_counted(api_client):
    assert api_client.get_stats()["unindexed_events"] == 1


def test_search_proposes_the_clicks_of_the_query_user_and_session(api_client):
    assert set(api_client.search_ids("xqzv", **VISITOR, filters=COFFEE_FILTER)) == {"c07", "c08", "c05"}


def test_search_proposes_only_the_querys_clicks_to_a_new_visitor(api_client):
    assert api_client.search_ids("xqzv", filters=COFFEE_FILTER) == ["c07"]


@pytest.mark.parametrize(
    ("filters", "expected_ids"), [({"aisle": ["wildlife"]}, []), ({"price": {"gte": 6, "lte": 20}}, ["c08"])]
)
def test_filters_apply_to_clicked_documents(api_client, filters, expected_ids):
    assert api_client.search_ids("xqzv", **VISITOR, filters=filters) == expected_ids


@pytest.mark.parametrize(
    ("query", "expected_sources"),
    [("taxes", {"c08": ["near queries"]}), ("a plumber to fix my sink tomorrow", {"c05": ["words"]})],
)
def test_search_proposes_the_clicks_of_related_queries(api_client, query, expected_sources):
    hits = api_client.search(query, explain=True, filters=COFFEE_FILTER)["hits"]
    assert {hit["id"]: list(hit["explain"]["sources"]) for hit in hits} == expected_sources


def test_dense_retrieval_finds_a_document_that_bm25_misses(api_client):
    assert "m05" in api_client.search_ids("automobile")
    assert "m05" not in api_client.search_ids("automobile", ranker="bm25")


def test_filters_apply_to_dense_retrieval(api_client):
    assert "m05" not in api_client.search_ids("automobile", filters=COFFEE_FILTER)


@pytest.mark.parametrize("ranker", RANKERS)
def test_rank_returns_all_of_the_callers_candidates(rank_responses, ranker):
    expected_ids = sorted(str(candidate["id"]) for candidate in CALLER_CANDIDATES)
    assert sorted(get_hit_ids(rank_responses[ranker])) == expected_ids
    assert rank_responses[ranker]["degraded"] == []


@pytest.mark.parametrize("ranker", ["auto", "fast", "bm25"])
def test_rank_completes_a_candidate_from_the_index(rank_responses, ranker):
    assert rank_responses[ranker]["hits"][0]["title"] == "SQL Database Queries"


@pytest.mark.parametrize("ranker", RANKERS)
def test_rank_accepts_an_empty_candidate_list(api_client, ranker):
    assert api_client.search_ids("sql", route="rank", ranker=ranker, candidates=[]) == []


def test_rank_drops_unindexed_candidates_when_it_has_filters(api_client):
    candidates = [{"id": "c07"}, {"id": "p06"}, {"id": "unindexed", "title": "Coffee"}]
    assert api_client.search_ids(
        "coffee", route="rank", ranker="fast", candidates=candidates, filters=COFFEE_FILTER
    ) == ["c07"]
