"""Assembles the REST API, and runs it for `trailrank serve`."""

import logging

from fastapi import FastAPI

from trailrank.backend.api.auth import Authenticator
from trailrank.backend.api.routes.admin import create_admin_router
from trailrank.backend.api.routes.console import add_console
from trailrank.backend.api.routes.health import create_readiness_router
from trailrank.backend.api.routes.internal import create_internal_router
from trailrank.backend.api.routes.knowledge import create_knowledge_router
from trailrank.backend.api.routes.search import create_search_router
from trailrank.backend.api.server import check_host, create_base_app, get_listener_url, open_listener, run_until_stopped
from trailrank.backend.api.telemetry import Telemetry, configure_json_logging
from trailrank.backend.services.connection import open_local_services, write_server_address
from trailrank.backend.services.local import LocalServices
from trailrank.backend.services.remote import ServerAddress
from trailrank.core.settings import Settings

log = logging.getLogger(__name__)


def create_app(services: LocalServices, authenticator: Authenticator) -> FastAPI:
    telemetry = Telemetry(log_queries=services.settings.log_queries)
    telemetry.add_gauge(
        "unwritten_searches",
        "Served searches that are not yet written to the graph.",
        lambda: services.events.pending_search_count,
    )
    services.ranking.set_request_observer(telemetry.record_search)

    app = create_base_app("trailrank", authenticator, telemetry)
    app.include_router(create_search_router(services, authenticator))
    app.include_router(create_admin_router(services, authenticator))
    app.include_router(create_knowledge_router(services, authenticator))
    app.include_router(create_readiness_router(services))
    app.include_router(create_internal_router(services))
    add_console(app, services.settings, authenticator)
    return app


def serve_api(settings: Settings, host: str, port: int) -> None:
    """Open the stores, load the models, and serve the API until SIGINT or SIGTERM."""
    authenticator = Authenticator(settings)
    check_host(authenticator, host)
    configure_json_logging()
    with open_local_services(settings, graph_may_be_down=True) as services:
        services.ranking.start_models(watch=True)
        services.ranking.warm_up()
        with open_listener(host, port) as listener:
            url = get_listener_url(listener)
            with write_server_address(settings, ServerAddress(url=url, key=authenticator.local_key)):
                log.info("The console is at %s, and the API documentation is at /docs.", url)
                run_until_stopped(create_app(services, authenticator), listener)
