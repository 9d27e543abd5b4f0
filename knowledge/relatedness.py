"""Scores terms by how much more often they occur in a foreground set than a background set predicts.

The measure is from Grainger et al., "The Semantic Knowledge Graph" (DSAA 2016). The values equal those of Solr's
`relatedness()` function.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from trailrank.retrieval.protocol import TermCounter, TermCountRequest, TermCounts

FloatArray = NDArray[np.float64]

# Relatedness is the mean of five shifted softsign functions of the z-score, one to a row. A single softsign would
# saturate, and give nearly the same value for all large z-scores.
_SOFTSIGN_OFFSETS = np.array([[-80.0], [-30.0], [0.0], [30.0], [80.0]])
_SOFTSIGN_SCALES = np.array([[50.0], [30.0], [30.0], [30.0], [50.0]])
_SOFTSIGN_WEIGHT = 0.2
_FALLBACK_STANDARD_DEVIATION = 1e-10


class ScoredTerm(NamedTuple):
    """A term with its relatedness, and the number of documents that contain it in each set."""

    term: str
    relatedness: float
    domain_count: int
    foreground_count: int
    background_count: int


def compute_relatedness(
    foreground_counts: ArrayLike,
    foreground_size: int,
    background_counts: ArrayLike,
    background_size: int,
    min_popularity: float = 0,
) -> FloatArray:
    """Return each term's relatedness, from -1 to 1.

    A term whose popularity is below `min_popularity` in either set scores minus infinity.
    """
    observed_counts = np.asarray(foreground_counts, dtype=np.float64)
    if background_size == 0:
        return np.zeros_like(observed_counts)
    probabilities = np.asarray(background_counts, dtype=np.float64) / background_size
    expected_counts = foreground_size * probabilities
    standard_deviations = np.sqrt(expected_counts * (1 - probabilities))
    standard_deviations[standard_deviations == 0] = _FALLBACK_STANDARD_DEVIATION
    z_scores = (observed_counts - expected_counts) / standard_deviations

    shifted_z_scores = z_scores + _SOFTSIGN_OFFSETS
    softsigns = _SOFTSIGN_WEIGHT * shifted_z_scores / (_SOFTSIGN_SCALES + np.abs(shifted_z_scores))
    scores = _round_half_up(softsigns.sum(axis=0))
    if min_popularity > 0:
        popularities = np.minimum(observed_counts / background_size, probabilities)
        scores[popularities < min_popularity] = -np.inf
    return scores


def compute_popularity(counts: ArrayLike, background_size: int) -> FloatArray:
    """Return `counts` as fractions of `background_size`, or zeros if the background set is empty."""
    count_array = np.asarray(counts, dtype=np.float64)
    if background_size == 0:
        return np.zeros_like(count_array)
    return _round_half_up(count_array / background_size)


def select_top_terms(counts: TermCounts, limit: int | None, min_popularity: float = 0) -> list[ScoredTerm]:
    """Return the `limit` most related terms in descending order, or all of them if `limit` is `None`.

    Ties are broken by the foreground count, then by the background count, then alphabetically. A term that occurs in
    no document of the domain scores 0.
    """
    if not counts.terms:
        return []
    scores = compute_relatedness(
        counts.foreground_counts,
        counts.foreground_size,
        counts.background_counts,
        counts.background_size,
        min_popularity,
    )
    term_indices = range(len(counts.terms))
    if limit and limit < len(counts.terms):
        min_score = np.partition(scores, -limit)[-limit]
        term_indices = np.flatnonzero(scores >= min_score).tolist()
    scored_terms = [
        ScoredTerm(
            term=counts.terms[index],
            relatedness=float(scores[index]) if counts.domain_counts[index] else 0.0,
            domain_count=counts.domain_counts[index],
            foreground_count=counts.foreground_counts[index],
            background_count=counts.background_counts[index],
        )
        for index in term_indices
    ]
    return sorted(scored_terms, key=_get_sort_key)[:limit]


def find_overrepresented_terms(counter: TermCounter, requests: Sequence[TermCountRequest]) -> list[list[ScoredTerm]]:
    """Return the top terms with positive relatedness, in descending order, for each of `requests`."""
    results = []
    for request, counts in zip(requests, counter.count_terms(requests), strict=True):
        top_terms = select_top_terms(counts, request.limit)
        results.append([scored_term for scored_term in top_terms if scored_term.relatedness > 0])
    return results


def _get_sort_key(scored_term: ScoredTerm) -> tuple[float, int, int, str]:
    return -scored_term.relatedness, -scored_term.foreground_count, -scored_term.background_count, scored_term.term


def _round_half_up(values: FloatArray) -> FloatArray:
    """Round to five decimal places as Solr does. `np.round` would round halves to even."""
    return np.floor(values * 1e5 + 0.5) / 1e5
