"""The examples that rerankers are trained and validated on, reduced to what a reranker reads."""

from collections.abc import Sequence
from dataclasses import replace
from random import Random
from typing import NamedTuple, overload

import numpy as np
from scipy.special import softmax

from trailrank.backend.replay.snapshot import RecordFile
from trailrank.core.context import Candidate, Context, DocumentClickStats, Example
from trailrank.models.fusion.cascade import ScoresByModel, argsort_descending
from trailrank.models.fusion.prior import Scores
from trailrank.models.labels import get_click_labels
from trailrank.models.lifecycle import RerankerDatasets

MAX_BODY_CHARACTERS = 600
MAX_SAMPLED_NEGATIVES = 12
MIN_CONTINUED_EXAMPLES = 1000


class ExampleMetadata(NamedTuple):
    time_ms: int
    session_id: str


class RankedExample(NamedTuple):
    example: Example
    scores: Scores
    """The scores that order the candidates."""
    model_scores: ScoresByModel


class TopKList(NamedTuple):
    """An example reduced to its top candidates, best first, with each first-stage model's scores for them."""

    example: Example
    model_scores: dict[str, list[float]]


def strip_context(example: Example) -> Example:
    """Drop the click statistics that only the first-stage models read, to save memory."""
    context = example.context
    candidates = [
        Candidate(candidate.document, click_stats=DocumentClickStats(top_queries=candidate.click_stats.top_queries))
        for candidate in example.candidates
    ]
    stripped_context = Context(
        context.query, context.session_id, context.turns, context.query_clicks, time=context.time
    )
    return replace(example, context=stripped_context, candidates=candidates)


def select_candidates(example: Example, indices: Sequence[int]) -> Example:
    """Return a stripped example with only the candidates at `indices`, their bodies truncated."""
    candidates = []
    for index in indices:
        candidate = example.candidates[index]
        document = replace(candidate.document, body=candidate.document.body[:MAX_BODY_CHARACTERS], fields={})
        candidates.append(candidate._replace(document=document))
    return strip_context(replace(example, candidates=candidates))


def sample_negatives(example: Example, rng: Random) -> Example:
    """Keep the clicked and the shown candidates, and a random sample of the others."""
    required_ids = example.clicked_ids.union(example.shown)
    required_indices = []
    optional_indices = []
    for index, candidate in enumerate(example.candidates):
        if candidate.document.id in required_ids:
            required_indices.append(index)
        else:
            optional_indices.append(index)
    sampled_indices = rng.sample(optional_indices, min(len(optional_indices), MAX_SAMPLED_NEGATIVES))
    return select_candidates(example, required_indices + sampled_indices)


def build_top_k_lists(ranked_examples: Sequence[RankedExample], depth: int) -> list[TopKList]:
    """Return the top `depth` candidates of each example that has both a clicked and an unclicked one among them.

    Rerankers may have time for only a prefix of the result, so the order is a random one that favors uncertain lists.
    """
    rng = Random(0)
    keyed_lists: list[tuple[float, TopKList]] = []
    for example, scores, model_scores in ranked_examples:
        top_indices = argsort_descending(scores)[:depth]
        is_clicked = get_click_labels(example)[top_indices]
        if is_clicked.any() and not is_clicked.all():
            # The Gini impurity of the click probabilities, kept above zero.
            uncertainty = 1.001 - float(np.sum(softmax(scores[top_indices]) ** 2))
            top_scores = {name: all_scores[top_indices].tolist() for name, all_scores in model_scores.items()}
            top_k_list = TopKList(select_candidates(example, top_indices), top_scores)
            keyed_lists.append((rng.expovariate(uncertainty**2), top_k_list))
    return [top_k_list for _, top_k_list in sorted(keyed_lists, key=lambda keyed: keyed[0])]


def build_reranker_datasets(
    examples: RecordFile[Example], metadata: Sequence[ExampleMetadata], training_count: int, trained_until_ms: int = 0
) -> RerankerDatasets:
    """Split `examples` into a training set, from the first `training_count`, and a validation set of the rest.

    The training set holds the examples after `trained_until_ms`, and at least the latest `MIN_CONTINUED_EXAMPLES`.
    """
    training_metadata = metadata[:training_count]
    new_count = sum(1 for entry in training_metadata if entry.time_ms > trained_until_ms)
    training_indices = range(training_count)[-max(new_count, MIN_CONTINUED_EXAMPLES) :]
    validation_indices = Random(0).sample(range(training_count, len(metadata)), len(metadata) - training_count)
    training_sessions = {entry.session_id for entry in training_metadata}
    unseen_indices = [index for index in validation_indices if metadata[index].session_id not in training_sessions]
    return RerankerDatasets(
        training=_ExampleSubset(examples, training_indices),
        validation=_ExampleSubset(examples, validation_indices),
        unseen_session_examples=_ExampleSubset(examples, unseen_indices),
    )


class _ExampleSubset(Sequence[Example]):
    """The examples at `indices` of a file, each read from disk when it is accessed."""

    def __init__(self, examples: RecordFile[Example], indices: Sequence[int]) -> None:
        self._examples = examples
        self._indices = indices

    def __len__(self) -> int:
        return len(self._indices)

    @overload
    def __getitem__(self, index: int) -> Example: ...
    @overload
    def __getitem__(self, index: slice) -> _ExampleSubset: ...
    def __getitem__(self, index: int | slice) -> Example | _ExampleSubset:
        if isinstance(index, slice):
            return _ExampleSubset(self._examples, self._indices[index])
        return self._examples[self._indices[index]]
