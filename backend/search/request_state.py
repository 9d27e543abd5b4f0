"""The options and deadlines of one live request, and the record of its stages."""

import logging
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from trailrank.backend.inference.protocol import BundleInfo
from trailrank.backend.search.schemas import QueryRequest, resolve_timestamp
from trailrank.core.errors import UnavailableError
from trailrank.core.experiments import Variant
from trailrank.core.records import ExpansionStrategy, Search
from trailrank.core.sessions import DERIVED_SESSION_PREFIX
from trailrank.core.settings import Settings
from trailrank.core.text import normalize_text
from trailrank.knowledge.expansion import DEFAULT_STRATEGY

# The fraction of a request's timeout by which each stage must have finished.
NEIGHBORS_DEADLINE_FRACTION = 0.5
CONTEXT_DEADLINE_FRACTION = 0.7
EXPANSION_DEADLINE_FRACTION = 0.75
CANDIDATES_DEADLINE_FRACTION = 0.8
SCORING_DEADLINE_FRACTION = 0.96

log = logging.getLogger(__name__)


@dataclass
class RequestState:
    """A request's resolved options, which never change, and what its stages report: timings and failures."""

    search: Search
    timeout_seconds: float
    bundle_info: BundleInfo
    """The bundle that was active when the request arrived. All of its stages use this one."""
    ranker: str
    rerank_depth: int
    expansion_strategy: ExpansionStrategy | None
    start_time: float = field(default_factory=time.monotonic)
    timeout_multiplier: int = 1
    """How many times `timeout_seconds` the request may take. It grows when a model scores many candidates."""
    degraded: list[str] = field(default_factory=list)
    """The stages that were skipped, in the order in which they failed."""
    timings: dict[str, float] = field(default_factory=dict)
    """The seconds spent waiting for each stage."""

    @property
    def is_bm25_only(self) -> bool:
        return self.ranker == "bm25"

    @property
    def is_graph_available(self) -> bool:
        return "graph" not in self.degraded

    def get_deadline(self, timeout_fraction: float) -> float:
        """Return the `time.monotonic` value at which `timeout_fraction` of the timeout has elapsed."""
        return self.start_time + timeout_fraction * self.timeout_seconds

    @contextmanager
    def time_stage(self, stage: str) -> Iterator[None]:
        start_time = time.monotonic()
        try:
            yield
        finally:
            self.timings[stage] = self.timings.get(stage, 0) + time.monotonic() - start_time

    @contextmanager
    def run_optional_stage(self, *stages: str) -> Iterator[None]:
        """Time the block. If it raises, suppress the exception and mark `stages` as degraded."""
        try:
            with self.time_stage("+".join(stages)):
                yield
        except UnavailableError:
            self.mark_degraded(*stages)
        except Exception:
            log.exception("The %s stage failed.", stages[0])
            self.mark_degraded(*stages)

    def mark_degraded(self, *stages: str) -> None:
        for stage in stages:
            if stage not in self.degraded:
                self.degraded.append(stage)


def create_request_state(
    request: QueryRequest, settings: Settings, bundle_info: BundleInfo, forced_ranker: str | None = None
) -> RequestState:
    """Resolve the options of `request` against the visitor's experiment variant and `settings`."""
    search = Search(
        id=request.search_id or _generate_search_id(),
        time=resolve_timestamp(request.timestamp, settings.timezone),
        query=normalize_text(request.query),
        user=request.user_id or "",
        session=request.session_id or "",
        model_version=bundle_info.version or "",
    )
    variant_name, variant = _assign_variant(request, search, settings)
    return RequestState(
        search=search._replace(variant=variant_name),
        timeout_seconds=settings.deadline_ms / 1000,
        bundle_info=bundle_info,
        ranker=forced_ranker or variant.ranker or request.ranker,
        rerank_depth=variant.llm_depth or bundle_info.rerank_depth,
        expansion_strategy=_resolve_expansion_strategy(request.expand, variant.expand, settings.expand),
    )


def _generate_search_id() -> str:
    """Return an id that sorts by time, which keeps two searches of the same millisecond in order."""
    return f"{time.time_ns():x}{secrets.token_hex(8)}"


def _assign_variant(request: QueryRequest, search: Search, settings: Settings) -> tuple[str, Variant]:
    """Return the variant's name and options. A request that sets `ranker` or `expand` is outside the experiment."""
    if not settings.experiment or request.ranker != "auto" or request.expand is not None:
        return "", Variant()
    visitor_id = search.user or search.session or DERIVED_SESSION_PREFIX + search.id
    return settings.experiment.assign_variant(visitor_id)


def _resolve_expansion_strategy(*expand_options: bool | ExpansionStrategy | None) -> ExpansionStrategy | None:
    """Return the strategy that the first of `expand_options` that is set selects, or `None` for no expansion."""
    for expand in expand_options:
        if expand is True:
            return DEFAULT_STRATEGY
        if expand is not None:
            return expand or None
    return None
