"""`trailrank demo`: load the demo data, train on it, and rank one ambiguous query in two sessions."""

import logging
import time

from trailrank.backend.api.app import serve_api
from trailrank.backend.data_directory import DataDirectory
from trailrank.backend.demo.simulation import load_demo_catalog, simulate_events
from trailrank.backend.search.schemas import SearchRequest
from trailrank.backend.services.connection import open_local_services
from trailrank.backend.services.local import LocalServices
from trailrank.backend.services.schemas import PostedInteraction
from trailrank.backend.terminal import show_progress
from trailrank.backend.training.config import TrainingConfig
from trailrank.backend.training.pipeline import train_bundle
from trailrank.core.settings import Settings

VISITOR_COUNT = 300
TRAINING_BUDGET_SECONDS = 75
SEARCH_DEADLINE_MS = 60_000
"""The deadline of the example searches, long enough for a slow machine to run the LLM."""
FIRST_QUERIES = ("leopards", "brake pads")
AMBIGUOUS_QUERY = "jaguar"
HOST = "127.0.0.1"

log = logging.getLogger(__name__)


def run_demo(user_settings: Settings, port: int | None) -> None:
    """Run the demo, and then serve its data on `port` unless that is `None`."""
    settings = _create_demo_settings(user_settings)
    _load_demo_data(settings)

    with show_progress() as report_progress:
        bundle = train_bundle(settings, TrainingConfig(TRAINING_BUDGET_SECONDS), time.monotonic(), report_progress)
    if bundle:
        log.info("%s", bundle.summary)

    with open_local_services(settings.model_copy(update={"deadline_ms": SEARCH_DEADLINE_MS})) as services:
        for first_query in FIRST_QUERIES:
            _print_example_session(services, first_query)

    if port is not None:
        print(f"\nTry it yourself in the console, at http://{HOST}:{port}", flush=True)
        serve_api(settings, HOST, port)


def _create_demo_settings(user_settings: Settings) -> Settings:
    """Return settings that use embedded stores in the demo directory, whatever stores the user has configured."""
    overrides = {
        "data": DataDirectory(user_settings.data).demo_directory,
        "search_key": None,
        "admin_key": None,
        "experiment": None,
    }
    return user_settings.copy_without_servers().model_copy(update=overrides)


def _load_demo_data(settings: Settings) -> None:
    with open_local_services(settings) as services:
        services.catalog.add_documents(load_demo_catalog())
        services.events.store_events(simulate_events(VISITOR_COUNT))
        stats = services.stats.get_stats()
    log.info(
        "Loaded %d fictional products and %d simulated searches into %s.",
        stats.documents,
        stats.searches,
        settings.data,
    )


def _print_example_session(services: LocalServices, first_query: str) -> None:
    """Search for `first_query`, click the top hit, and print the ambiguous query's ranking in that session."""
    first_response = services.ranking.search(SearchRequest(query=first_query))
    session_id = first_response.session_id
    click = PostedInteraction(type="click", search_id=first_response.search_id, doc_id=first_response.hits[0].id)
    services.events.post_events([click])
    second_response = services.ranking.search(SearchRequest(query=AMBIGUOUS_QUERY, session_id=session_id, size=4))

    print(f'\nA visitor searches for "{first_query}", clicks, then searches for "{AMBIGUOUS_QUERY}". The LLM reads:')
    for line in services.sessions.get_session(session_id).symbolic.splitlines():
        print(f"    {line}")
    for rank, hit in enumerate(second_response.hits, start=1):
        print(f"  {rank}. {hit.title}")
