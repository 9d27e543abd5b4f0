"""Trains the first-stage models, fits their fusion weights, and ranks the examples that the rerankers will refine."""

from collections.abc import Sequence
from itertools import batched

import numpy as np

from trailrank.backend.training.dataset import Dataset, Examples
from trailrank.backend.training.reranker_examples import RankedExample, TopKList, build_top_k_lists
from trailrank.backend.training.run import TrainingRun
from trailrank.backend.training.run_directory import FirstStageResult, write_records
from trailrank.models.device import resolve_rerank_depth
from trailrank.models.fusion.cascade import PRIOR, combine_scores
from trailrank.models.fusion.fitting import ScoredList
from trailrank.models.fusion.prior import Scores
from trailrank.models.fusion.stages import fit_first_stage
from trailrank.models.inputs import LabeledInput, ModelInput
from trailrank.models.lambdamart import train_lambdamart
from trailrank.models.lifecycle import FirstStageJob, ModelSource, ResidualExample
from trailrank.models.protocol import Scorer

SCORING_BATCH_SIZE = 128
RESIDUAL_DEPTH = 8
"""The number of top candidates that a residual reranker learns to reorder."""


def train_first_stage(run: TrainingRun, dataset: Dataset) -> FirstStageResult:
    """Write the models' weights, the residual examples and the validation top-k lists to `run.directory`."""
    examples = dataset.examples
    validation_scores, feature_importance = _train_models(run, dataset)
    model_names = list(validation_scores)
    validation_scores[PRIOR] = examples.validation_prior_scores

    residual_examples = []
    if run.config.needs_residual_examples:
        residual_examples = _build_residual_examples(examples, run.config.sgr_config.seed)
    write_records(run.directory.residual_examples_file, ResidualExample, residual_examples)

    run.report_progress("Fitting the first stage", None)
    scored_lists = [
        ScoredList.from_example(example, {name: scores[index] for name, scores in validation_scores.items()})
        for index, example in enumerate(examples.validation_examples)
    ]
    weights_by_ranker, selection_results = fit_first_stage(scored_lists, model_names)

    ranked_examples = []
    for example, scored in zip(examples.validation_examples, scored_lists, strict=True):
        fused_scores = combine_scores(weights_by_ranker["auto"], scored.scores, scored.cold_start_factor)
        ranked_examples.append(RankedExample(example, fused_scores, scored.scores))
    top_k_lists = build_top_k_lists(ranked_examples, resolve_rerank_depth(run.model_settings))
    write_records(run.directory.top_k_lists_file, TopKList, top_k_lists)
    return FirstStageResult(
        dataset=dataset.summary,
        model_names=model_names,
        weights_by_ranker=weights_by_ranker,
        selection_results=selection_results,
        feature_importance=feature_importance,
    )


def _train_models(run: TrainingRun, dataset: Dataset) -> tuple[dict[str, list[Scores]], dict[str, float]]:
    """Return each trained model's scores for every validation search, and the importance of the features."""
    validation_scores: dict[str, list[Scores]] = {}
    feature_importance: dict[str, float] = {}
    for spec in run.config.select_trained_specs("first"):
        assert dataset.embeddings is not None
        run.report_progress(f"Training {spec.name}", None)
        job = FirstStageJob(
            name=spec.name,
            settings=run.model_settings,
            output_path=run.get_output_path(spec),
            seed=run.config.sgr_config.seed,
            embeddings=dataset.embeddings,
            training=dataset.examples.training_inputs,
            validation=dataset.examples.validation_inputs,
        )
        result = spec.train(job)
        if result.is_trained:
            # Fusion is fitted on the scores of the saved weights, loaded as a server loads them.
            scorer = spec.load(ModelSource(spec.name, job.settings, job.output_path, job.embeddings))
            validation_scores[spec.name] = _score_inputs(scorer, job.validation)
            feature_importance.update(result.feature_importance)
    return validation_scores, feature_importance


def _build_residual_examples(examples: Examples, seed: int) -> list[ResidualExample]:
    """Rank the later half of the training searches with a LambdaMART model trained on the earlier half.

    The bundle's own LambdaMART model makes too few errors on its training searches for a reranker to learn from.
    """
    middle = len(examples.training_inputs) - len(examples.later_training_examples)
    ranker = train_lambdamart(examples.training_inputs[: max(middle, 1)], examples.validation_inputs, seed)
    later_scores = _score_inputs(ranker, examples.training_inputs[middle:])
    ranked_examples = [
        RankedExample(example, scores, {"base": scores})
        for example, scores in zip(examples.later_training_examples, later_scores, strict=True)
    ]
    top_k_lists = build_top_k_lists(ranked_examples, RESIDUAL_DEPTH)
    return [ResidualExample(top_k_list.example, top_k_list.model_scores["base"]) for top_k_list in top_k_lists]


def _score_inputs(scorer: Scorer[ModelInput], labeled_inputs: Sequence[LabeledInput]) -> list[Scores]:
    """Return one array of scores for each input."""
    scores: list[Scores] = []
    for batch in batched((labeled.model_input for labeled in labeled_inputs), SCORING_BATCH_SIZE):
        split_indices = np.cumsum([len(model_input.candidates) for model_input in batch])[:-1]
        scores += np.split(scorer.score(batch), split_indices)
    return scores
