"""The options of an evaluation, and the names of the rankers that it can compare. This module does not import torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from trailrank.models.specs import list_ablations, list_rankers

EvaluationProtocol = Literal["search", "rerank"]
"""`search` retrieves candidates from the catalog. `rerank` reorders the result list that the log recorded."""

UNTRAINED_RANKERS = ("logged", "bm25", "clicks", "p-click", "cross-encoder")
"""The baselines that need no bundle."""


@dataclass(frozen=True)
class EvaluationConfig:
    protocol: EvaluationProtocol = "search"
    rankers: tuple[str, ...] = ()
    """The rankers to evaluate. If empty, those of `list_default_rankers` that the log and the bundles support."""
    ablations: bool = False
    """Whether to add those of `list_ablation_rankers` that the bundles support."""
    bundles: tuple[str, ...] = ()
    """The versions of the bundles to evaluate. If empty, the active bundle."""
    baseline: str | None = None
    """The ranker against which gains are measured. By default, the best untrained ranker."""
    max_searches: int = 1000
    since_ms: int | None = None
    """If set, evaluate the first searches from this time on, instead of the latest searches."""
    qrels: Path | None = None
    """A TREC qrels file, whose grades replace clicks as relevance labels."""
    topics: Path | None = None
    """A file that maps search ids, session ids or queries to the topics of `qrels`."""
    budget_seconds: float = 1800.0
    """The time budget for training a bundle, if one is needed and none is active."""


def list_default_rankers() -> tuple[str, ...]:
    """Return the untrained rankers, followed by the trained rankers that a search request can select."""
    return (*UNTRAINED_RANKERS, *sorted(list_rankers("optional")), "fast", "auto")


def list_ablation_rankers() -> tuple[str, ...]:
    """Return the trained rankers that exist only for comparison."""
    return (*list_rankers("required", "baseline"), *list_ablations())


def list_evaluation_rankers() -> tuple[str, ...]:
    """Return every ranker that can be evaluated, in the order of the report's rows."""
    return (*list_default_rankers(), *list_ablation_rankers())


def is_trained_ranker(ranker_name: str) -> bool:
    """Return whether `ranker_name` is defined by a bundle."""
    return ranker_name not in UNTRAINED_RANKERS
