"""The counts of a deployment's data, and the click-through rate of each variant of an experiment."""

import math

from trailrank.backend.search.event_writer import EventWriter
from trailrank.backend.services.inference_runtime import InferenceRuntime
from trailrank.backend.services.operations import remote_operation
from trailrank.backend.services.schemas import Stats, VariantStats
from trailrank.core.timestamps import format_timestamp
from trailrank.cypher.graph_store import GraphStore, VariantSums
from trailrank.cypher.retention import RetentionPolicy
from trailrank.retrieval.protocol import Index

Z_SCORE_95 = 1.959964
MIN_VARIANCE = 1e-15
"""A smaller variance is a rounding error."""
RATE_DECIMALS = 4


class StatsService:
    def __init__(self, graph: GraphStore, index: Index, event_writer: EventWriter, runtime: InferenceRuntime) -> None:
        self._graph = graph
        self._index = index
        self._event_writer = event_writer
        self._runtime = runtime

    @remote_operation
    def get_stats(self) -> Stats:
        self._event_writer.flush()
        graph_stats = self._graph.read_stats()
        latest_search_ms = graph_stats.pop("latest_search", None)
        last_erasure_ms = RetentionPolicy(self._graph.reader).metadata.last_erasure
        return Stats(
            documents=self._index.count_documents(),
            latest_search=format_timestamp(latest_search_ms) if latest_search_ms else None,
            last_erasure=format_timestamp(last_erasure_ms) if last_erasure_ms else None,
            model_version=self._runtime.get_model_version(),
            variants={name: compute_variant_stats(sums) for name, sums in self._graph.read_variant_sums().items()},
            **graph_stats,
        )


def compute_variant_stats(sums: VariantSums) -> VariantStats:
    """Return a variant's click-through rate with its 95% Wilson interval."""
    rate = sums.clicked_search_count / sums.search_count
    return VariantStats(
        visitors=sums.visitor_count,
        searches=sums.search_count,
        click_through=round(rate, RATE_DECIMALS),
        interval=_compute_wilson_interval(rate, _compute_effective_sample_size(rate, sums)),
    )


def _compute_effective_sample_size(rate: float, sums: VariantSums) -> float:
    """Return how many independent searches would give `rate` the variance that is observed between visitors."""
    squared_residuals = (
        sums.sum_of_squared_clicked
        - 2 * rate * sums.sum_of_searches_times_clicked
        + rate**2 * sums.sum_of_squared_searches
    )
    variance = squared_residuals / sums.search_count**2
    if sums.visitor_count <= 1 or variance <= MIN_VARIANCE:
        return sums.visitor_count
    unbiased_variance = variance * sums.visitor_count / (sums.visitor_count - 1)
    return min(sums.search_count, rate * (1 - rate) / unbiased_variance)


def _compute_wilson_interval(rate: float, sample_size: float) -> tuple[float, float]:
    correction = Z_SCORE_95**2 / sample_size
    center = rate + correction / 2
    half_width = math.sqrt(correction * rate * (1 - rate) + correction**2 / 4)
    lower = round((center - half_width) / (1 + correction), RATE_DECIMALS)
    upper = round((center + half_width) / (1 + correction), RATE_DECIMALS)
    # Rounding can give a lower bound of -0.0.
    return abs(lower), upper
