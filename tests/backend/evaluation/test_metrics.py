"""Compares the metrics with direct implementations of their definitions."""

import math
import random

import numpy as np

from trailrank.backend.evaluation.metrics import METRIC_NAMES, compute_metrics

DOC_IDS = [f"d{index}" for index in range(30)]


def compute_dcg(gains, depth):
    return sum(gain / math.log2(rank + 1) for rank, gain in enumerate(gains[:depth], start=1))


def compute_auc(relevant_ranks, irrelevant_ranks):
    if not relevant_ranks or not irrelevant_ranks:
        return math.nan
    return np.less.outer(relevant_ranks, irrelevant_ranks).mean()


def compute_reference_metrics(grades, ranking):
    gains = [grades.get(doc_id, 0) for doc_id in ranking]
    ideal_gains = sorted(grades.values(), reverse=True)
    relevant_ranks = [rank for rank, gain in enumerate(gains, start=1) if gain > 0]
    irrelevant_ranks = [rank for rank, gain in enumerate(gains, start=1) if gain == 0]
    first_relevant_rank = min(relevant_ranks, default=math.inf)
    precisions = [hit_count / rank for hit_count, rank in enumerate(relevant_ranks, start=1)]

    metrics = {
        "MRR@10": 1 / first_relevant_rank if first_relevant_rank <= 10 else 0,
        "MRR": 1 / first_relevant_rank,
        "MAP": sum(precisions) / np.count_nonzero(ideal_gains),
        "AUC": compute_auc(relevant_ranks, irrelevant_ranks),
    }
    for depth in (1, 3, 5, 10):
        metrics[f"NDCG@{depth}"] = compute_dcg(gains, depth) / compute_dcg(ideal_gains, depth)
    return metrics


def generate_grades(rng):
    relevant_id, random_id, irrelevant_id = rng.sample(DOC_IDS, 3)
    return {relevant_id: 1, random_id: rng.randrange(4), irrelevant_id: 0}


def test_compute_metrics_matches_definitions():
    rng = random.Random(0)
    judgments = [generate_grades(rng) for _ in range(200)]
    run = [rng.sample(DOC_IDS, rng.choice([0, 1, 12, 30])) for _ in judgments]
    expected = []
    for grades, ranking in zip(judgments, run, strict=True):
        metrics = compute_reference_metrics(grades, ranking)
        expected.append([metrics[name] for name in METRIC_NAMES])

    np.testing.assert_allclose(compute_metrics(judgments, run), expected, atol=1e-9)
