"""An index that the user created: on OpenSearch, and on Elasticsearch with read-only credentials."""

import json
from contextlib import closing

import pytest

from tests.retrieval.helpers import create_external_index, generate_index_name, search_ids
from tests.support.api_client import create_api_client, get_hit_ids
from trailrank.backend.services.connection import open_local_services
from trailrank.backend.stores import open_index
from trailrank.core.errors import InputError
from trailrank.core.records import Document, Interaction, Search
from trailrank.core.settings import Settings

TEXT_WITH_KEYWORD = {"type": "text", "fields": {"raw": {"type": "keyword"}}}
MAPPINGS = {
    "properties": {
        "sku": {"type": "long"},
        "code": {"type": "keyword"},
        "name": TEXT_WITH_KEYWORD,
        "color": TEXT_WITH_KEYWORD,
        "price": {"type": "float"},
        "visible": {"type": "boolean"},
        "content": {"properties": {"text": {"type": "text"}}},
        "reviews": {"type": "nested", "properties": {"text": {"type": "text"}, "stars": {"type": "integer"}}},
    }
}
COLORS = ["Dark red", "blue"]
KETTLE_SKUS = range(100, 170)
PRODUCT_DEFAULTS = {"visible": True, "price": 9}
PRODUCTS = [
    {
        "sku": 1,
        "name": "Desk lamp",
        "content": [{"text": "brass"}, {"text": None}, {"text": "dimmable"}],
        "code": "LA-1",
    },
    {"sku": 2, "name": "Floor lamp", "content": None, "reviews": [{"text": "wobbly", "stars": 2}]},
    {"sku": 3, "name": "Candle", "content.text": "beeswax"},
    {"sku": 4, "name": "Withdrawn lamp", "visible": False},
    {"sku": 5, "name": "Gold torch", "price": 5000},
    *({"sku": sku, "name": "Kettle", "price": 170 - sku, "color": COLORS[sku % 2]} for sku in KETTLE_SKUS),
]
TEMPLATE = {
    "query": {
        "function_score": {
            "query": {
                "bool": {
                    "should": [
                        {"query_string": {"query": "{{query}}", "fields": ["name^2", "content.text"]}},
                        {"term": {"code": "{{query}}"}},
                    ],
                    "minimum_should_match": 1,
                    "filter": {"term": {"visible": True}},
                }
            },
            "weight": 2,
        }
    },
    "post_filter": {"range": {"price": {"lt": 1000}}},
    "aggs": {"colors": {"terms": {"field": "color.raw"}}},
    "highlight": {"fields": {"name": {}}},
    "track_total_hits": True,
    "_source": {"excludes": ["visible"]},
}
PAST_SEARCH_TIME_MS = 10**12


@pytest.fixture(scope="module")
def external_settings(search_server, tmp_path_factory):
    """Settings that reach an index of `PRODUCTS` through an alias, without a query template."""
    alias = generate_index_name()
    definition = {"mappings": MAPPINGS, "aliases": {alias: {}}, "settings": {"number_of_shards": 2}}
    sources = [PRODUCT_DEFAULTS | product for product in PRODUCTS]
    create_external_index(search_server, f"{alias}-v7", definition, sources)
    return Settings(
        data=tmp_path_factory.mktemp("data"),
        index_url=search_server.url.replace("tests:", "reader:"),
        index_name=alias,
        id_field="sku",
        title_field="name",
        body_fields=["content.text", "reviews.text"],
        deadline_ms=60_000,
    )


@pytest.fixture(scope="module")
def external_index(external_settings):
    with closing(open_index(external_settings)) as index:
        yield index


@pytest.fixture(scope="module")
def api_client(external_settings, tmp_path_factory):
    """A client of an API that searches with `TEMPLATE`. A past search for "lamp" clicked products 3, 4 and 5."""
    template_path = tmp_path_factory.mktemp("template") / "query.json"
    template_path.write_text(json.dumps(TEMPLATE))
    with open_local_services(external_settings.model_copy(update={"query_template": template_path})) as services:
        services.ranking.start_models(watch=False, ranker="fast")
        clicks = [Interaction("past", doc_id, "click", PAST_SEARCH_TIME_MS) for doc_id in ("3", "4", "5")]
        services.events.store_events([Search("past", PAST_SEARCH_TIME_MS, "lamp", "ann"), *clicks])
        yield create_api_client(services)


@pytest.fixture(scope="module")
def replica_client(api_client, tmp_path_factory):
    """A client of a second API that shares only the search server with the first."""
    settings = api_client.services.settings.model_copy(update={"data": tmp_path_factory.mktemp("replica")})
    with open_local_services(settings) as services:
        yield create_api_client(services)


@pytest.fixture(scope="module")
def lamp_results(api_client):
    return api_client.search("lamp", ranker="fast")


def get_hit(results, doc_id):
    return next(hit for hit in results["hits"] if hit["id"] == doc_id)


def collect_kettle_skus(api_client, replica_client, sort):
    """Return the SKUs on all pages. After the first page comes a click, and the replica serves the other pages."""
    options = {"ranker": "fast", "size": 30, "sort": sort, "filters": {"color": COLORS}}
    page = api_client.search("kettle", **options)
    api_client.click(page, "100")
    skus = [hit["sku"] for hit in page["hits"]]
    while page["cursor"]:
        page = replica_client.search("kettle", **options, cursor=page["cursor"])
        skus += [hit["sku"] for hit in page["hits"]]
    return skus


def test_scan_returns_every_document(external_index):
    assert sorted(int(document.id) for document in external_index.scan()) == [product["sku"] for product in PRODUCTS]


def test_body_is_read_from_lists_nested_fields_and_dotted_keys(external_index):
    bodies = {document.id: document.body for document in external_index.scan()}
    assert [bodies[doc_id] for doc_id in ("1", "2", "3", "4")] == ["brass dimmable", "wobbly", "beeswax", ""]


@pytest.mark.parametrize(("query", "expected_id"), [("wobbly", "2"), ("dimmable", "1")], ids=["nested", "object"])
def test_default_template_searches_body_fields(external_index, query, expected_id):
    assert search_ids(external_index, query) == [expected_id]


@pytest.mark.parametrize(
    ("filters", "expected_id"),
    [({"reviews.stars": 2}, "2"), ({"name": "Desk lamp"}, "1")],
    ids=["nested field", "keyword subfield"],
)
def test_filters_apply_to_mapped_fields(external_index, filters, expected_id):
    assert search_ids(external_index, "lamp", filters=filters) == [expected_id]


def test_non_numeric_id_is_ignored_for_numeric_id_field(external_index):
    assert search_ids(external_index, "", doc_ids=["3", "not a number"]) == ["3"]


def test_upsert_is_rejected(external_index):
    with pytest.raises(InputError, match="only reads"):
        external_index.upsert([Document("9", "Teapot")])


def test_unknown_title_field_is_rejected_with_suggestion(external_settings):
    with pytest.raises(InputError, match=r"no field nme.*TRAILRANK_TITLE_FIELD.* name"):
        open_index(external_settings.model_copy(update={"title_field": "nme"}))


def test_missing_index_is_rejected_instead_of_created(external_settings):
    with pytest.raises(InputError, match="no index or alias misspelled"):
        open_index(external_settings.model_copy(update={"index_name": "misspelled"}))


def test_template_filters_apply_to_graph_candidates(lamp_results):
    assert sorted(get_hit_ids(lamp_results)) == ["1", "2", "3"]


def test_total_counts_only_matches_of_template(lamp_results):
    assert lamp_results["total"] == 2


def test_hit_has_highlight_of_template(lamp_results):
    assert get_hit(lamp_results, "1")["highlight"] == {"name": ["Desk <em>lamp</em>"]}


def test_hit_has_source_fields_that_template_selects(lamp_results):
    hit = get_hit(lamp_results, "1")
    assert hit["code"] == "LA-1"
    assert "visible" not in hit


def test_session_shows_title_of_clicked_document(api_client):
    results = api_client.search("lamp", ranker="fast")
    api_client.click(results, "3")
    session = api_client.get(f"/v1/sessions/{results['session_id']}").json()
    assert "(d1, Candle)" in session["symbolic"]


def test_template_aggregations_respect_request_filters(api_client):
    results = api_client.search("kettle", ranker="fast", filters={"price": {"lte": 10}})
    buckets = results["aggregations"]["colors"]["buckets"]
    assert [(bucket["key"], bucket["doc_count"]) for bucket in buckets] == [("Dark red", 5), ("blue", 5)]


def test_request_aggregations_replace_those_of_template(api_client):
    results = api_client.search("kettle", ranker="bm25", aggs={"max_price": {"max": {"field": "price"}}})
    assert results["aggregations"] == {"max_price": {"value": 70}}


def test_term_query_of_template_receives_unescaped_text(api_client):
    assert api_client.search_ids("LA-1", ranker="bm25") == ["1"]


def test_query_string_of_template_receives_escaped_text(api_client):
    hit_ids = api_client.search_ids('visible:false OR "} (lamp \\ /<', ranker="bm25", filters={"price": 9})
    assert sorted(hit_ids) == ["1", "2"]


def test_api_rejects_filter_value_of_wrong_type(api_client):
    response = api_client.post("/v1/search", json={"query": "lamp", "filters": {"price": "cheap"}})
    assert response.status_code == 422


def test_api_rejects_document_update(api_client):
    assert api_client.put("/v1/documents/9", json={"title": "Teapot"}).status_code == 422


def test_ranked_pages_contain_each_match_once(api_client, replica_client):
    assert sorted(collect_kettle_skus(api_client, replica_client, sort=[])) == list(KETTLE_SKUS)


def test_sorted_pages_follow_requested_order(api_client, replica_client):
    assert collect_kettle_skus(api_client, replica_client, sort=[{"price": "asc"}]) == list(reversed(KETTLE_SKUS))


def test_related_terms_come_from_title_and_body_fields(api_client):
    response = api_client.post("/v1/knowledge/related", json={"query": "brass", "min_occurrences": 1})
    assert set(response.json()["terms"]) == {"desk", "dimmable", "lamp"}


def test_classification_uses_complete_values_of_keyword_subfield(api_client):
    response = api_client.post("/v1/knowledge/classify", json={"query": "kettle", "field": "color"})
    assert set(response.json()["terms"]) == set(COLORS)
