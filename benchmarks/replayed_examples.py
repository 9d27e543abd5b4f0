"""Replays a deployment's log into the examples on which the benchmarks train and evaluate models."""

from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

from trailrank.backend.evaluation.config import EvaluationConfig
from trailrank.backend.evaluation.runner import Evaluation, run_evaluation
from trailrank.backend.replay.examples import ExampleBuilder
from trailrank.backend.replay.snapshot import open_log_snapshot, read_indexed_documents, refresh_embeddings
from trailrank.backend.stores import open_bundle_store, open_embedding_cache, open_index
from trailrank.backend.training.config import TrainingConfig
from trailrank.backend.training.splits import DataSplits, split_by_time
from trailrank.core.context import Example
from trailrank.core.sessions import LoggedSearch, get_visitor_id
from trailrank.core.settings import Settings
from trailrank.core.timestamps import format_timestamp, parse_timestamp
from trailrank.models.bundle import Bundle

_ENTIRE_LOG_CONFIG = TrainingConfig(budget_seconds=0, until_ms=2**62)
"""Its `until_ms` is later than every search, so that no test split is withheld."""


class VisitorExample(NamedTuple):
    visitor_id: str
    example: Example


def ignore_progress(description: str, fraction: float | None) -> None:
    """Implement `ProgressCallback` without any output."""


def replay_examples(
    settings: Settings, select_searches: Callable[[DataSplits], list[LoggedSearch]]
) -> list[VisitorExample]:
    """Return an example for each search that `select_searches` takes from the log's splits, in time order."""
    with open_log_snapshot(settings) as history, closing(open_index(settings)) as index:
        catalog = read_indexed_documents(index)
        embeddings = open_embedding_cache(settings)
        refresh_embeddings(embeddings, catalog, history, ignore_progress)
        builder = ExampleBuilder(settings, index, catalog, embeddings)
        target_searches = select_searches(split_by_time(history, catalog, _ENTIRE_LOG_CONFIG))
        return [
            VisitorExample(get_visitor_id(logged.search), builder.build_example(logged, "either"))
            for logged in builder.graph.replay(history, target_searches)
        ]


def replay_unseen_searches(settings: Settings, since: str, search_count: int) -> tuple[Bundle, Evaluation]:
    """Return the active bundle, and an evaluation of BM25 on the first `search_count` searches from `since` on.

    The evaluation holds each search's candidates and labels. Exits if the bundle has seen any of those searches.
    """
    bundle_store = open_bundle_store(settings)
    version = bundle_store.get_active_version()
    if version is None:
        raise SystemExit(f"{settings.data} has no active bundle; run `trailrank train`.")
    bundle = bundle_store.open_bundle(version)

    since_ms = parse_timestamp(since, settings.timezone)
    if bundle.manifest.seen_until >= since_ms:
        seen_until = format_timestamp(bundle.manifest.seen_until)
        raise SystemExit(f"SINCE is {since}, but the bundle has seen searches up to {seen_until}; pass a later time.")
    config = EvaluationConfig(rankers=("bm25",), max_searches=search_count, since_ms=since_ms)
    return bundle, run_evaluation(settings, config, ignore_progress)
