"""The driver for Elasticsearch. This is the only module that imports `elasticsearch`."""

import re
from typing import Any

from elastic_transport import HttpHeaders, Transport, TransportApiResponse
from elastic_transport.client_utils import DEFAULT
from elasticsearch import ApiError, Elasticsearch, TransportError, helpers

from trailrank.retrieval.elasticsearch.driver import (
    CONNECTION_POOL_SIZE,
    RETRYABLE_STATUSES,
    Driver,
    RequestFailure,
    RequestPolicy,
)
from trailrank.retrieval.elasticsearch.endpoint import Endpoint

_VERSIONED_MEDIA_TYPE = re.compile(r"application/vnd\.elasticsearch\+([\w-]+); ?compatible-with=\d+")


class _PlainJsonTransport(Transport):
    """Sends `application/json` and `application/x-ndjson`, which every version of Elasticsearch accepts.

    The client rewrites both to media types with `compatible-with=9`, which an older server rejects. No client option
    turns that off for a self-managed server.
    """

    def perform_request(self, method: str, target: str, **options: Any) -> TransportApiResponse:
        headers = HttpHeaders(options.pop("headers", None))
        for name in ("accept", "content-type"):
            if name in headers:
                headers[name] = _VERSIONED_MEDIA_TYPE.sub(r"application/\1", headers[name])
        return super().perform_request(method, target, headers=headers, **options)


def _create_client(endpoint: Endpoint, policy: RequestPolicy) -> Elasticsearch:
    return Elasticsearch(
        endpoint.url,
        headers=endpoint.headers,
        ca_certs=endpoint.ca_file or DEFAULT,
        connections_per_node=CONNECTION_POOL_SIZE,
        request_timeout=policy.timeout_seconds,
        max_retries=policy.max_retries,
        retry_on_status=RETRYABLE_STATUSES,
        retry_on_timeout=False,
        transport_class=_PlainJsonTransport,
    )


def _describe_error(error: Exception) -> RequestFailure:
    if isinstance(error, ApiError):
        return RequestFailure(error.status_code, error.error, detail=str(error))
    return RequestFailure(None, type(error).__name__)


ELASTICSEARCH_DRIVER = Driver(
    create_client=_create_client,
    bulk=helpers.bulk,
    scan=helpers.scan,
    error_types=(ApiError, TransportError, helpers.ScanError),
    describe_error=_describe_error,
    logger_names=("elasticsearch", "elastic_transport"),
)
