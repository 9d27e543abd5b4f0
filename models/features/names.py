"""The names of the feature columns, in the order that trained models depend on.

A bundle stores these names, and is refused at load if they differ. Counts and durations are on a log scale.
"""

_CLICK_SOURCES = ("query", "user_query", "user", "similar_query", "similar_user_query", "word")
_WORD_FIELDS = ("title", "queries", "title_or_queries")
_QUERY_CLICK_SOURCES = ("top_queries", "similar_queries", "similar_user_queries", "history")

BASE_FEATURE_NAMES = (
    # click_features.py
    "popularity",
    *(f"{source}_{kind}" for source in _CLICK_SOURCES for kind in ("clicks", "click_fraction", "total_clicks")),
    "query_click_entropy",
    "document_clicks_from_query",
    "document_clicks_from_top_queries",
    "co_click_score",
    "recent_clicks",
    "time_since_last_click",
    "click_rate",
    # user_features.py
    "time_since_user_issued_query",
    "clicked_in_last_repeat",
    "clicks_per_repeat",
    "repeat_click_diversity",
    # string_similarity.py
    "query_word_count",
    "query_length",
    "query_common_word_length",
    "title_word_count",
    "title_length",
    "title_common_word_length",
    "trigram_jaccard",
    "query_trigram_coverage",
    "title_trigram_coverage",
    "string_similarity",
    "full_string_similarity",
    "title_subsequence_coverage",
    "common_prefix_length",
    "common_suffix_length",
    "initials_prefix_length",
    "query_word_coverage",
    "title_word_coverage",
    "first_word_match",
    "longest_title_word_in_query",
    # text_features.py
    "bm25",
    "relative_bm25",
    "cosine",
    "max_word_click_fraction",
    *(f"{field}_{kind}" for field in _WORD_FIELDS for kind in ("idf_coverage", "max_matched_idf", "max_missing_idf")),
    # past_query_features.py
    *(
        f"{source}_{kind}"
        for source in _QUERY_CLICK_SOURCES
        for kind in ("max_cosine", "max_string_similarity", "count", "score", "score_fraction")
    ),
    "query_centroid_cosine",
    "query_title_centroid_cosine",
    "query_centroid_session_cosine",
    "query_centroid_coherence",
    # user_features.py
    "session_length",
    "query_repeats_in_session",
    "session_clicks",
    "session_query_clicks",
    "previous_query_cosine",
    "document_previous_query_cosine",
    "last_click_cosine",
    "max_user_click_cosine",
    "time_since_user_clicked_document",
    "time_since_user_clicked",
    "user_click_diversity",
)

GAP_FEATURE_NAMES = (
    "click_rate",
    "trigram_jaccard",
    "string_similarity",
    "full_string_similarity",
    "query_word_coverage",
    "cosine",
    *(f"{field}_idf_coverage" for field in _WORD_FIELDS),
    *(f"{source}_{kind}" for source in _QUERY_CLICK_SOURCES for kind in ("max_cosine", "max_string_similarity")),
    "query_centroid_cosine",
    "query_title_centroid_cosine",
    "last_click_cosine",
)
"""The base features that get a second column: the difference from the highest value among the candidates."""

FEATURE_NAMES = (*BASE_FEATURE_NAMES, *(f"{name}_gap" for name in GAP_FEATURE_NAMES))
