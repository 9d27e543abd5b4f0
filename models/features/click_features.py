"""Features from click counts: by everyone and by this user, for this query, similar queries and its words."""

import math

import numpy as np
from numpy.typing import NDArray

from trailrank.core.context import MAX_CLICK_TIMES, Counts, propagate_similar_query_clicks, propagate_word_clicks
from trailrank.core.timestamps import DAY_MS
from trailrank.models.features.candidate_list import NEVER_MS, CandidateList, FeatureColumns, compute_log_seconds

# Added to a total before dividing by it, so that one click of one counts for less than ten of ten.
COUNT_SMOOTHING = 0.5
PROPAGATED_SMOOTHING = 0.05

CLICK_HALF_WEIGHT_AGE_MS = 3 * DAY_MS
"""The age at which a click counts half as much in `recent_clicks`."""


def compute_click_features(candidates: CandidateList) -> FeatureColumns:
    context = candidates.context
    click_stats = [candidate.click_stats for candidate in candidates.candidates]
    click_counts = np.array([stats.click_count for stats in click_stats])
    top_query_clicks = np.array([sum(stats.top_queries.values()) for stats in click_stats])
    query_clicks = candidates.build_column(context.query_clicks)
    query_total = sum(context.query_clicks.values())
    query_entropy = -sum(count / query_total * math.log(count / query_total) for count in context.query_clicks.values())

    similar_query_clicks = propagate_similar_query_clicks(context)
    similar_user_query_clicks = propagate_similar_query_clicks(context, current_user_only=True)
    similar_total = similar_query_clicks.total()
    similar_fractions = candidates.build_column(similar_query_clicks) / (similar_total + PROPAGATED_SMOOTHING)
    click_fractions = query_clicks / (query_total + COUNT_SMOOTHING) + similar_fractions
    return {
        "popularity": np.log1p(click_counts),
        **_summarize_clicks(candidates, "query", context.query_clicks, COUNT_SMOOTHING),
        **_summarize_clicks(candidates, "user_query", context.user_query_clicks, COUNT_SMOOTHING),
        **_summarize_clicks(candidates, "user", context.user_clicks, COUNT_SMOOTHING),
        **_summarize_clicks(candidates, "similar_query", similar_query_clicks, PROPAGATED_SMOOTHING),
        **_summarize_clicks(candidates, "similar_user_query", similar_user_query_clicks, PROPAGATED_SMOOTHING),
        **_summarize_clicks(candidates, "word", propagate_word_clicks(context), PROPAGATED_SMOOTHING),
        "query_click_entropy": query_entropy,
        "document_clicks_from_query": query_clicks / (click_counts + COUNT_SMOOTHING),
        "document_clicks_from_top_queries": top_query_clicks / (click_counts + COUNT_SMOOTHING),
        "co_click_score": _sum_over_co_clicks(candidates, click_fractions),
    }


def compute_recency_features(candidates: CandidateList) -> FeatureColumns:
    """Measure current demand. Counts alone would keep last year's best seller above this week's release."""
    search_time = candidates.context.time
    padding = [search_time - NEVER_MS] * MAX_CLICK_TIMES
    click_times = np.array(
        [[*candidate.click_stats.latest_click_times, *padding][:MAX_CLICK_TIMES] for candidate in candidates.candidates]
    )
    ages_ms = abs(search_time - click_times)
    return {
        "recent_clicks": np.log(0.01 + (1 / (1 + ages_ms / CLICK_HALF_WEIGHT_AGE_MS)).sum(axis=1)),
        "time_since_last_click": compute_log_seconds(ages_ms[:, 0]),
        "click_rate": -compute_log_seconds(ages_ms[:, -1]),
    }


def _summarize_clicks(candidates: CandidateList, source: str, counts: Counts, smoothing: float) -> FeatureColumns:
    column = candidates.build_column(counts)
    total = sum(counts.values())
    return {
        f"{source}_clicks": np.log1p(column / smoothing),
        f"{source}_click_fraction": column / (total + smoothing),
        f"{source}_total_clicks": np.log1p(total / smoothing),
    }


def _sum_over_co_clicks(candidates: CandidateList, values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return, for each candidate, the sum of `values` over the other candidates that were clicked together with it."""
    sums = np.zeros(len(candidates))
    for index, candidate in enumerate(candidates.candidates):
        for doc_id in candidate.click_stats.co_clicks:
            co_click_index = candidates.index_by_id.get(doc_id)
            if co_click_index is not None:
                sums[index] += values[co_click_index]
    return sums
