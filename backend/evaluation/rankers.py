"""The evaluated rankers, each as a function from a replayed search to its document ids in rank order."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import torch
from numpy.typing import ArrayLike

from trailrank.backend.evaluation.config import EvaluationProtocol, is_trained_ranker
from trailrank.core.context import Candidate, Context, Example
from trailrank.core.settings import ModelSettings
from trailrank.models.bundle import Bundle
from trailrank.models.device import resolve_device, resolve_rerank_depth
from trailrank.models.embeddings.cache import EmbeddingCache
from trailrank.models.encoders.cross_encoder import CrossEncoder
from trailrank.models.fusion.cascade import ScoresByModel, argsort_descending, rank_candidates
from trailrank.models.loaded_bundle import LoadedBundle
from trailrank.models.specs import group_model_names

CROSS_ENCODER_MAX_TOKENS = 256

RankFunction = Callable[[Example], list[str]]


def load_ranker_groups(
    settings: ModelSettings,
    ranker_names: Sequence[str],
    bundles: Sequence[Bundle],
    embeddings: EmbeddingCache | None,
    protocol: EvaluationProtocol,
) -> Iterator[dict[str, RankFunction]]:
    """Yield the rank functions by run name, in groups that share models.

    A group's models are not loaded before the group is requested. Run all of a group's functions on one example before
    the next example, so that they reuse each other's scores.
    """
    # The click baselines reorder the results that the deployment would otherwise show.
    base_ranker = rank_as_logged if protocol == "rerank" else rank_by_bm25
    model_free_rankers = {
        "logged": rank_as_logged,
        "bm25": rank_by_bm25,
        "clicks": partial(rank_by_clicks, base_ranker),
        "p-click": partial(rank_by_personal_clicks, base_ranker),
    }
    yield {name: ranker for name, ranker in model_free_rankers.items() if name in ranker_names}

    if "cross-encoder" in ranker_names:
        yield {"cross-encoder": _load_cross_encoder_ranker(settings)}

    for bundle in bundles:
        bundle_ranker = _BundleRanker(LoadedBundle(settings, bundle, embeddings), resolve_rerank_depth(settings))
        yield {
            _format_run_name(name, bundle, len(bundles)): partial(bundle_ranker.rank_example, name)
            for name in ranker_names
            if is_trained_ranker(name)
        }


def list_run_names(ranker_names: Sequence[str], bundles: Sequence[Bundle]) -> list[str]:
    """Return the name of each run, in the order of `ranker_names`. A trained ranker has one run for each bundle."""
    run_names: list[str] = []
    for name in ranker_names:
        if bundles and is_trained_ranker(name):
            run_names.extend(_format_run_name(name, bundle, len(bundles)) for bundle in bundles)
        else:
            run_names.append(name)
    return run_names


def rank_by_scores(example: Example, scores: ArrayLike) -> list[str]:
    """Return the ids of `example.candidates` in descending order of `scores`. Ties keep the candidates' order."""
    return [example.candidates[index].document.id for index in argsort_descending(np.asarray(scores))]


def rank_as_logged(example: Example) -> list[str]:
    return list(example.shown)


def rank_by_bm25(example: Example) -> list[str]:
    return rank_by_scores(example, [candidate.bm25 for candidate in example.candidates])


def rank_by_clicks(base_ranker: RankFunction, example: Example) -> list[str]:
    """Rank by all users' earlier clicks for the query, with ties in the order of `base_ranker`."""
    click_counts = example.context.query_clicks
    return sorted(base_ranker(example), key=lambda doc_id: -click_counts.get(doc_id, 0))


def rank_by_personal_clicks(base_ranker: RankFunction, example: Example) -> list[str]:
    """Rank by this user's earlier clicks for the query, with ties in the order of `rank_by_clicks`.

    This is the P-Click baseline of Dou, Song and Wen (WWW 2007).
    """
    click_counts = example.context.user_query_clicks
    return sorted(rank_by_clicks(base_ranker, example), key=lambda doc_id: -click_counts.get(doc_id, 0))


def _format_run_name(ranker_name: str, bundle: Bundle, bundle_count: int) -> str:
    return f"{ranker_name}:{bundle.version}" if bundle_count > 1 else ranker_name


def _load_cross_encoder_ranker(settings: ModelSettings) -> RankFunction:
    """Return a ranker that scores every candidate with the pretrained cross-encoder, in full precision."""
    device, _ = resolve_device(settings)
    cross_encoder = CrossEncoder(settings.cross_encoder, device, torch.float32, CROSS_ENCODER_MAX_TOKENS)

    def rank_by_cross_encoder(example: Example) -> list[str]:
        texts = [candidate.document.text for candidate in example.candidates]
        return rank_by_scores(example, cross_encoder.score(example.context.query, texts))

    return rank_by_cross_encoder


class _BundleRanker:
    """Runs a bundle's cascades. It caches the current example's scores, so no model scores a candidate twice."""

    def __init__(self, loaded_bundle: LoadedBundle, rerank_depth: int) -> None:
        self._loaded_bundle = loaded_bundle
        self._rerank_depth = rerank_depth
        self._current_example: Example | None = None
        self._score_cache: dict[tuple[str, str], float] = {}
        """The scores for `_current_example`, by model name and document id."""

    def rank_example(self, ranker_name: str, example: Example) -> list[str]:
        if example is not self._current_example:
            self._current_example = example
            self._score_cache = {}
        cascade = self._loaded_bundle.cascades[ranker_name]
        score_function = partial(self._score_candidates, example.context)
        ranking = rank_candidates(cascade, example.context, example.candidates, self._rerank_depth, score_function)
        return rank_by_scores(example, ranking.scores)

    def _score_candidates(
        self, context: Context, model_names: Sequence[str], candidates: Sequence[Candidate]
    ) -> ScoresByModel:
        for model_group in group_model_names(model_names):
            self._cache_missing_scores(context, model_group, candidates)
        doc_ids = [candidate.document.id for candidate in candidates]
        return {name: np.array([self._score_cache[name, doc_id] for doc_id in doc_ids]) for name in model_names}

    def _cache_missing_scores(
        self, context: Context, model_names: Sequence[str], candidates: Sequence[Candidate]
    ) -> None:
        unscored_candidates = [
            candidate
            for candidate in candidates
            if any((name, candidate.document.id) not in self._score_cache for name in model_names)
        ]
        if not unscored_candidates:
            return
        for name, scores in self._loaded_bundle.score(model_names, context, unscored_candidates).items():
            for candidate, score in zip(unscored_candidates, scores, strict=True):
                self._score_cache[name, candidate.document.id] = score
