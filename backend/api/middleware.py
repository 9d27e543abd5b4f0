"""The ASGI middleware that authenticates every request, limits its body size and records its latency."""

import time
from http import HTTPStatus

from fastapi import HTTPException, Request
from fastapi.responses import JSONResponse
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from trailrank.backend.api.auth import Authenticator
from trailrank.backend.api.telemetry import Telemetry

MAX_BODY_BYTES = 16_000_000
MAX_INTERNAL_BODY_BYTES = 64_000_000


class AuthMiddleware:
    """Rejects unauthenticated requests before their body is read, and limits the body size of the others."""

    def __init__(self, app: ASGIApp, authenticator: Authenticator) -> None:
        self._authenticator = authenticator
        self._public_app = RequestBodyLimitMiddleware(app, MAX_BODY_BYTES)
        self._internal_app = RequestBodyLimitMiddleware(app, MAX_INTERNAL_BODY_BYTES)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = await self._select_app(Request(scope)) if scope["type"] == "http" else self._public_app
        await app(scope, receive, send)

    async def _select_app(self, request: Request) -> ASGIApp:
        """Return the ASGI app that handles `request`, which is an error response if authentication fails."""
        try:
            self._authenticator.authenticate_request(request)
            if request.scope["path"].startswith("/internal/"):
                await self._authenticator.require_local_key(request)
                return self._internal_app
        except HTTPException as error:
            return JSONResponse({"detail": error.detail}, error.status_code, error.headers)
        return self._public_app


class TelemetryMiddleware:
    """Records the route, status code and latency of every HTTP request."""

    def __init__(self, app: ASGIApp, telemetry: Telemetry) -> None:
        self._app = app
        self._telemetry = telemetry

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        start_time = time.monotonic()
        status_code = HTTPStatus.INTERNAL_SERVER_ERROR.value

        async def send_and_capture_status(message: Message) -> None:
            nonlocal status_code
            status_code = message.get("status", status_code)
            await send(message)

        try:
            await self._app(scope, receive, send_and_capture_status)
        finally:
            # The label is the route's template, because the actual path may contain a user id.
            route_template = getattr(scope.get("route"), "path", "other")
            self._telemetry.record_request(route_template, status_code, time.monotonic() - start_time)
