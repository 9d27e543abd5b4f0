"""Trains the rerankers within the time budget, and fits the second stage's fusion weights."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from trailrank.backend.training.config import TimeBudget
from trailrank.backend.training.reranker_examples import TopKList, build_reranker_datasets
from trailrank.backend.training.run import TrainingRun
from trailrank.backend.training.run_directory import FirstStageResult, open_records
from trailrank.core.atomic_files import write_atomically
from trailrank.core.context import Example
from trailrank.models.bundle import Bundle, Manifest
from trailrank.models.fusion.fitting import ScoredList
from trailrank.models.fusion.stages import fit_cascades, list_fused_models
from trailrank.models.lifecycle import RerankerJob, ResidualExample
from trailrank.models.loaded_bundle import LoadedBundle
from trailrank.models.sgr.config import TrainingState

FUSION_BUDGET_SHARE = 2.5
"""The time that is reserved for `fit_fusion`, on the scale of `ModelSpec.budget_share`."""
MIN_SCORED_LISTS = 10


def train_rerankers(run: TrainingRun, first_stage: FirstStageResult, deadline: float) -> TrainingState | None:
    """Write each reranker's weights to the staging directory, and return the LLM's training state.

    Every process of the group must call this. `deadline` is a value of `time.monotonic()`.
    """
    # Distributed models come last, so that the other processes can exit as soon as those are trained.
    specs = sorted(run.config.select_trained_specs("second"), key=lambda spec: spec.is_distributed)
    budget = TimeBudget(deadline, {"fusion": FUSION_BUDGET_SHARE} | {spec.name: spec.budget_share for spec in specs})
    with open_records(run.directory.residual_examples_file, ResidualExample) as records:
        residual_examples = list(records) if run.group.is_main_process else []

    base = run.base_bundle
    training_state = None
    with open_records(run.directory.examples_file, Example) as examples:
        datasets = build_reranker_datasets(
            examples,
            first_stage.dataset.example_metadata,
            first_stage.dataset.training_count,
            trained_until_ms=base.manifest.trained_until if base else 0,
        )
        for spec in specs:
            job = RerankerJob(
                settings=run.model_settings,
                output_path=run.get_output_path(spec),
                seed=run.config.sgr_config.seed,
                timeout_seconds=budget.allocate_seconds(spec.name),
                datasets=datasets,
                residual_examples=residual_examples,
                sgr_config=run.config.sgr_config,
                initial_weights_path=base.find_weights_path(spec) if base else None,
                checkpoint_path=run.directory.checkpoint_file,
                report_progress=run.report_progress,
            )
            if spec.is_distributed:
                training_state = spec.train(job).training_state
            elif run.group.is_main_process and not job.output_path.exists():
                # The file appears only when it is complete, so a resumed run skips this model.
                with write_atomically(job.output_path) as temp_path:
                    spec.train(replace(job, output_path=temp_path))
    return training_state


def fit_fusion(run: TrainingRun, first_stage: FirstStageResult, manifest: Manifest, deadline: float) -> Manifest:
    """Return `manifest` with its cascades and selection results, fitted on as many lists as `deadline` allows."""
    run.report_progress("Fitting the second stage", None)
    bundle = LoadedBundle(run.model_settings, Bundle(run.directory.staging_directory, manifest), None)
    reranker_names = list_fused_models(manifest.models, "second")
    with open_records(run.directory.top_k_lists_file, TopKList) as top_k_lists:
        scored_lists = _score_with_rerankers(bundle, reranker_names, top_k_lists, deadline)
    cascades, reranker_results = fit_cascades(scored_lists, first_stage.weights_by_ranker, manifest.models)
    selection_results = first_stage.selection_results | reranker_results
    return manifest.model_copy(update={"cascades": cascades, "selection_results": selection_results})


def _score_with_rerankers(
    bundle: LoadedBundle, reranker_names: Sequence[str], top_k_lists: Iterable[TopKList], deadline: float
) -> list[ScoredList]:
    """Stop at `deadline`, but not before `MIN_SCORED_LISTS` lists are scored."""
    scored_lists = []
    for example, first_stage_scores in top_k_lists:
        if len(scored_lists) >= MIN_SCORED_LISTS and time.monotonic() > deadline:
            break
        scores = {name: np.array(model_scores) for name, model_scores in first_stage_scores.items()}
        scores.update(bundle.score(reranker_names, example.context, example.candidates))
        scored_lists.append(ScoredList.from_example(example, scores))
    return scored_lists
