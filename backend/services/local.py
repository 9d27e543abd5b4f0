"""Opens the stores in this process, and constructs the services over them."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

from trailrank.backend.data_directory import DataDirectory
from trailrank.backend.search.event_writer import EventWriter
from trailrank.backend.search.resources import SearchResources
from trailrank.backend.services.catalog import CatalogService
from trailrank.backend.services.erasure import ErasureService, list_purges
from trailrank.backend.services.events import EventService
from trailrank.backend.services.inference_runtime import InferenceRuntime
from trailrank.backend.services.knowledge import KnowledgeService
from trailrank.backend.services.protocol import Services
from trailrank.backend.services.ranking import RankingService
from trailrank.backend.services.sessions import SessionService
from trailrank.backend.services.stats import StatsService
from trailrank.backend.stores import open_graph, open_index
from trailrank.core.errors import InputError
from trailrank.core.settings import Settings
from trailrank.cypher.graph_store import GraphStore
from trailrank.models.specs import list_served_rankers


@dataclass(frozen=True)
class LocalServices(Services):
    """The services of the process that holds the stores. All of their methods are available."""

    sessions: SessionService
    settings: Settings
    graph: GraphStore


@contextmanager
def build_local_services(settings: Settings, *, graph_may_be_down: bool = False) -> Iterator[LocalServices]:
    """Open the stores and yield the services. The caller must hold the lock of the embedded stores."""
    _check_variant_rankers(settings)
    with ExitStack() as stack:
        graph = stack.enter_context(closing(open_graph(settings, may_be_down=graph_may_be_down)))
        index = stack.enter_context(closing(open_index(settings)))
        event_writer = stack.enter_context(closing(EventWriter(graph)))
        knowledge = KnowledgeService(settings, graph, index)
        resources = stack.enter_context(closing(SearchResources(graph, index, knowledge.expander, event_writer)))
        runtime = stack.enter_context(closing(InferenceRuntime(settings, index)))
        catalog = CatalogService(graph, index, knowledge, runtime)

        erasure = ErasureService(graph, event_writer, DataDirectory(settings.data))
        for purge in list_purges(settings, runtime):
            erasure.register_purge(purge)

        yield LocalServices(
            catalog=catalog,
            erasure=erasure,
            events=EventService(settings, graph, event_writer, catalog),
            knowledge=knowledge,
            ranking=RankingService(settings, resources, runtime),
            stats=StatsService(graph, index, event_writer, runtime),
            sessions=SessionService(graph, event_writer),
            settings=settings,
            graph=graph,
        )


def _check_variant_rankers(settings: Settings) -> None:
    """Raise `InputError` if a variant names an unknown ranker. `core` cannot check this against the table of models."""
    if not settings.experiment:
        return
    rankers = list_served_rankers()
    for name, variant in settings.experiment.variants.items():
        if variant.ranker is not None and variant.ranker not in rankers:
            raise InputError(
                f"The setting experiment.variants.{name}.ranker is {variant.ranker!r}; use one of {', '.join(rankers)}."
            )
