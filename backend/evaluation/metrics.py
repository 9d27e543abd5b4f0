"""Computes the ranking metrics of each query, with trec_eval wherever it defines them."""

from collections.abc import Sequence

import ir_measures
import numpy as np
from numpy.typing import NDArray

from trailrank.backend.evaluation.judgments import Grades

Run = list[list[str]]
"""One ranker's output: for each query, the document ids in rank order."""

MetricMatrix = NDArray[np.float64]
"""One row for each query, and one column for each of `METRIC_NAMES`."""

_TREC_EVAL_MEASURES = {
    "MAP": ir_measures.AP,
    "MRR": ir_measures.RR,
    "NDCG@1": ir_measures.nDCG @ 1,
    "NDCG@3": ir_measures.nDCG @ 3,
    "NDCG@5": ir_measures.nDCG @ 5,
    "NDCG@10": ir_measures.nDCG @ 10,
}
METRIC_NAMES = ("MRR@10", *_TREC_EVAL_MEASURES, "AUC")


def compute_metrics(judgments: Sequence[Grades], run: Run) -> MetricMatrix:
    """Return the metrics of each ranking in `run`, against the grades at the same index of `judgments`.

    AUC is NaN for a ranking that has no relevant or no irrelevant document.
    """
    qrels = {str(row): grades for row, grades in enumerate(judgments)}
    trec_run = {str(row): _convert_ranks_to_scores(ranking) for row, ranking in enumerate(run) if ranking}
    column_by_measure = {measure: METRIC_NAMES.index(name) for name, measure in _TREC_EVAL_MEASURES.items()}

    matrix = np.zeros((len(run), len(METRIC_NAMES)))
    for result in ir_measures.pytrec_eval.iter_calc(list(column_by_measure), qrels, trec_run):
        matrix[int(result.query_id), column_by_measure[result.measure]] = result.value

    reciprocal_ranks = matrix[:, METRIC_NAMES.index("MRR")]
    # The threshold lies between ranks 10 and 11, so that a rounding error cannot exclude rank 10.
    matrix[:, METRIC_NAMES.index("MRR@10")] = np.where(reciprocal_ranks > 1 / 10.5, reciprocal_ranks, 0.0)
    matrix[:, METRIC_NAMES.index("AUC")] = [
        _compute_auc(grades, ranking) for grades, ranking in zip(judgments, run, strict=True)
    ]
    return matrix


def _convert_ranks_to_scores(ranking: Sequence[str]) -> dict[str, float]:
    """Return strictly decreasing scores, because trec_eval would break ties by document id."""
    return {doc_id: float(-rank) for rank, doc_id in enumerate(ranking)}


def _compute_auc(grades: Grades, ranking: Sequence[str]) -> float:
    """Return the fraction of (relevant, irrelevant) document pairs in which the relevant one ranks higher."""
    is_relevant = np.array([grades.get(doc_id, 0) > 0 for doc_id in ranking], dtype=bool)
    pair_count = np.count_nonzero(is_relevant) * np.count_nonzero(~is_relevant)
    if pair_count == 0:
        return np.nan
    relevant_counts_above = is_relevant.cumsum()[~is_relevant]
    return float(relevant_counts_above.sum() / pair_count)
