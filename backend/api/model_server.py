"""The HTTP server of `trailrank model-server`, whose client is `RemoteBackend`.

Its responses contain other visitors' queries, so every `/v1` route requires the admin key. The routes and their JSON
must stay compatible between versions, because replicas are upgraded one at a time.
"""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial

from fastapi import APIRouter, Depends, FastAPI, Response
from pydantic import TypeAdapter
from pydantic_core import to_json

from trailrank.backend.api.auth import Authenticator
from trailrank.backend.api.server import (
    RequestLimiter,
    check_host,
    create_base_app,
    get_listener_url,
    open_listener,
    run_until_stopped,
)
from trailrank.backend.api.telemetry import Telemetry, configure_json_logging
from trailrank.backend.data_directory import DataDirectory
from trailrank.backend.inference.local import LocalBackend
from trailrank.backend.inference.protocol import BundleInfo, NeighborsRequest, ScoreRequest
from trailrank.backend.services.erasure import purge_query_embeddings
from trailrank.backend.stores import open_index
from trailrank.core.errors import InputError
from trailrank.core.records import Document
from trailrank.core.settings import Settings

MAX_CONCURRENT_REQUESTS = 256
MAX_QUEUED_REQUESTS = 0
"""Requests wait in the batchers, which know their deadlines, and not for a thread."""

_BUNDLE_INFO_ADAPTER = TypeAdapter(BundleInfo)
"""Writes the dataclass's field aliases, which `to_json` ignores."""

log = logging.getLogger(__name__)


def serve_models(settings: Settings, host: str, port: int) -> None:
    """Load the models, and serve them until the process receives SIGINT or SIGTERM."""
    authenticator = Authenticator(settings)
    check_host(authenticator, host)
    if settings.has_keys and not settings.admin_key:
        raise InputError("The model server accepts only the admin key; set TRAILRANK_ADMIN_KEY, here and for the API.")
    configure_json_logging()
    DataDirectory(settings.data).create()
    with closing(LocalBackend(settings)) as backend:
        backend.start_watcher(partial(_scan_documents, settings))
        with open_listener(host, port) as listener:
            log.info("Serving the models at %s.", get_listener_url(listener))
            run_until_stopped(create_model_server_app(settings, backend, authenticator), listener)


def create_model_server_app(settings: Settings, backend: LocalBackend, authenticator: Authenticator) -> FastAPI:
    telemetry = Telemetry()
    app = create_base_app("trailrank's model server", authenticator, telemetry)
    for router in (_create_inference_router(backend, telemetry), _create_update_router(settings, backend)):
        app.include_router(router, prefix="/v1", dependencies=[Depends(authenticator.require_admin_key)])

    @app.get("/readyz")
    async def get_readiness() -> dict[str, str | None]:
        return {"status": "ready", "model_version": backend.bundle_info.version}

    return app


def _create_inference_router(backend: LocalBackend, telemetry: Telemetry) -> APIRouter:
    router = APIRouter()
    limiter = RequestLimiter(MAX_CONCURRENT_REQUESTS, MAX_QUEUED_REQUESTS)

    async def run_stage[T](stage_name: str, timeout_seconds: float, function: Callable[[float], T]) -> T:
        """Return `function(deadline)` from a worker thread, and record its latency under `stage_name`."""
        start_time = time.monotonic()
        result = await limiter.run(function, start_time + timeout_seconds)
        telemetry.stage_seconds.labels(stage_name).observe(time.monotonic() - start_time)
        return result

    @router.post("/edition")
    async def get_bundle_info() -> Response:
        return Response(_BUNDLE_INFO_ADAPTER.dump_json(backend.bundle_info), media_type="application/json")

    @router.post("/nearest")
    async def find_neighbors(request: NeighborsRequest) -> Response:
        neighbors = await run_stage("vectors", request.timeout_seconds, partial(backend.find_neighbors, request.query))
        return _create_json_response(neighbors)

    @router.post("/score")
    async def score_candidates(request: ScoreRequest) -> Response:
        bundle_info = backend.get_bundle_info(request.version)
        compute_scores = partial(backend.score, bundle_info, request.model_names, request.context, request.candidates)
        scores_by_model = await run_stage("+".join(request.model_names), request.timeout_seconds, compute_scores)
        return _create_json_response({model_name: scores.tolist() for model_name, scores in scores_by_model.items()})

    @router.post("/attention")
    async def get_attended_sessions(request: ScoreRequest) -> Response:
        bundle_info = backend.get_bundle_info(request.version)
        compute_attention = partial(backend.get_attended_sessions, bundle_info, request.context, request.candidates)
        return _create_json_response(await run_stage("hrnn", request.timeout_seconds, compute_attention))

    return router


def _create_update_router(settings: Settings, backend: LocalBackend) -> APIRouter:
    router = APIRouter()

    @router.post("/notice")
    def update_documents(documents: list[Document]) -> None:
        backend.update_documents(documents)

    @router.post("/forget")
    def erase_queries(queries: list[str]) -> None:
        backend.erase_queries(queries)
        purge_query_embeddings(settings, set(queries).intersection, reindex=False)

    return router


def _scan_documents(settings: Settings) -> Iterator[Document]:
    with closing(open_index(settings)) as index:
        yield from index.scan()


def _create_json_response(value: object) -> Response:
    """Serialize `value` with pydantic, which is much faster than FastAPI's default encoder."""
    return Response(to_json(value), media_type="application/json")
