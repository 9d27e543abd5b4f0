"""Proxies of the services, for a command that runs while a server holds the stores."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any

import httpx
from pydantic import BaseModel

from trailrank.backend.services.operations import RemoteOperation, list_remote_operations
from trailrank.backend.services.protocol import SERVICE_CLASSES, Services
from trailrank.core.errors import InputError, UnavailableError
from trailrank.cypher.graph_store import BatchSizes

REQUEST_TIMEOUT = httpx.Timeout(3600, connect=5)
"""Retention and purging take time in proportion to the size of the graph."""
EVENTS_PER_REQUEST = 5000
"""The batch size of a load through a server. It is small because live events wait while a batch is stored."""


class ServerAddress(BaseModel):
    """The URL of a running server, and the key that it accepts from commands on the same machine."""

    url: str
    key: str


@contextmanager
def open_remote_services(address: ServerAddress) -> Iterator[Services]:
    headers = {"Authorization": f"Bearer {address.key}"}
    with httpx.Client(base_url=address.url, headers=headers, timeout=REQUEST_TIMEOUT, trust_env=False) as client:
        proxies = {name: _create_proxy(client, name, service_class) for name, service_class in SERVICE_CLASSES.items()}
        proxies["events"].get_batch_sizes = lambda: BatchSizes(EVENTS_PER_REQUEST, EVENTS_PER_REQUEST)
        yield Services(**proxies)


def _create_proxy(client: httpx.Client, service_name: str, service_class: type) -> Any:
    """Return an object that has each remote operation of `service_class` as a method."""
    methods = {}
    for operation in list_remote_operations(service_name, service_class):
        call = _stream_operation if operation.is_streaming else _call_operation
        methods[operation.name] = partial(call, client, operation)
    return SimpleNamespace(**methods)


def _call_operation(client: httpx.Client, operation: RemoteOperation, /, *args: Any, **kwargs: Any) -> Any:
    with _send_request(client, operation, operation.encode_arguments(*args, **kwargs)) as response:
        return operation.decode_result(response.read())


def _stream_operation(client: httpx.Client, operation: RemoteOperation, /, *args: Any, **kwargs: Any) -> Iterator[Any]:
    with _send_request(client, operation, operation.encode_arguments(*args, **kwargs)) as response:
        yield from map(operation.decode_result, response.iter_lines())


@contextmanager
def _send_request(client: httpx.Client, operation: RemoteOperation, body: bytes) -> Iterator[httpx.Response]:
    """Yield the streamed response. Raises `InputError` for a 4xx status and `UnavailableError` for other failures."""
    headers = {"Content-Type": operation.request_media_type}
    try:
        with client.stream("POST", operation.path, content=body, headers=headers) as response:
            if response.is_error:
                error_class = InputError if response.is_client_error else UnavailableError
                raise error_class(
                    f"The running server responded with status {response.status_code}: {response.read().decode()}"
                )
            yield response
    except httpx.HTTPError as error:
        raise UnavailableError(f"The server at {client.base_url} did not respond ({error}).") from error
