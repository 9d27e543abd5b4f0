"""One route for each remote operation. The middleware requires the local key, from `server.json`, for all of them."""

from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from trailrank.backend.services.operations import RemoteOperation, list_remote_operations
from trailrank.backend.services.protocol import SERVICE_CLASSES, Services

MIN_CHUNK_BYTES = 256_000
"""Streamed lines are joined into chunks of this size, because each chunk costs a switch between threads."""


def create_internal_router(services: Services) -> APIRouter:
    router = APIRouter(include_in_schema=False)
    for service_name, service_class in SERVICE_CLASSES.items():
        service = getattr(services, service_name)
        for operation in list_remote_operations(service_name, service_class):
            endpoint = _create_endpoint(operation, getattr(service, operation.name))
            router.add_api_route(operation.path, endpoint, methods=["POST"])
    return router


def _create_endpoint(
    operation: RemoteOperation, method: Callable[..., Any]
) -> Callable[[Request], Awaitable[Response]]:
    def call_method(body: bytes) -> Response:
        result = method(**operation.decode_arguments(body))
        if operation.is_streaming:
            return StreamingResponse(_join_lines(map(operation.encode_result, result)))
        return Response(operation.encode_result(result), media_type="application/json")

    async def handle_request(request: Request) -> Response:
        return await run_in_threadpool(call_method, await request.body())

    return handle_request


def _join_lines(lines: Iterable[bytes]) -> Iterator[bytes]:
    """Yield `lines`, each followed by a line break, in chunks of at least `MIN_CHUNK_BYTES` except for the last."""
    chunk = bytearray()
    for line in lines:
        chunk += line + b"\n"
        if len(chunk) >= MIN_CHUNK_BYTES:
            yield bytes(chunk)
            chunk.clear()
    if chunk:
        yield bytes(chunk)
