"""One client for Elasticsearch and OpenSearch. It detects the product and delegates to that product's library."""

import logging
import ssl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Any

import httpx

from trailrank.core.errors import AuthenticationError, InputError, TrailrankError, UnavailableError
from trailrank.retrieval.elasticsearch.driver import Driver, RequestFailure, RequestPolicy
from trailrank.retrieval.elasticsearch.endpoint import Endpoint

Json = dict[str, Any]

INTERACTIVE_POLICY = RequestPolicy(timeout_seconds=5, max_retries=1)
"""The retry covers a pooled connection that the server has closed."""
BATCH_POLICY = RequestPolicy(timeout_seconds=120, max_retries=3)
SCROLL_POLICY = RequestPolicy(timeout_seconds=120, max_retries=0)
"""A retried scroll request would skip the page whose response was lost."""

SCROLL_PAGE_SIZE = 2000
SCROLL_KEEP_ALIVE = "30m"
"""How long the server keeps a scroll open between pages. Fact extraction takes minutes for one page."""

BULK_CHUNK_SIZE = 10_000
BULK_CHUNK_BYTES = 10 * 1024 * 1024
BULK_INITIAL_BACKOFF_SECONDS = 1
BULK_MAX_RETRIES = 6
"""Documents that are rejected with status 429 are retried with exponential backoff, for about a minute in total."""


class SearchServerClient:
    """Sends requests to the server at `url`, and raises this package's errors instead of the library's.

    Error messages name `setting`, the option that supplied `url`, because the URL may contain a password. `authority`
    is the file of a private certificate authority. The constructor raises `UnavailableError` if the server is down.
    """

    def __init__(self, url: str, setting: str, api_key: str | None = None, authority: Path | None = None) -> None:
        self._setting = setting
        try:
            endpoint = Endpoint.from_url(url, api_key, authority)
        except ValueError:
            raise InputError(f"{setting} is not a URL; write it as http://localhost:9200.") from None

        self._driver = self._detect_driver(endpoint)
        # The library would log every failed request with a stack trace, duplicating the error that is raised here.
        for logger_name in self._driver.logger_names:
            logging.getLogger(logger_name).setLevel(logging.ERROR)
        self._interactive_client = self._driver.create_client(endpoint, INTERACTIVE_POLICY)
        self._batch_client = self._driver.create_client(endpoint, BATCH_POLICY)
        self._scroll_client = self._driver.create_client(endpoint, SCROLL_POLICY)

    def describe_indexes(self, index: str) -> dict[str, Json]:
        """Return the mappings and settings of `index`, or of each index behind that alias. Empty if there is none."""
        with self._translate_errors():
            return dict(self._interactive_client.indices.get(index=index, ignore_unavailable=True))

    def create_index(self, index: str, mappings: Json) -> None:
        """Create `index`. Raises `InputError` if it already exists or its name is invalid."""
        with self._translate_errors():
            self._batch_client.indices.create(index=index, body={"mappings": mappings})

    def search(self, index: str, body: Json, **parameters: Any) -> Json:
        """Run one search with the URL `parameters`. Raises `UnavailableError` if any shard fails."""
        with self._translate_errors():
            response = self._interactive_client.search(
                index=index, body=body, allow_partial_search_results=False, **parameters
            )
        return dict(response)

    def multi_search(self, index: str, bodies: Sequence[Json]) -> list[Json]:
        """Run the searches in `bodies` in one request. Raises if any of them fails or is incomplete."""
        if not bodies:
            return []
        lines: list[Json] = []
        for body in bodies:
            # Each body follows a header line, which is empty because the URL names the index.
            lines += [{}, body]
        with self._translate_errors():
            responses = self._batch_client.msearch(index=index, body=lines)["responses"]
        for response in responses:
            if "error" in response:
                raise self._create_error(_parse_multi_search_failure(response))
            if response["timed_out"] or response["_shards"]["failed"]:
                raise UnavailableError(f"Some shards of the index {index} failed or timed out.")
        return responses

    def scan(self, index: str, body: Json) -> Iterator[Json]:
        """Yield every hit of the search `body`, in no particular order."""
        with self._translate_errors():
            yield from self._driver.scan(
                self._scroll_client,
                query=body,
                index=index,
                scroll=SCROLL_KEEP_ALIVE,
                size=SCROLL_PAGE_SIZE,
                # Without this argument, Elasticsearch's helper removes the client's timeout.
                request_timeout=SCROLL_POLICY.timeout_seconds,
            )

    def bulk_write(self, index: str, actions: Sequence[Json]) -> None:
        """Apply `actions`, in the format of the libraries' `bulk` helper, and refresh `index`."""
        with self._translate_errors():
            _, unsuccessful_items = self._driver.bulk(
                self._batch_client,
                actions,
                index=index,
                refresh=True,
                raise_on_error=False,
                chunk_size=BULK_CHUNK_SIZE,
                max_chunk_bytes=BULK_CHUNK_BYTES,
                max_retries=BULK_MAX_RETRIES,
                initial_backoff=BULK_INITIAL_BACKOFF_SECONDS,
            )
        failures = []
        for item in unsuccessful_items:
            # The deletion of a missing document is unsuccessful too, but its result has no "error".
            failures += [result for result in item.values() if "error" in result]
        if failures:
            first = failures[0]
            raise UnavailableError(
                f"The index {index} rejected {len(failures)} documents. The first is {first['_id']}: {first['error']}"
            )

    def close(self) -> None:
        for client in (self._interactive_client, self._batch_client, self._scroll_client):
            client.close()

    def _detect_driver(self, endpoint: Endpoint) -> Driver:
        """Return the driver for the server at `endpoint`. The libraries are slow to import, so only one is imported."""
        try:
            is_elasticsearch = _has_elasticsearch_header(endpoint)
        except (httpx.HTTPError, httpx.InvalidURL, OSError, UnicodeError) as error:
            raise self._create_error(RequestFailure(None, _get_connection_error_name(error))) from error
        if is_elasticsearch:
            from trailrank.retrieval.elasticsearch.elasticsearch_driver import ELASTICSEARCH_DRIVER

            return ELASTICSEARCH_DRIVER

        # This driver also serves an Elasticsearch that sends no product header, which its own client would refuse:
        # one that is older than 7.14, or behind a proxy that removes the header.
        from trailrank.retrieval.elasticsearch.opensearch_driver import OPENSEARCH_DRIVER

        return OPENSEARCH_DRIVER

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except self._driver.error_types as error:
            raise self._create_error(self._driver.describe_error(error)) from error

    def _create_error(self, failure: RequestFailure) -> TrailrankError:
        # `failure.detail` may quote a query. Only `InputError` includes it, which is returned to the caller unlogged.
        if failure.status == HTTPStatus.BAD_REQUEST:
            return InputError(f"The search server rejected the request: {failure.detail}")
        if failure.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            return AuthenticationError(
                f"The search server rejected the credentials for {self._setting}, or they lack a privilege."
            )
        reason = failure.error_type if failure.status is None else f"{failure.status} {failure.error_type}"
        return UnavailableError(f"The search server failed; check {self._setting} ({reason}).")


def _has_elasticsearch_header(endpoint: Endpoint) -> bool:
    """Return whether the server identifies itself as Elasticsearch.

    The status is ignored: a user who has only index privileges receives 403, but still with the product header.
    """
    response = httpx.head(
        f"{endpoint.url}/",
        headers=endpoint.headers,
        timeout=INTERACTIVE_POLICY.timeout_seconds,
        verify=ssl.create_default_context(cafile=endpoint.ca_file) if endpoint.ca_file else True,
        # The client libraries ignore proxy variables too.
        trust_env=False,
    )
    return response.headers.get("x-elastic-product") == "Elasticsearch"


def _get_connection_error_name(error: BaseException) -> str:
    """Return the class name of `error`, or of its TLS cause, which httpx reports as a mere `ConnectError`."""
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, ssl.SSLError):
            return type(cause).__name__
        cause = cause.__cause__ or cause.__context__
    return type(error).__name__


def _parse_multi_search_failure(response: Json) -> RequestFailure:
    error = response["error"]
    root_causes = error.get("root_cause") or [error]
    return RequestFailure(response["status"], error["type"], detail=f"{error['type']}: {root_causes[0].get('reason')}")
