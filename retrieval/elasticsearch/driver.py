"""The interface to a search server's client library.

`elasticsearch` and `opensearch-py` have a common origin, so their request methods and their `bulk` and `scan` helpers
take the same arguments. A `Driver` holds what differs: how a client is constructed, and how it reports errors.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from trailrank.retrieval.elasticsearch.endpoint import Endpoint

CONNECTION_POOL_SIZE = 64
RETRYABLE_STATUSES = (502, 503, 504)
"""These are retried immediately, like connection errors. 429 is not among them, because it requires a backoff."""


class RequestPolicy(NamedTuple):
    """The timeout of each request, and how often a failed one is retried. A timeout is never retried."""

    timeout_seconds: float
    max_retries: int


class RequestFailure(NamedTuple):
    """A failed request, described independently of the client library."""

    status: int | None
    """The HTTP status, or None if the failure is not an error response."""
    error_type: str
    detail: str = ""
    """The server's explanation. It may quote a visitor's query, so it must not be logged."""


@dataclass(frozen=True)
class Driver:
    create_client: Callable[[Endpoint, RequestPolicy], Any]
    bulk: Callable[..., Any]
    scan: Callable[..., Iterable[dict[str, Any]]]
    error_types: tuple[type[Exception], ...]
    """The exceptions that the library raises for a failed request."""
    describe_error: Callable[[Exception], RequestFailure]
    logger_names: tuple[str, ...]
