"""The readiness probe. The liveness probe is part of the base app, which the model server also uses."""

from fastapi import APIRouter

from trailrank.backend.api.server import RequestLimiter
from trailrank.backend.services.local import LocalServices


def create_readiness_router(services: LocalServices) -> APIRouter:
    router = APIRouter(tags=["no key"])
    limiter = RequestLimiter(thread_count=4, max_queue_size=16)

    @router.get("/readyz", name="ready", summary="Check readiness")
    async def check_readiness() -> dict[str, str]:
        """Succeeds if the models are loaded and the index responds."""
        await limiter.run(services.ranking.check_ready)
        return {"status": "ready"}

    return router
