"""Fits a bundle's cascades: `fast`, `auto`, each ablation of `auto`, and each trained ranker on its own."""

from collections.abc import Collection, Sequence

from trailrank.models.fusion.cascade import (
    PRIOR,
    PRIOR_WEIGHTS,
    UNTRAINED_CASCADES,
    Cascade,
    SelectionResult,
    Weight,
    Weights,
)
from trailrank.models.fusion.fitting import MIN_SEARCH_COUNT, ScoredList, fit_weights, select_models
from trailrank.models.specs import MODEL_SPECS, Stage, list_ablations

MIN_BRANCH_WEIGHT = 0.1
"""In a ranker that consists of several models, each keeps at least this weight."""

_FIRST_STAGE_SUM = "first stage"


def list_fused_models(trained_names: Collection[str], stage: Stage) -> list[str]:
    """Return the models of `stage` that `auto` may use: those that are trained or pretrained, except baselines."""
    return [
        spec.name
        for spec in MODEL_SPECS.values()
        if spec.stage == stage and spec.role != "baseline" and (spec.name in trained_names or not spec.weights_file)
    ]


def fit_first_stage(
    lists: Sequence[ScoredList], trained_names: Collection[str]
) -> tuple[dict[str, Weights], dict[str, SelectionResult]]:
    """Return the first-stage weights of `auto` and of each ablation, and each model's selection result."""
    auto_weights, results = select_models(lists, [PRIOR, *list_fused_models(trained_names, "first")], PRIOR_WEIGHTS)
    weights_by_ranker = {"auto": auto_weights}
    for ablation, omitted_names in list_ablations().items():
        if omitted_names.isdisjoint(auto_weights):
            weights_by_ranker[ablation] = auto_weights
        else:
            names = [name for name in auto_weights if name not in omitted_names]
            weights_by_ranker[ablation] = fit_weights(lists, names)
    return weights_by_ranker, results


def fit_cascades(
    top_k_lists: Sequence[ScoredList], first_stage_weights: dict[str, Weights], trained_names: Collection[str]
) -> tuple[dict[str, Cascade], dict[str, SelectionResult]]:
    """Return every ranker's cascade, and each reranker's selection result.

    `top_k_lists` hold the first stage's best candidates, scored by the models of both stages. `first_stage_weights`
    comes from `fit_first_stage`.
    """
    auto_first_stage = first_stage_weights["auto"]
    default_weights = {_FIRST_STAGE_SUM: Weight()}
    if auto_first_stage == PRIOR_WEIGHTS:
        # A log that is too small to fit the first stage keeps the untrained second stage.
        default_weights |= UNTRAINED_CASCADES["auto"].second_stage
    auto_weights, results = select_models(
        _add_first_stage_sum(top_k_lists, auto_first_stage),
        [_FIRST_STAGE_SUM, *list_fused_models(trained_names, "second")],
        default_weights,
    )

    cascades = {"fast": Cascade(first_stage=auto_first_stage), "auto": _build_cascade(auto_first_stage, auto_weights)}
    for ablation, omitted_names in list_ablations().items():
        first_stage = first_stage_weights[ablation]
        weights = auto_weights
        differs_from_auto = first_stage != auto_first_stage or not omitted_names.isdisjoint(auto_weights)
        if differs_from_auto and len(top_k_lists) >= MIN_SEARCH_COUNT:
            names = [name for name in auto_weights if name not in omitted_names]
            weights = fit_weights(_add_first_stage_sum(top_k_lists, first_stage), names)
        cascades[ablation] = _build_cascade(first_stage, weights)
    return cascades | _fit_standalone_cascades(top_k_lists, trained_names), results


def _fit_standalone_cascades(top_k_lists: Sequence[ScoredList], trained_names: Collection[str]) -> dict[str, Cascade]:
    """Return a cascade for each trained ranker, in which its own models score every candidate."""
    model_names_by_ranker: dict[str, list[str]] = {}
    for spec in MODEL_SPECS.values():
        if spec.ranker and spec.name in trained_names:
            model_names_by_ranker.setdefault(spec.ranker, []).append(spec.name)

    cascades = {}
    for ranker, model_names in model_names_by_ranker.items():
        if len(model_names) > 1 and top_k_lists:
            weights = fit_weights(top_k_lists, model_names, MIN_BRANCH_WEIGHT)
        else:
            weights = dict.fromkeys(model_names, Weight())
        cascades[ranker] = Cascade(first_stage=weights)
    return cascades


def _add_first_stage_sum(lists: Sequence[ScoredList], first_stage: Weights) -> list[ScoredList]:
    return [scored.add_combined_scores(_FIRST_STAGE_SUM, first_stage) for scored in lists]


def _build_cascade(first_stage: Weights, fitted_weights: Weights) -> Cascade:
    """Divide the rerankers' `fitted_weights` by the first stage's, so that first-stage scores need no scaling."""
    scale = fitted_weights[_FIRST_STAGE_SUM]
    second_stage = {
        name: Weight(weight.warm_weight / scale.warm_weight, weight.cold_weight / scale.cold_weight)
        for name, weight in fitted_weights.items()
        if name != _FIRST_STAGE_SUM
    }
    return Cascade(first_stage=first_stage, second_stage=second_stage)
