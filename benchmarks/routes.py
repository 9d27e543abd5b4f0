"""The requests that `all_interfaces.py` times: one for every route, and a search of every expensive kind."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count, cycle, islice
from typing import Any, NamedTuple

import httpx
import polars as pl
from polars import col
from synthetic_dataset import HEAVY_USER_ID, HUB_QUERY, LONG_SESSION_ID, LONG_SESSION_USER_ID, SyntheticDataset

MAX_SAMPLED_ROWS = 20_000
"""The requests are built from this many rows at the start of the catalog and of the latest log file."""
MIN_LONG_BODY_CHARACTERS = 2000
ADDED_DOCUMENT_COUNT = 10

type Json = dict[str, Any]


class RequestArguments(NamedTuple):
    json: Json | None = None
    params: Json | None = None
    path_id: str = ""
    """The value for `{id}` in the route's path."""


class TimedResponse(NamedTuple):
    seconds: float
    is_degraded: bool


class RouteCase(NamedTuple):
    """One kind of request to one route."""

    route: str
    """The HTTP method and the path, as in the OpenAPI schema."""
    description: str = ""
    build_request: Callable[[], RequestArguments] = RequestArguments
    """Returns the arguments of the next request. It is not timed."""
    max_request_count: int = 40

    @property
    def name(self) -> str:
        return f"{self.route}, {self.description}" if self.description else self.route

    def time_request(self, client: httpx.Client) -> TimedResponse:
        method, path_template = self.route.split()
        arguments = self.build_request()
        path = path_template.format(id=arguments.path_id)
        start_time = time.perf_counter()
        response = client.request(method, path, json=arguments.json, params=arguments.params).raise_for_status()
        seconds = time.perf_counter() - start_time
        # The body is not parsed, because some routes do not return JSON.
        return TimedResponse(seconds, is_degraded=b'"degraded":["' in response.content)


class RequestFactory:
    """Builds requests from the rows of `dataset`. Each call uses the next rows, so that requests rarely repeat."""

    def __init__(self, dataset: SyntheticDataset, client: httpx.Client) -> None:
        """`client` sends the searches that other requests refer to."""
        self._client = client
        catalog = pl.read_csv(dataset.catalog_file, infer_schema=False, n_rows=MAX_SAMPLED_ROWS)
        clicks = pl.read_csv(dataset.nightly_file, infer_schema=False, n_rows=MAX_SAMPLED_ROWS)
        searches = clicks.unique("timestamp", maintain_order=True)
        regular_user_ids = searches.filter(col("user_id") != HEAVY_USER_ID)["user_id"]

        self._searches = cycle(searches.select("query", "user_id").to_dicts())
        self._chinese_queries = cycle(searches.filter(col("query").str.contains(r"\p{Han}"))["query"])
        self._user_ids = iter(regular_user_ids.unique(maintain_order=True))
        self._documents = cycle(catalog.to_dicts())
        self._long_documents = cycle(catalog.filter(col("body").str.len_chars() > MIN_LONG_BODY_CHARACTERS).to_dicts())
        self._added_doc_ids = cycle(f"added{index}" for index in range(ADDED_DOCUMENT_COUNT))
        self._serial_numbers = count()

    def build_search(self, **fields: Any) -> RequestArguments:
        """Return a request with the next search's `query` and `user_id`. `fields` add to those, or replace them."""
        return RequestArguments(json=next(self._searches) | fields)

    def build_query(self, **fields: Any) -> RequestArguments:
        """Return a request with the next search's `query` and with `fields`."""
        return RequestArguments(json={"query": self._next_query(), **fields})

    def build_chinese_search(self) -> RequestArguments:
        return self.build_search(query=next(self._chinese_queries))

    def build_long_query_search(self) -> RequestArguments:
        return self.build_search(query=next(self._long_documents)["title"])

    def build_second_page_search(self) -> RequestArguments:
        body = next(self._searches) | {"query": HUB_QUERY}
        return RequestArguments(json=body | {"cursor": self._send_search(body)["cursor"]})

    def build_rank(self, candidate_count: int) -> RequestArguments:
        candidates = [{"id": document["id"]} for document in islice(self._documents, candidate_count)]
        return self.build_search(candidates=candidates)

    def build_rerank(self, title_count: int) -> RequestArguments:
        return self.build_query(documents=[document["title"] for document in islice(self._documents, title_count)])

    def build_click(self, **search_fields: Any) -> RequestArguments:
        """Send a search with `search_fields`, and return a request that records a click for it."""
        search_id = self._send_search(next(self._searches) | search_fields)["search_id"]
        event = {"type": "click", "search_id": search_id, "doc_id": next(self._documents)["id"]}
        return RequestArguments(json={"events": [event]})

    def build_search_events(self, search_count: int) -> RequestArguments:
        events = [
            {"type": "search", "search_id": f"posted {next(self._serial_numbers)}", **search}
            for search in islice(self._searches, search_count)
        ]
        return RequestArguments(json={"events": events})

    def build_recommendation(self) -> RequestArguments:
        return RequestArguments(json={"doc_id": next(self._long_documents)["id"]})

    def build_traversal(self) -> RequestArguments:
        levels = [{"values": [self._next_query()]}, {"field": "category", "limit": 5}, {"limit": 5}]
        return RequestArguments(json={"levels": levels})

    def build_fact(self) -> RequestArguments:
        return RequestArguments(params={"subject": f"s{next(self._serial_numbers)}", "object": "thing"})

    def build_document_upsert(self) -> RequestArguments:
        doc_id = next(self._added_doc_ids)
        return RequestArguments(json=next(self._long_documents) | {"id": doc_id}, path_id=doc_id)

    def build_document_deletion(self) -> RequestArguments:
        """Return a request that deletes one of the documents of `build_document_upsert`."""
        return RequestArguments(path_id=next(self._added_doc_ids))

    def build_user_erasure(self) -> RequestArguments:
        return RequestArguments(path_id=next(self._user_ids))

    def _next_query(self) -> str:
        return next(self._searches)["query"]

    def _send_search(self, body: Json) -> Json:
        return self._client.post("/v1/search", json=body).raise_for_status().json()


def list_route_cases(dataset: SyntheticDataset, client: httpx.Client) -> list[RouteCase]:
    """Return the cases in the order in which to run them. Those that change the most data come last."""
    factory = RequestFactory(dataset, client)
    return [
        *_iter_ranking_cases(factory),
        *_iter_event_cases(factory),
        *_iter_knowledge_cases(factory),
        *_iter_admin_cases(factory),
    ]


def _iter_ranking_cases(factory: RequestFactory) -> Iterator[RouteCase]:
    route = "POST /v1/search"
    build_search = factory.build_search
    yield RouteCase(route, "", build_search, max_request_count=300)
    yield RouteCase(route, "a hub query", partial(build_search, query=HUB_QUERY))
    yield RouteCase(route, "Chinese", factory.build_chinese_search)
    yield RouteCase(route, "a user with 5,000 searches", partial(build_search, user_id=HEAVY_USER_ID))
    yield RouteCase(
        route, "a session of 200", partial(build_search, user_id=LONG_SESSION_USER_ID, session_id=LONG_SESSION_ID)
    )
    yield RouteCase(route, "a long title as the query", factory.build_long_query_search)
    yield RouteCase(route, "a price range", partial(build_search, filters={"price": {"gte": 10, "lte": 30}}))
    yield RouteCase(route, "the second page", factory.build_second_page_search)
    yield RouteCase(route, "`expand`", partial(build_search, expand=True))
    yield RouteCase(route, "`explain`", partial(build_search, explain=True))
    for ranker in ("bm25", "hrnn", "hexa", "sgr"):
        yield RouteCase(route, f"`{ranker}`", partial(build_search, ranker=ranker))
    yield RouteCase("POST /v1/rank", "100 candidates", partial(factory.build_rank, candidate_count=100))
    for rerank_route in ("POST /v1/rerank", "POST /v2/rerank"):
        yield RouteCase(rerank_route, "20 titles", partial(factory.build_rerank, title_count=20))


def _iter_event_cases(factory: RequestFactory) -> Iterator[RouteCase]:
    route = "POST /v1/events"
    yield RouteCase(route, "a click", factory.build_click)
    yield RouteCase(route, "on the hub query", partial(factory.build_click, query=HUB_QUERY))
    yield RouteCase(route, "by the user with 5,000", partial(factory.build_click, user_id=HEAVY_USER_ID))
    yield RouteCase(route, "1,000 searches", partial(factory.build_search_events, 1000), max_request_count=3)


def _iter_knowledge_cases(factory: RequestFactory) -> Iterator[RouteCase]:
    yield RouteCase("POST /v1/knowledge/related", "", factory.build_query)
    yield RouteCase("POST /v1/knowledge/related", "the commonest word", partial(factory.build_query, query="the"))
    yield RouteCase("POST /v1/knowledge/classify", "", partial(factory.build_query, field="category"))
    yield RouteCase("POST /v1/knowledge/senses", "", partial(factory.build_query, field="category"))
    yield RouteCase("POST /v1/knowledge/expand", "", factory.build_query)
    yield RouteCase("POST /v1/knowledge/recommend", "a long document", factory.build_recommendation)
    yield RouteCase("POST /v1/knowledge/traverse", "three levels", factory.build_traversal)
    yield RouteCase("PUT /v1/knowledge/facts", "", factory.build_fact)
    yield RouteCase("DELETE /v1/knowledge/facts", "", factory.build_fact)
    yield RouteCase("GET /v1/knowledge/facts", "", partial(RequestArguments, params={"term": "thing"}))


def _iter_admin_cases(factory: RequestFactory) -> Iterator[RouteCase]:
    yield RouteCase("GET /v1/sessions/{id}", "a session of 200", partial(RequestArguments, path_id=LONG_SESSION_ID))
    for path in ("/v1/sessions", "/v1/stats", "/v1/reports", "/healthz", "/readyz", "/metrics"):
        yield RouteCase(f"GET {path}")
    yield RouteCase("PUT /v1/documents/{id}", "a long one", factory.build_document_upsert, ADDED_DOCUMENT_COUNT)
    yield RouteCase("DELETE /v1/documents/{id}", "", factory.build_document_deletion, ADDED_DOCUMENT_COUNT)
    route = "DELETE /v1/users/{id}"
    yield RouteCase(route, "", factory.build_user_erasure, max_request_count=3)
    yield RouteCase(route, "the user with 5,000", partial(RequestArguments, path_id=HEAVY_USER_ID), max_request_count=1)
