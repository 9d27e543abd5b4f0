"""The driver for OpenSearch. This is the only module that imports `opensearchpy`."""

from opensearchpy import OpenSearch, OpenSearchException, TransportError, helpers

from trailrank.retrieval.elasticsearch.driver import (
    CONNECTION_POOL_SIZE,
    RETRYABLE_STATUSES,
    Driver,
    RequestFailure,
    RequestPolicy,
)
from trailrank.retrieval.elasticsearch.endpoint import Endpoint


def _create_client(endpoint: Endpoint, policy: RequestPolicy) -> OpenSearch:
    return OpenSearch(
        endpoint.url,
        headers=endpoint.headers,
        ca_certs=endpoint.ca_file,
        pool_maxsize=CONNECTION_POOL_SIZE,
        timeout=policy.timeout_seconds,
        max_retries=policy.max_retries,
        retry_on_status=RETRYABLE_STATUSES,
    )


def _describe_error(error: Exception) -> RequestFailure:
    # A connection error is a `TransportError` too, but its `status_code` is a string such as "N/A".
    if isinstance(error, TransportError) and isinstance(error.status_code, int):
        return RequestFailure(error.status_code, error.error, detail=str(error))
    return RequestFailure(None, type(error).__name__)


OPENSEARCH_DRIVER = Driver(
    create_client=_create_client,
    bulk=helpers.bulk,
    scan=helpers.scan,
    error_types=(OpenSearchException,),
    describe_error=_describe_error,
    logger_names=("opensearch", "opensearchpy"),
)
