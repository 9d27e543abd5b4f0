"""The services that a command can use, whichever process holds the stores."""

from dataclasses import dataclass
from typing import get_type_hints

from trailrank.backend.services.catalog import CatalogService
from trailrank.backend.services.erasure import ErasureService
from trailrank.backend.services.events import EventService
from trailrank.backend.services.knowledge import KnowledgeService
from trailrank.backend.services.ranking import RankingService
from trailrank.backend.services.stats import StatsService


@dataclass(frozen=True)
class Services:
    """If a server holds the stores, each field is a proxy with only the methods marked `@remote_operation`."""

    catalog: CatalogService
    erasure: ErasureService
    events: EventService
    knowledge: KnowledgeService
    ranking: RankingService
    stats: StatsService


SERVICE_CLASSES: dict[str, type] = get_type_hints(Services)
"""The class of each field of `Services`, by field name."""
