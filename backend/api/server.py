"""HTTP server code shared by the REST API and the model server: the base app, thread limits and the socket."""

import gc
import signal
import socket
from collections.abc import Callable
from importlib.metadata import version
from types import FrameType
from typing import Any

import anyio
import uvicorn
from fastapi import FastAPI, Response

from trailrank.backend.api.auth import Authenticator, is_loopback
from trailrank.backend.api.error_handlers import add_error_handlers
from trailrank.backend.api.middleware import AuthMiddleware, TelemetryMiddleware
from trailrank.backend.api.telemetry import Telemetry
from trailrank.core.errors import BusyError, InputError

SHUTDOWN_TIMEOUT_SECONDS = 30
LOOPBACK_BY_WILDCARD_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def create_base_app(title: str, authenticator: Authenticator, telemetry: Telemetry) -> FastAPI:
    """Return an app with authentication, telemetry, error handlers, `/healthz` and `/metrics`."""
    app = FastAPI(title=title, version=version("trailrank"), redoc_url=None)
    app.add_middleware(AuthMiddleware, authenticator=authenticator)
    # The middleware added last runs first, so rejected requests are recorded too.
    app.add_middleware(TelemetryMiddleware, telemetry=telemetry)
    add_error_handlers(app)

    @app.get("/healthz", name="alive", summary="Check liveness", tags=["no key"])
    async def check_liveness() -> dict[str, str]:
        """Succeeds whenever the process is serving requests."""
        return {"status": "alive"}

    @app.get("/metrics", name="metrics", summary="Get metrics", tags=["no key"], response_class=Response)
    async def get_metrics() -> Response:
        """Returns latency and degradation metrics in the Prometheus text format."""
        return telemetry.render_metrics()

    return app


class RequestLimiter:
    """Gives a group of routes its own threads and a bounded queue.

    Requests that are blocked on one store therefore cannot starve the other routes.
    """

    def __init__(self, thread_count: int, max_queue_size: int) -> None:
        self._capacity_limiter = anyio.CapacityLimiter(thread_count)
        self._max_in_flight = thread_count + max_queue_size
        self._in_flight = 0

    async def run[T](self, function: Callable[..., T], *args: Any) -> T:
        """Call `function(*args)` in a worker thread. Raises `BusyError` if the queue is full."""
        if self._in_flight >= self._max_in_flight:
            raise BusyError(f"The server is at its limit of {self._max_in_flight} concurrent requests; retry later.")
        self._in_flight += 1
        try:
            return await anyio.to_thread.run_sync(function, *args, limiter=self._capacity_limiter)
        finally:
            self._in_flight -= 1


def check_host(authenticator: Authenticator, host: str) -> None:
    """Raise `InputError` if listening on `host` would expose a server that has no API keys."""
    if not authenticator.has_keys and not is_loopback(host):
        raise InputError(f"Listening on {host} needs keys; set TRAILRANK_SEARCH_KEY and TRAILRANK_ADMIN_KEY.")


def open_listener(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise InputError(f"Cannot listen on {host} port {port} ({error.strerror}); change --host or --port.") from error


def get_listener_url(listener: socket.socket) -> str:
    """Return the URL at which a client on this machine reaches `listener`."""
    host, port = listener.getsockname()[:2]
    host = LOOPBACK_BY_WILDCARD_ADDRESS.get(host) or host
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def run_until_stopped(app: FastAPI, listener: socket.socket) -> None:
    """Serve `app` until SIGINT or SIGTERM, finish the requests in flight, and return normally."""
    # The models and embeddings live as long as the server, so the garbage collector need not scan them again.
    gc.freeze()
    config = uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS)
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, _ignore_signal_once)
    uvicorn.Server(config).run([listener])
    gc.unfreeze()


def _ignore_signal_once(signal_number: int, _: FrameType | None) -> None:
    """Absorb the signal that uvicorn raises again after its shutdown. A further one terminates the process."""
    signal.signal(signal_number, signal.SIG_DFL)
