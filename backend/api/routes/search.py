"""The routes that accept the search key: search, rank, rerank and events."""

from fastapi import APIRouter, Depends, Request, Response

from trailrank.backend.api.auth import BEARER_SCHEME, Authenticator
from trailrank.backend.api.server import RequestLimiter
from trailrank.backend.search.cohere_rerank import RerankRequest, RerankResponse
from trailrank.backend.search.schemas import RankRequest, SearchRequest, SearchResponse
from trailrank.backend.services.local import LocalServices
from trailrank.backend.services.schemas import EventsRequest, EventsResponse
from trailrank.core.errors import BusyError, UnavailableError


def create_search_router(services: LocalServices, authenticator: Authenticator) -> APIRouter:
    router = APIRouter(tags=["search key"], dependencies=[Depends(BEARER_SCHEME)])
    _add_ranking_routes(router, services, authenticator)
    _add_events_route(router, services, authenticator)
    return router


def _add_ranking_routes(router: APIRouter, services: LocalServices, authenticator: Authenticator) -> None:
    limiter = RequestLimiter(thread_count=64, max_queue_size=512)

    @router.post("/v1/search", name="search", summary="Search the catalog", response_model=SearchResponse)
    async def search_catalog(body: SearchRequest, request: Request) -> Response:
        """Retrieves and ranks documents. `explain`, `timestamp`, `aggs` and `highlight` require the admin key."""
        if body.explain or body.timestamp is not None or body.aggs or body.highlight:
            await authenticator.require_admin_key(request)
        # The worker thread also serializes the response, to keep that work off the event loop.
        response_json = await limiter.run(lambda: services.ranking.search(body).model_dump_json())
        return Response(response_json, media_type="application/json")

    @router.post("/v1/rank", name="rank", summary="Rank candidates")
    async def rank_candidates(body: RankRequest, request: Request) -> SearchResponse:
        """Ranks candidates from your own retrieval. `explain` and `timestamp` require the admin key."""
        if body.explain or body.timestamp is not None:
            await authenticator.require_admin_key(request)
        return await limiter.run(services.ranking.rank, body)

    @router.post("/v1/rerank", name="rerank", summary="Rerank texts")
    @router.post("/v2/rerank", name="rerank", summary="Rerank texts")
    async def rerank_texts(body: RerankRequest) -> RerankResponse:
        """Ranks texts by relevance to a query. Compatible with Cohere's rerank API."""
        return await limiter.run(services.ranking.rerank, body)


def _add_events_route(router: APIRouter, services: LocalServices, authenticator: Authenticator) -> None:
    limiter = RequestLimiter(thread_count=128, max_queue_size=128)

    @router.post("/v1/events", name="events", summary="Record events")
    async def post_events(body: EventsRequest, request: Request) -> EventsResponse:
        """Stores visitors' interactions, and searches that another system served.

        The response is sent once the events are on disk. After a 429, send them again. `timestamp` requires the
        admin key.
        """
        if any(event.timestamp is not None for event in body.events):
            await authenticator.require_admin_key(request)
        try:
            return await limiter.run(services.events.post_events, body.events)
        except UnavailableError as error:
            # Respond with 429: a 5xx would make a load balancer drop a replica that can still serve searches.
            raise BusyError(f"The events are not stored; send them again. {error}") from error
