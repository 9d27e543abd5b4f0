"""Provides the bundles to evaluate: stored bundles, or one that is trained on the searches before the test set."""

import logging
import time
from collections.abc import Iterable
from dataclasses import replace
from hashlib import blake2b

from trailrank.backend.evaluation.config import EvaluationConfig, is_trained_ranker
from trailrank.backend.stores import open_bundle_store
from trailrank.backend.terminal import ProgressCallback
from trailrank.backend.training.config import TrainingConfig
from trailrank.core.sessions import LoggedSearch
from trailrank.core.settings import Settings
from trailrank.core.timestamps import format_timestamp
from trailrank.models.bundle import Bundle
from trailrank.models.specs import list_rankers

logger = logging.getLogger(__name__)


def is_bundle_required(config: EvaluationConfig) -> bool:
    return config.ablations or not config.rankers or any(is_trained_ranker(name) for name in config.rankers)


def open_stored_bundles(settings: Settings, config: EvaluationConfig) -> list[Bundle]:
    """Open `config.bundles`, or by default the active bundle. Return none if no requested ranker needs one."""
    if not is_bundle_required(config):
        return []
    store = open_bundle_store(settings)
    if config.bundles:
        return [store.open_bundle(version) for version in dict.fromkeys(config.bundles) if version]
    active_version = store.get_active_version()
    return [store.open_bundle(active_version)] if active_version else []


def train_evaluation_bundle(
    settings: Settings,
    config: EvaluationConfig,
    history: Iterable[LoggedSearch],
    until_ms: int,
    report_progress: ProgressCallback,
) -> Bundle:
    """Return an inactive bundle that is trained on the searches before `until_ms`.

    The bundle's name is a hash of its inputs, so repeating an evaluation reuses the bundle or resumes its training.
    """
    # Importing the trainers is slow, and most evaluations do not train.
    from trailrank.backend.training.pipeline import train_bundle

    training_config = _build_training_config(config, until_ms)
    bundle_name = _compute_bundle_name(training_config, settings.llm, _count_events(history, until_ms))
    logger.info(
        "No bundle is active, so this evaluates %s, which is trained only on the searches before %s.",
        bundle_name,
        format_timestamp(until_ms),
    )
    store = open_bundle_store(settings)
    if not store.has_bundle(bundle_name):
        training_config = replace(training_config, bundle_name=bundle_name)
        bundle = train_bundle(settings, training_config, time.monotonic(), report_progress)
        if bundle is not None:
            logger.info("%s", bundle.summary)
    return store.open_bundle(bundle_name)


def _build_training_config(config: EvaluationConfig, until_ms: int) -> TrainingConfig:
    training_config = TrainingConfig(config.budget_seconds, until_ms=until_ms, only_shown=config.protocol == "rerank")
    trained_baselines = list_rankers("baseline")
    if config.ablations or any(name in trained_baselines for name in config.rankers):
        return replace(training_config, models=(*training_config.models, *trained_baselines))
    return training_config


def _count_events(history: Iterable[LoggedSearch], until_ms: int) -> int:
    """Count the searches before `until_ms` and their interactions."""
    return sum(1 + len(logged_search.interactions) for logged_search in history if logged_search.search.time < until_ms)


def _compute_bundle_name(training_config: TrainingConfig, llm_name: str, event_count: int) -> str:
    digest = blake2b(repr((training_config, llm_name, event_count)).encode(), digest_size=4).hexdigest()
    return f"evaluation-{digest}"
