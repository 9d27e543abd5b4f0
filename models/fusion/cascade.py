"""A cascade is a weighted sum of model scores: the first stage's for all candidates, the second's for the top k."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import BaseModel, Field

from trailrank.core.context import Candidate, Context
from trailrank.core.serialization import USE_ALIASES
from trailrank.models.fusion.prior import Scores, compute_prior_scores
from trailrank.models.specs import TEXT_RERANKER

PRIOR = "prior"
MIN_RELATIVE_WEIGHT = 0.02
"""A model is not run for a query where its weight is below this fraction of the main model's."""

ScoresByModel = Mapping[str, Scores]
ScoreFunction = Callable[[Sequence[str], Sequence[Candidate]], ScoresByModel]
"""Takes model names and candidates. Returns those models' scores, or an empty mapping if they failed."""


class Weight(NamedTuple):
    """A model's fusion weight for a query with many clicks (warm), and for a query with none (cold)."""

    warm_weight: float = 1.0
    cold_weight: float = 1.0

    def interpolate(self, cold_start_factor: float) -> float:
        return self.warm_weight + cold_start_factor * (self.cold_weight - self.warm_weight)


Weights = dict[str, Weight]


class Cascade(BaseModel):
    model_config = USE_ALIASES

    first_stage: Annotated[Weights, Field(alias="first")]
    second_stage: Annotated[Weights, Field(alias="top")] = {}


class SelectionResult(BaseModel):
    """A model's leave-one-out gain in log-likelihood on validation searches, and whether `auto` uses the model."""

    model_config = USE_ALIASES

    is_selected: Annotated[bool, Field(alias="kept")]
    gain: float | None = None
    """`None` if there were too few searches to measure it."""
    standard_error: Annotated[float, Field(alias="error")] = 0.0
    search_count: Annotated[int, Field(alias="searches")]

    def __str__(self) -> str:
        gain = "not measured" if self.gain is None else f"{self.gain:+.4f} ±{self.standard_error:.4f}"
        outcome = "selected for auto" if self.is_selected else "not selected"
        return f"{gain}, on {self.search_count} searches: {outcome}"


class Ranking(NamedTuple):
    """Each array has one entry per candidate, in the order that the candidates were given."""

    scores: Scores
    first_stage_scores: Scores
    contributions: dict[str, Scores]
    """The weighted scores of each model, which add up to `scores`."""


def _get_bm25_scores(context: Context, candidates: Sequence[Candidate]) -> Scores:
    return np.array([candidate.bm25 for candidate in candidates])


BUILT_IN_SCORERS = {PRIOR: compute_prior_scores, "bm25": _get_bm25_scores}
"""The scores that a cascade can use without a model."""

PRIOR_WEIGHTS = {PRIOR: Weight()}
UNTRAINED_CASCADES = {
    "bm25": Cascade(first_stage={"bm25": Weight()}),
    "fast": Cascade(first_stage=PRIOR_WEIGHTS),
    "auto": Cascade(first_stage=PRIOR_WEIGHTS, second_stage={TEXT_RERANKER: Weight(warm_weight=0)}),
}


def rank_candidates(
    cascade: Cascade, context: Context, candidates: Sequence[Candidate], rerank_depth: int, score: ScoreFunction
) -> Ranking:
    """Run both stages of `cascade`.

    If a first-stage model fails, the prior replaces the whole first stage. A reranker that fails is skipped.
    """
    if not candidates:
        return Ranking(np.zeros(0), np.zeros(0), {})
    cold_start_factor = compute_cold_start_factor(context)
    contributions = _run_first_stage(cascade.first_stage, cold_start_factor, context, candidates, score)
    first_stage_scores = np.sum(list(contributions.values()), axis=0)

    top_indices = argsort_descending(first_stage_scores)[:rerank_depth]
    top_candidates = [candidates[index] for index in top_indices]
    for model_name, weight in cascade.second_stage.items():
        query_weight = weight.interpolate(cold_start_factor)
        if query_weight < MIN_RELATIVE_WEIGHT:
            continue
        scores = score([model_name], top_candidates).get(model_name)
        if scores is not None:
            # No contribution is negative, so the reranked candidates stay above the others.
            contributions[model_name] = np.zeros(len(candidates))
            contributions[model_name][top_indices] = query_weight * (scores - scores.min())
    return Ranking(np.sum(list(contributions.values()), axis=0), first_stage_scores, contributions)


def _run_first_stage(
    weights: Weights,
    cold_start_factor: float,
    context: Context,
    candidates: Sequence[Candidate],
    score: ScoreFunction,
) -> dict[str, Scores]:
    """Return each model's weighted scores."""
    query_weights = {name: weight.interpolate(cold_start_factor) for name, weight in weights.items()}
    min_weight = MIN_RELATIVE_WEIGHT * max(query_weights.values())
    names = [name for name, weight in query_weights.items() if weight >= min_weight]

    scores = {name: BUILT_IN_SCORERS[name](context, candidates) for name in names if name in BUILT_IN_SCORERS}
    model_names = [name for name in names if name not in BUILT_IN_SCORERS]
    if model_names:
        scores.update(score(model_names, candidates))
    if len(scores) < len(names):
        return {PRIOR: compute_prior_scores(context, candidates)}
    return {name: query_weights[name] * scores[name] for name in names}


def combine_scores(weights: Weights, scores: ScoresByModel, cold_start_factor: float) -> Scores:
    return np.sum([weight.interpolate(cold_start_factor) * scores[name] for name, weight in weights.items()], axis=0)


def compute_cold_start_factor(context: Context) -> float:
    """Return 1 for a query with no clicks, falling toward 0 as the query's clicks grow."""
    return 1 / (1 + sum(context.query_clicks.values()))


def argsort_descending(scores: Scores) -> list[int]:
    """Return the indices of `scores` from the highest score down. Ties keep their order."""
    return np.argsort(-scores, kind="stable").tolist()
