"""`train`: the sequence of stages from a snapshot of the log to a published bundle."""

import logging
import time
from contextlib import nullcontext

from trailrank.backend.stores import check_stores_exist, open_bundle_store
from trailrank.backend.terminal import ProgressCallback
from trailrank.backend.training.config import TrainingConfig
from trailrank.backend.training.dataset import build_dataset
from trailrank.backend.training.first_stage import train_first_stage
from trailrank.backend.training.run import TrainingRun
from trailrank.backend.training.run_directory import FirstStageResult
from trailrank.backend.training.second_stage import fit_fusion, train_rerankers
from trailrank.core.settings import Settings
from trailrank.models.bundle import Bundle, Manifest
from trailrank.models.features.names import FEATURE_NAMES
from trailrank.models.sgr.config import TrainingState

# The part of the budget that is reserved for publishing and exiting. A longer run has more memory to release.
EXIT_SECONDS = 7
EXIT_BUDGET_FRACTION = 0.005

log = logging.getLogger(__name__)


def train_bundle(
    settings: Settings, config: TrainingConfig, start_time: float, report_progress: ProgressCallback
) -> Bundle | None:
    """Train and publish a bundle, or resume an interrupted run with the same `config`.

    The budget counts from `start_time`, a value of `time.monotonic()`. Under `accelerate launch`, every process trains
    the distributed models, and the main process does all the rest; the others return `None`.
    """
    check_stores_exist(settings)
    run = TrainingRun.from_config(settings, config, report_progress)
    deadline = start_time + (1 - EXIT_BUDGET_FRACTION) * config.budget_seconds - EXIT_SECONDS
    with run.directory.lock() if run.group.is_main_process else nullcontext():
        if run.group.is_main_process:
            deadline += _complete_first_stage(run)
            _warn_if_over_budget(config, deadline)
        run.group.barrier()
        first_stage = run.directory.load_first_stage()
        training_state = train_rerankers(run, first_stage, deadline)
        if not run.group.is_main_process:
            return None
        manifest = fit_fusion(run, first_stage, _build_manifest(run, first_stage, training_state), deadline)
        return open_bundle_store(settings).publish(run.directory.staging_directory, manifest, config.bundle_name)


def _complete_first_stage(run: TrainingRun) -> float:
    """Save the first stage's result in the run's directory, and return the seconds that the budget does not count."""
    if run.directory.can_resume():
        log.info("Resuming the interrupted run, on the searches that it began with.")
        return 0
    run.directory.reset()
    dataset = build_dataset(run)
    run.directory.save_first_stage(train_first_stage(run, dataset))
    return dataset.summary.setup_seconds


def _warn_if_over_budget(config: TrainingConfig, deadline: float) -> None:
    if time.monotonic() > deadline:
        log.warning(
            "The first stage used up the budget of %.0f s, which leaves no time for the rerankers;"
            " raise --budget or lower --searches.",
            config.budget_seconds,
        )


def _build_manifest(run: TrainingRun, first_stage: FirstStageResult, training_state: TrainingState | None) -> Manifest:
    """Return the manifest without its cascades."""
    dataset = first_stage.dataset
    manifest = Manifest(
        models=[*first_stage.model_names, *(spec.name for spec in run.config.select_trained_specs("second"))],
        llm=run.model_settings.llm,
        encoder=run.model_settings.encoder,
        cross_encoder=run.model_settings.cross_encoder,
        common_words=dataset.common_words,
        feature_names=FEATURE_NAMES,
        feature_importance=first_stage.feature_importance,
        cascades={},
        searches=dataset.training_count if first_stage.model_names else 0,
        sgr_config=run.config.sgr_config,
        training_state=training_state,
        origin=dataset.snapshot_time_ms,
        trained_until=dataset.trained_until_ms,
        seen_until=dataset.seen_until_ms,
    )
    if run.base_bundle is not None:
        base_manifest = run.base_bundle.manifest
        manifest.continued_from = run.base_bundle.version
        manifest.origin = base_manifest.origin
        manifest.trained_until = max(manifest.trained_until, base_manifest.trained_until)
        manifest.seen_until = max(manifest.seen_until, base_manifest.seen_until)
    return manifest
