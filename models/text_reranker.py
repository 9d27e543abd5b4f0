"""The `text` reranker: a pretrained cross-encoder that needs no training on the site's log."""

import math
from collections.abc import Sequence

import numpy as np

from trailrank.core.context import Context
from trailrank.core.text import split_words
from trailrank.models.device import resolve_device
from trailrank.models.encoders.cross_encoder import CrossEncoder
from trailrank.models.fusion.prior import Scores
from trailrank.models.lifecycle import ModelSource
from trailrank.models.protocol import ScoringRequest

MAX_TOKENS = 128
MAX_EARLIER_QUERIES = 3
MIN_SHARED_WORD_LENGTH = 3
"""Shorter ASCII words are mostly function words, which do not show that two queries have the same topic."""


class TextReranker:
    def __init__(self, cross_encoder: CrossEncoder) -> None:
        self._cross_encoder = cross_encoder

    def score(self, requests: Sequence[ScoringRequest], deadline: float = math.inf) -> Scores:
        pairs: list[tuple[str, str]] = []
        for context, candidates in requests:
            query_text = build_query_text(context)
            pairs += [(query_text, candidate.document.text) for candidate in candidates]
        return np.array(self._cross_encoder.score_pairs(pairs, deadline))


def load_scorer(source: ModelSource) -> TextReranker:
    device, dtype = resolve_device(source.settings)
    cross_encoder = CrossEncoder(source.settings.cross_encoder, device, dtype, MAX_TOKENS)
    cross_encoder.fuse()
    return TextReranker(cross_encoder)


def build_query_text(context: Context) -> str:
    """Return the query, preceded by the session's latest queries that share a word with it.

    A pretrained model treats its whole input as one query, so a query on another topic would mislead it.
    """
    topic_words = {
        word for word in split_words(context.query) if len(word) >= MIN_SHARED_WORD_LENGTH or not word.isascii()
    }
    latest_first = dict.fromkeys(turn.query for turn in reversed(context.turns))
    related_queries = [
        query for query in latest_first if query != context.query and topic_words.intersection(split_words(query))
    ]
    return " ".join([*reversed(related_queries[:MAX_EARLIER_QUERIES]), context.query])
