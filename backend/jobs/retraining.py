"""Nightly retraining: trains a candidate bundle, and promotes it if it is no worse than the active bundle."""

import logging
import time
from typing import NamedTuple

from trailrank.backend.evaluation.config import EvaluationConfig
from trailrank.backend.services.erasure import purge_training_runs
from trailrank.backend.stores import open_bundle_store
from trailrank.backend.terminal import ProgressCallback
from trailrank.backend.training.config import TrainingConfig
from trailrank.core.errors import UnavailableError
from trailrank.core.settings import Settings
from trailrank.core.timestamps import DAY_MS, get_current_time_ms
from trailrank.models.bundle import Bundle, BundleStore
from trailrank.models.sgr.config import SgrConfig

CANDIDATE_NAME = "nightly-candidate"
PROMOTION_METRIC = "MRR@10"

log = logging.getLogger(__name__)


class BundleComparison(NamedTuple):
    """The promotion metric of both bundles, on the newest searches that neither was trained on."""

    active_score: float
    candidate_score: float
    search_count: int


def is_rebuild_due(settings: Settings) -> bool:
    """Return whether any bundle descends from a training run that began about `rebuild_days` ago or earlier."""
    # A rebuild is due one day early, so that a daily job never exceeds `rebuild_days`.
    max_age_ms = (settings.rebuild_days - 1) * DAY_MS
    now_ms = get_current_time_ms()
    return any(now_ms - origin_ms >= max_age_ms for origin_ms in open_bundle_store(settings).list_origins())


def retrain_bundle(
    settings: Settings,
    budget_seconds: float,
    rankers: tuple[str, ...],
    is_rebuild: bool,
    report_progress: ProgressCallback,
) -> str:
    """Train a candidate bundle, promote it if it passes the check, and return the outcome as a sentence.

    With `is_rebuild`, training starts from scratch, the candidate is always promoted, and older bundles are deleted.
    """
    from trailrank.backend.training.pipeline import train_bundle

    bundle_store = open_bundle_store(settings)
    active_bundle = _open_active_bundle(bundle_store)
    bundle_store.remove(CANDIDATE_NAME)
    if is_rebuild:
        purge_training_runs(settings)

    # The candidate inherits the active bundle's prompt style, and its LLM unless `llm` is set explicitly.
    sgr_config = SgrConfig()
    can_continue = False
    if active_bundle:
        manifest = active_bundle.manifest
        sgr_config = SgrConfig(prompt=manifest.sgr_config.prompt)
        if "llm" not in settings.model_fields_set:
            settings = settings.model_copy(update={"llm": manifest.llm})
        can_continue = not is_rebuild and manifest.llm == settings.llm

    config = TrainingConfig(
        budget_seconds, sgr_config, rankers, continue_from_active=can_continue, bundle_name=CANDIDATE_NAME
    )
    candidate = train_bundle(settings, config, time.monotonic(), report_progress)
    assert candidate, "The nightly job runs in a single process, which receives the bundle."
    log.info("%s", candidate.summary)

    if is_rebuild:
        return _replace_all_bundles(bundle_store)
    if not active_bundle or active_bundle.manifest.encoder != settings.encoder:
        return f"Published {bundle_store.promote(CANDIDATE_NAME)}; there was no comparable active bundle."
    return _promote_unless_worse(settings, active_bundle.version, report_progress)


def compare_bundles(settings: Settings, active_version: str, report_progress: ProgressCallback) -> BundleComparison:
    """Evaluate the `auto` ranker of the bundle `active_version` and of the candidate bundle."""
    from trailrank.backend.evaluation.runner import run_evaluation

    config = EvaluationConfig(rankers=("auto",), bundles=(active_version, CANDIDATE_NAME))
    overall_slice = run_evaluation(settings, config, report_progress).summary.slices["all"]
    active_metrics, candidate_metrics = overall_slice.rankers.values()
    return BundleComparison(
        active_score=active_metrics[PROMOTION_METRIC].mean or 0,
        candidate_score=candidate_metrics[PROMOTION_METRIC].mean or 0,
        search_count=overall_slice.searches,
    )


def _open_active_bundle(bundle_store: BundleStore) -> Bundle | None:
    """Return the active bundle, or `None` if there is none or it cannot be read."""
    version = bundle_store.get_active_version()
    if not version:
        return None
    try:
        return bundle_store.open_bundle(version)
    except UnavailableError:
        return None


def _replace_all_bundles(bundle_store: BundleStore) -> str:
    new_version = bundle_store.promote(CANDIDATE_NAME)
    older_versions = [version for version in bundle_store.list_versions() if version != new_version]
    bundle_store.remove(*older_versions)
    return f"Published {new_version}, trained from scratch, and deleted the older bundles."


def _promote_unless_worse(settings: Settings, active_version: str, report_progress: ProgressCallback) -> str:
    bundle_store = open_bundle_store(settings)
    try:
        comparison = compare_bundles(settings, active_version, report_progress)
        details = (
            f"{PROMOTION_METRIC} {comparison.candidate_score:.4f} against the active bundle's "
            f"{comparison.active_score:.4f}, on the newest {comparison.search_count} searches"
        )
        if comparison.candidate_score >= comparison.active_score:
            return f"Published {bundle_store.promote(CANDIDATE_NAME)}: {details}."
        return f"Kept {active_version}: {details}."
    finally:
        bundle_store.remove(CANDIDATE_NAME)
