"""Measures how much SGR's MRR@10 changes when it scores in bf16 instead of fp32.

usage: python benchmarks/precision.py DATA SINCE [--searches N]

DATA is a data directory whose active bundle has seen no search from the time SINCE on. Only a candidate whose bf16
score is close to a clicked candidate's can swap ranks with it, so only those are scored again in fp32.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from ranking_metrics import compute_metric, format_estimate
from replayed_examples import replay_unseen_searches

from trailrank.backend.evaluation.dataset import EvaluationQuery
from trailrank.backend.evaluation.rankers import rank_by_scores
from trailrank.backend.evaluation.significance import VisitorBootstrap
from trailrank.core.sessions import get_visitor_id
from trailrank.core.settings import Settings
from trailrank.models.device import resolve_device
from trailrank.models.protocol import ScoringRequest
from trailrank.models.sgr.scorer import SgrScorer

RESCORING_MARGIN = 0.6
"""A candidate is scored again if its bf16 score differs from a clicked candidate's by less than this."""


class PrecisionComparison(NamedTuple):
    """One search's document ids in rank order, in each precision."""

    bf16_ranking: list[str]
    fp32_ranking: list[str]
    max_gap_change: float = 0.0
    """The largest change in the score difference between two candidates that were scored again."""


def compare_precisions(query: EvaluationQuery, bf16_scorer: SgrScorer, fp32_scorer: SgrScorer) -> PrecisionComparison:
    example = query.example
    is_clicked = np.array([candidate.document.id in query.grades for candidate in example.candidates], dtype=bool)
    if not is_clicked.any():
        # This search scores 0 in any order.
        return PrecisionComparison([], [])

    scores = bf16_scorer.score([ScoringRequest(example.context, example.candidates)])
    bf16_ranking = rank_by_scores(example, scores)
    distances_to_clicked = np.abs(scores[:, np.newaxis] - scores[is_clicked])
    close_indices = np.flatnonzero((distances_to_clicked < RESCORING_MARGIN).any(axis=1))
    if is_clicked[close_indices].all():
        return PrecisionComparison(bf16_ranking, bf16_ranking)

    close_candidates = [example.candidates[index] for index in close_indices.tolist()]
    errors = fp32_scorer.score([ScoringRequest(example.context, close_candidates)]) - scores[close_indices]
    # An error that is common to all scores of a search does not affect their order, so the mean is removed.
    scores[close_indices] += errors - errors.mean()
    return PrecisionComparison(bf16_ranking, rank_by_scores(example, scores), float(np.ptp(errors)))


def run_benchmark(settings: Settings, since: str, search_count: int) -> None:
    bundle, evaluation = replay_unseen_searches(settings, since, search_count)
    queries = evaluation.queries
    device, _ = resolve_device(settings.models)
    prompt_style = bundle.manifest.sgr_config.prompt
    bf16_scorer = SgrScorer(bundle.manifest.llm, bundle.adapter_directory, device, torch.bfloat16, prompt_style)
    fp32_scorer = SgrScorer(bundle.manifest.llm, bundle.adapter_directory, device, torch.float32, prompt_style)
    comparisons = [compare_precisions(query, bf16_scorer, fp32_scorer) for query in queries]

    judgments = [query.grades for query in queries]
    bf16_values = compute_metric("MRR@10", judgments, [comparison.bf16_ranking for comparison in comparisons])
    fp32_values = compute_metric("MRR@10", judgments, [comparison.fp32_ranking for comparison in comparisons])
    bootstrap = VisitorBootstrap([get_visitor_id(query.attributes.search) for query in queries])
    relative_change = bootstrap.estimate_mean((bf16_values - fp32_values) / fp32_values.mean())
    max_gap_change = max(comparison.max_gap_change for comparison in comparisons)
    print(f"{len(queries)} searches: MRR@10 {bf16_values.mean():.4f} in bf16, {fp32_values.mean():.4f} in fp32")
    print(f"bf16 changes it by {format_estimate(relative_change, '+.2%')}")
    print(
        f"No gap between two rescored candidates changed by more than {max_gap_change:.2f};"
        f" the rescoring margin is {RESCORING_MARGIN}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("since")
    parser.add_argument("--searches", type=int, default=1200)
    arguments = parser.parse_args()
    run_benchmark(Settings(data=arguments.data), arguments.since, arguments.searches)


if __name__ == "__main__":
    main()
