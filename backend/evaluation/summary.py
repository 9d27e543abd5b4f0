"""Aggregates per-query metrics into means and paired gains over a baseline, overall and in each slice.

The field names of the models here, and the names of the slices, are the keys of `report.json`.
"""

from collections.abc import Callable, Mapping, Sequence

from pydantic import BaseModel

from trailrank.backend.evaluation.config import UNTRAINED_RANKERS, EvaluationConfig, EvaluationProtocol
from trailrank.backend.evaluation.dataset import EvaluationQuery
from trailrank.backend.evaluation.metrics import METRIC_NAMES, MetricMatrix, Run, compute_metrics
from trailrank.backend.evaluation.significance import Estimate, VisitorBootstrap
from trailrank.backend.replay.graph import SearchAttributes
from trailrank.core.sessions import get_visitor_id
from trailrank.core.timestamps import format_timestamp

MIN_HEAD_QUERY_FREQUENCY = 10
"""A query that had been issued at least this many times is a head query."""

SLICE_PREDICATES: dict[str, Callable[[SearchAttributes], bool]] = {
    "all": lambda _: True,
    "session of up to 2": lambda search: search.previous_turn_count < 2,
    "session of 3 to 4": lambda search: 2 <= search.previous_turn_count < 4,
    "session of 5 or more": lambda search: search.previous_turn_count >= 4,
    "after another search": lambda search: search.previous_turn_count > 0,
    "head query": lambda search: search.query_frequency >= MIN_HEAD_QUERY_FREQUENCY,
    "tail query": lambda search: search.query_frequency < MIN_HEAD_QUERY_FREQUENCY,
    "new user": lambda search: not search.is_returning_user,
    "returning user": lambda search: search.is_returning_user,
    "new click": lambda search: bool(search.clicks) and not search.is_repeated_click,
    "repeated click": lambda search: search.is_repeated_click,
}


class MetricResult(Estimate):
    """One ranker's mean of one metric."""

    gain: Estimate
    """The mean difference from the baseline, paired by search."""


class SliceResult(BaseModel):
    """The numbers of searches and visitors in a slice, and every ranker's metrics on it."""

    searches: int
    visitors: int
    rankers: dict[str, dict[str, MetricResult]]
    """The results by run name, then by metric name."""


class EvaluationSummary(BaseModel):
    protocol: EvaluationProtocol
    judged_by: str
    """The source of the relevance labels: `clicks`, or the name of the qrels file."""
    first_search: str
    """The timestamp of the earliest test search."""
    last_search: str
    bundles: list[str]
    recall: float
    """The fraction of searches that have a relevant document among their candidates."""
    metric: str
    """The primary metric, for which the tables and plots show gains."""
    baseline: str
    slices: dict[str, SliceResult]
    """The results by slice name. Empty slices are omitted."""


def summarize_runs(
    config: EvaluationConfig, bundle_versions: list[str], queries: Sequence[EvaluationQuery], runs: Mapping[str, Run]
) -> EvaluationSummary:
    """Compute the metrics of `runs` on `queries`, which are in time order, and compare each run with the baseline."""
    judgments = [query.grades for query in queries]
    metrics_by_run = {run_name: compute_metrics(judgments, run) for run_name, run in runs.items()}
    primary_metric = "NDCG@10" if config.qrels else "MRR@10"
    baseline = config.baseline or _select_baseline(metrics_by_run, primary_metric)
    recalled_queries = [query for query in queries if _has_relevant_candidate(query)]

    slices = {}
    for slice_name, is_in_slice in SLICE_PREDICATES.items():
        rows = [row for row, query in enumerate(queries) if is_in_slice(query.attributes)]
        if rows:
            slice_metrics = {run_name: matrix[rows] for run_name, matrix in metrics_by_run.items()}
            slices[slice_name] = _summarize_slice([queries[row] for row in rows], slice_metrics, baseline)

    return EvaluationSummary(
        protocol=config.protocol,
        judged_by=config.qrels.name if config.qrels else "clicks",
        first_search=format_timestamp(queries[0].attributes.search.time),
        last_search=format_timestamp(queries[-1].attributes.search.time),
        bundles=bundle_versions,
        recall=len(recalled_queries) / len(queries),
        metric=primary_metric,
        baseline=baseline,
        slices=slices,
    )


def _select_baseline(metrics_by_run: Mapping[str, MetricMatrix], metric_name: str) -> str:
    """Return the untrained ranker with the highest mean of `metric_name`, or the first run if there is none."""
    untrained_rankers = [run_name for run_name in metrics_by_run if run_name in UNTRAINED_RANKERS]
    if not untrained_rankers:
        return next(iter(metrics_by_run))
    column = METRIC_NAMES.index(metric_name)
    return max(untrained_rankers, key=lambda run_name: metrics_by_run[run_name][:, column].mean())


def _has_relevant_candidate(query: EvaluationQuery) -> bool:
    return any(query.grades.get(candidate.document.id, 0) > 0 for candidate in query.example.candidates)


def _summarize_slice(
    queries: Sequence[EvaluationQuery], metrics_by_run: Mapping[str, MetricMatrix], baseline: str
) -> SliceResult:
    bootstrap = VisitorBootstrap([get_visitor_id(query.attributes.search) for query in queries])
    results_by_run: dict[str, dict[str, MetricResult]] = {}
    for run_name, matrix in metrics_by_run.items():
        gains = matrix - metrics_by_run[baseline]
        results_by_run[run_name] = {}
        for column, metric_name in enumerate(METRIC_NAMES):
            estimate = bootstrap.estimate_mean(matrix[:, column])
            results_by_run[run_name][metric_name] = MetricResult(
                mean=estimate.mean, interval=estimate.interval, gain=bootstrap.estimate_mean(gains[:, column])
            )
    return SliceResult(searches=len(queries), visitors=bootstrap.visitor_count, rankers=results_by_run)
