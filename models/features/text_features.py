"""Features from the match between the query's text and each candidate's."""

import math

import numpy as np

from trailrank.models.features.candidate_list import CandidateList, FeatureColumns
from trailrank.models.features.string_similarity import MAX_COMPARED_CHARACTERS, StringSimilarity, match_substrings

COMMON_WORD_CLICKS = 2000
"""The click count around which a query word's IDF flattens toward zero."""


def compute_text_features(candidates: CandidateList, similarity: StringSimilarity) -> FeatureColumns:
    documents = [candidate.document for candidate in candidates.candidates]
    titles = [(document.title or document.body)[:MAX_COMPARED_CHARACTERS] for document in documents]
    bm25 = np.array([candidate.bm25 for candidate in candidates.candidates])
    return {
        **similarity.compute_features(candidates.context.query, titles),
        "bm25": np.log1p(bm25),
        "relative_bm25": bm25 / (bm25.max() or 1),
        "cosine": candidates.document_embeddings @ candidates.query_embedding,
        **_compute_word_features(candidates, [similarity.normalize(title).all_letters for title in titles]),
    }


def _compute_word_features(candidates: CandidateList, title_letters: list[str]) -> FeatureColumns:
    """Measure which query words a candidate matches, in its title or in the queries that it was clicked for.

    A word's weight is an IDF computed from its clicks. The matrices have the shape [candidates, words].
    """
    word_clicks = candidates.context.word_clicks
    words = list(word_clicks)
    idf = np.array([math.log(1 + COMMON_WORD_CLICKS / (1 + sum(clicks.values()))) for clicks in word_clicks.values()])

    # One or two ASCII letters occur inside too many unrelated words.
    is_distinctive = np.array([len(word) > 2 or not word.isascii() or word.isdigit() for word in words], dtype=bool)
    in_title = match_substrings(title_letters, words) & is_distinctive

    click_columns = [candidates.build_column(clicks) for clicks in word_clicks.values()]
    clicks = np.array(click_columns).reshape(len(words), len(candidates)).T
    top_query_texts = [f" {' '.join(candidate.click_stats.top_queries)} " for candidate in candidates.candidates]
    in_queries = match_substrings(top_query_texts, [f" {word} " for word in words]) | (clicks > 0)

    click_counts = np.array([candidate.click_stats.click_count for candidate in candidates.candidates])
    columns: FeatureColumns = {
        "max_word_click_fraction": (clicks / (click_counts[:, None] + 2) * idf).max(axis=1, initial=0)
    }
    matches_by_field = {"title": in_title, "queries": in_queries, "title_or_queries": in_title | in_queries}
    for field, matches in matches_by_field.items():
        columns[f"{field}_idf_coverage"] = matches @ idf / (idf.sum() + 1e-6)
        columns[f"{field}_max_matched_idf"] = (matches * idf).max(axis=1, initial=0)
        columns[f"{field}_max_missing_idf"] = (~matches * idf).max(axis=1, initial=0)
    return columns
