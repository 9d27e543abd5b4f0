"""The untrained ranking function: a fixed formula over text match and click counts."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from trailrank.core.context import Candidate, Context, Counts
from trailrank.core.text import extract_trigrams

Scores = NDArray[np.float64]

# The log-odds that each feature adds to a document that nobody has clicked for the query.
BM25_WEIGHT = 3.0
TRIGRAM_OVERLAP_WEIGHT = 4.0
SIMILARITY_WEIGHT = 2.0
SESSION_CLICK_WEIGHT = 2.0
USER_CLICK_WEIGHT = 2.0

# The number of clicks that each estimate counts as when more specific clicks update it.
TEXT_PSEUDO_COUNT = 1.0
QUERY_PSEUDO_COUNT = 2.0

MAX_COMPARED_CHARACTERS = 200


def compute_prior_scores(context: Context, candidates: Sequence[Candidate]) -> Scores:
    """Return each candidate's log-probability of a click.

    An estimate from the text is updated with all users' clicks for the query, and then with this user's.
    """
    if not candidates:
        return np.zeros(0)
    odds = np.exp(_compute_log_odds(context, candidates))
    probabilities = odds / odds.sum()
    probabilities = _update_with_clicks(probabilities, TEXT_PSEUDO_COUNT, context.query_clicks, candidates)
    probabilities = _update_with_clicks(probabilities, QUERY_PSEUDO_COUNT, context.user_query_clicks, candidates)
    return np.log(probabilities)


def _compute_log_odds(context: Context, candidates: Sequence[Candidate]) -> list[float]:
    query_trigrams = set(extract_trigrams(context.query))
    session_doc_ids = set(context.session_clicks)
    max_bm25 = max(candidate.bm25 for candidate in candidates) or 1.0
    all_log_odds = []
    for candidate in candidates:
        document = candidate.document
        document_trigrams = set(extract_trigrams(document.text[:MAX_COMPARED_CHARACTERS]))
        shared_count = len(query_trigrams & document_trigrams)
        union_count = len(query_trigrams) + len(document_trigrams) - shared_count
        log_odds = (
            BM25_WEIGHT * candidate.bm25 / max_bm25
            + TRIGRAM_OVERLAP_WEIGHT * shared_count / max(union_count, 1)
            + SIMILARITY_WEIGHT * candidate.similarity
        )
        if document.id in session_doc_ids:
            log_odds += SESSION_CLICK_WEIGHT
        if document.id in context.user_clicks:
            log_odds += USER_CLICK_WEIGHT
        all_log_odds.append(log_odds)
    return all_log_odds


def _update_with_clicks(
    probabilities: Scores, pseudo_count: float, clicks: Counts, candidates: Sequence[Candidate]
) -> Scores:
    """Return the posterior mean under a Dirichlet prior with mean `probabilities` and strength `pseudo_count`."""
    counts = np.array([clicks.get(candidate.document.id, 0) for candidate in candidates])
    return (counts + pseudo_count * probabilities) / (counts.sum() + pseudo_count)
