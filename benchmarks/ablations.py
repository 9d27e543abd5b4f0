"""Compares SGR's prompt styles and pre-training tasks, with the same training time for each configuration.

usage: python benchmarks/ablations.py DATA [--seconds N] [--searches N]

DATA is a data directory with documents and a log. Each trained model reranks the prior's top ten candidates, alone and
fused with the prior. The test set is the log's latest searches with a click among those ten; no model trains on them.
"""

import argparse
import statistics
from collections.abc import Sequence
from dataclasses import replace
from itertools import batched
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from ranking_metrics import MetricValues, compute_metric, format_estimate
from replayed_examples import VisitorExample, replay_examples

from trailrank.backend.evaluation.rankers import rank_by_scores
from trailrank.backend.evaluation.significance import VisitorBootstrap
from trailrank.backend.training.config import TrainingConfig
from trailrank.core.context import Example
from trailrank.core.settings import Settings
from trailrank.models.device import resolve_device, resolve_rerank_depth
from trailrank.models.distributed import ProcessGroup
from trailrank.models.fusion.cascade import argsort_descending, combine_scores
from trailrank.models.fusion.fitting import ScoredList, fit_weights
from trailrank.models.fusion.prior import Scores, compute_prior_scores
from trailrank.models.labels import get_click_labels
from trailrank.models.lifecycle import RerankerDatasets
from trailrank.models.protocol import ScoringRequest
from trailrank.models.sgr.config import SgrConfig, TrainingState
from trailrank.models.sgr.lora_model import LoraModel
from trailrank.models.sgr.objectives import Objectives, SeededExample
from trailrank.models.sgr.scorer import SgrScorer
from trailrank.models.sgr.trainer import SgrTrainer, TrainingProgress

PAPER_CONFIG = SgrConfig(prompt="graph", pretraining=("link", "node", "contrast"))
GRAPH_CONFIG = replace(PAPER_CONFIG, pretraining=())

TRAINING_SEARCH_COUNT = 5000
VALIDATION_SEARCH_COUNT = 1000
PRETRAINING_VALIDATION_SEARCH_COUNT = 200
TEST_OVERSAMPLING_FACTOR = 2
"""This many searches are replayed for each test search, because some have no click among the prior's top ten."""


class Ablation(NamedTuple):
    config: SgrConfig
    seed_count: int
    max_searches: int = TrainingConfig.max_searches


REFERENCE_ABLATION = "graph"
ABLATIONS = {
    REFERENCE_ABLATION: Ablation(GRAPH_CONFIG, seed_count=3),
    "graph, all three tasks": Ablation(PAPER_CONFIG, seed_count=3),
    "flat text": Ablation(replace(GRAPH_CONFIG, prompt="flat"), seed_count=3),
    "no history": Ablation(replace(GRAPH_CONFIG, prompt="query"), seed_count=3),
    "tasks without link": Ablation(replace(PAPER_CONFIG, pretraining=("node", "contrast")), seed_count=1),
    "tasks without node": Ablation(replace(PAPER_CONFIG, pretraining=("link", "contrast")), seed_count=1),
    "tasks without contrast": Ablation(replace(PAPER_CONFIG, pretraining=("link", "node")), seed_count=1),
    "graph, 100 searches": Ablation(replace(GRAPH_CONFIG, epochs=1000), seed_count=1, max_searches=100),
}


class TopKSearch(NamedTuple):
    """A test search whose candidates are reduced to the prior's top k."""

    example: Example
    prior_scores: Scores
    visitor_id: str


type ReciprocalRanks = dict[str, MetricValues]
"""Each test search's reciprocal rank, by the label of the way in which a model was evaluated."""


def build_datasets(settings: Settings, test_count: int) -> tuple[RerankerDatasets, list[TopKSearch]]:
    """Split the log's latest searches by time into the trainer's datasets and up to `test_count` test searches."""
    test_pool_size = TEST_OVERSAMPLING_FACTOR * test_count
    total_count = TRAINING_SEARCH_COUNT + VALIDATION_SEARCH_COUNT + test_pool_size
    replayed = replay_examples(settings, lambda splits: [*splits.training, *splits.validation][-total_count:])

    rerank_depth = resolve_rerank_depth(settings.models)
    test_pool = [select_top_k(visitor_example, rerank_depth) for visitor_example in replayed[-test_pool_size:]]
    test_searches = [search for search in test_pool if get_click_labels(search.example).any()]

    earlier_examples = [example for _, example in replayed[:-test_pool_size]]
    training = earlier_examples[:-VALIDATION_SEARCH_COUNT]
    validation = earlier_examples[-VALIDATION_SEARCH_COUNT:]
    training_session_ids = {example.context.session_id for example in training}
    unseen_session_examples = [
        example for example in validation if example.context.session_id not in training_session_ids
    ]
    return RerankerDatasets(training, validation, unseen_session_examples), test_searches[-test_count:]


def select_top_k(visitor_example: VisitorExample, rerank_depth: int) -> TopKSearch:
    visitor_id, example = visitor_example
    prior_scores = compute_prior_scores(example.context, example.candidates)
    top_indices = argsort_descending(prior_scores)[:rerank_depth]
    top_candidates = [example.candidates[index] for index in top_indices]
    return TopKSearch(replace(example, candidates=top_candidates), prior_scores[top_indices], visitor_id)


def train_scorer(
    settings: Settings, config: SgrConfig, datasets: RerankerDatasets, budget_seconds: float
) -> tuple[SgrScorer, TrainingState]:
    device, dtype = resolve_device(settings.models)
    model = LoraModel(settings.llm, device, dtype, config)
    # The pre-training tasks are validated below instead of by the trainer, on a fixed number of searches.
    trainer = SgrTrainer(model, config, datasets._replace(unseen_session_examples=[]))

    def report_progress(progress: TrainingProgress) -> None:
        has_finished_pretraining = progress.stage_name == "Pre-training" and trainer.state.pretraining.is_finished
        # Only the run with seed 0 has a configuration equal to `PAPER_CONFIG`.
        if has_finished_pretraining and config == PAPER_CONFIG:
            print_pretraining_metrics(model, datasets.unseen_session_examples[:PRETRAINING_VALIDATION_SEARCH_COUNT])

    state = trainer.fit(budget_seconds, report_progress)
    with TemporaryDirectory() as adapter_directory:
        model.save(Path(adapter_directory))
        return SgrScorer(settings.llm, Path(adapter_directory), device, dtype, config.prompt), state


def print_pretraining_metrics(model: LoraModel, examples: Sequence[Example]) -> None:
    """Print each pre-training task's metric on `examples`, without and with the adapter."""
    objectives = Objectives(model, PAPER_CONFIG, ProcessGroup(model.device))

    def compute_task_metrics() -> dict[str, float]:
        seeded_examples = [SeededExample(example, Random(index)) for index, example in enumerate(examples)]
        return objectives.validate_pretraining(batched(seeded_examples, PAPER_CONFIG.batch_size))

    with model.disable_adapter():
        before = compute_task_metrics()
    after = compute_task_metrics()
    for name in after:
        print(f"  {name} on {len(examples)} held-out searches: {before[name]:.3f} before, {after[name]:.3f} after")


def evaluate_scorer(scorer: SgrScorer, test_searches: Sequence[TopKSearch]) -> ReciprocalRanks:
    """Evaluate SGR alone, alone on the searches that follow another in their session, and fused with the prior."""
    sgr_scores = [
        scorer.score([ScoringRequest(search.example.context, search.example.candidates)]) for search in test_searches
    ]
    scored_lists = [
        ScoredList.from_example(search.example, {"prior": search.prior_scores, "sgr": scores})
        for search, scores in zip(test_searches, sgr_scores, strict=True)
    ]
    sgr_values = compute_reciprocal_ranks(test_searches, sgr_scores)
    has_earlier_turn = [bool(search.example.context.turns) for search in test_searches]
    return {
        "alone": sgr_values,
        "after another search": np.where(has_earlier_turn, sgr_values, np.nan),
        "with the prior": compute_reciprocal_ranks(test_searches, fuse_with_cross_validation(scored_lists)),
    }


def fuse_with_cross_validation(scored_lists: Sequence[ScoredList]) -> list[Scores]:
    """Return each list's fused scores, with the weights fitted on the half of `scored_lists` that it is not in."""
    middle = len(scored_lists) // 2
    first_half = scored_lists[:middle]
    second_half = scored_lists[middle:]
    fused_scores: list[Scores] = []
    for test_lists, training_lists in [(first_half, second_half), (second_half, first_half)]:
        weights = fit_weights(training_lists, ["prior", "sgr"])
        fused_scores += [combine_scores(weights, scored.scores, scored.cold_start_factor) for scored in test_lists]
    return fused_scores


def compute_reciprocal_ranks(test_searches: Sequence[TopKSearch], scores_per_search: Sequence[Scores]) -> MetricValues:
    judgments = [dict.fromkeys(search.example.clicked_ids, 1) for search in test_searches]
    run = [
        rank_by_scores(search.example, scores) for search, scores in zip(test_searches, scores_per_search, strict=True)
    ]
    return compute_metric("MRR@10", judgments, run)


def average_over_seeds(seed_results: Sequence[ReciprocalRanks], label: str) -> MetricValues:
    return np.mean([result[label] for result in seed_results], axis=0)


def print_seed_result(name: str, seed: int, state: TrainingState, result: ReciprocalRanks) -> None:
    search_counts = f"{state.pretraining.search_count} + {state.ranking.search_count} searches"
    means = ", ".join(f"{np.nanmean(values):.3f}" for values in result.values())
    print(f"{name}, seed {seed}: {state.elapsed_seconds:.0f} s, {search_counts}, MRR@10 [{means}]", flush=True)


def print_ablation_summary(
    name: str,
    seed_results: Sequence[ReciprocalRanks],
    reference_results: Sequence[ReciprocalRanks],
    bootstrap: VisitorBootstrap,
) -> None:
    """Print the standard deviation between seeds, and the gain over the reference.

    The seeds are averaged for each search, so the gain's interval covers the variation between visitors only.
    """
    seed_means = [float(result["alone"].mean()) for result in seed_results]
    seed_deviation = statistics.stdev(seed_means) if len(seed_means) > 1 else np.nan
    print(f"== {name}: between seeds {seed_deviation:.3f}")
    for label in seed_results[0]:
        values = average_over_seeds(seed_results, label)
        gain = bootstrap.estimate_mean(values - average_over_seeds(reference_results, label))
        summary = f"{np.nanmean(values):.3f}, over {REFERENCE_ABLATION} {format_estimate(gain, '+.3f')}"
        print(f"   {label}: {summary}", flush=True)


def run_benchmark(settings: Settings, budget_seconds: float, test_count: int) -> None:
    datasets, test_searches = build_datasets(settings, test_count)
    bootstrap = VisitorBootstrap([search.visitor_id for search in test_searches])
    follow_up_count = sum(1 for search in test_searches if search.example.context.turns)
    prior_values = compute_reciprocal_ranks(test_searches, [search.prior_scores for search in test_searches])
    print(
        f"{len(test_searches)} searches by {bootstrap.visitor_count} visitors, {follow_up_count} after another search;"
        f" prior {prior_values.mean():.3f}",
        flush=True,
    )

    results: dict[str, list[ReciprocalRanks]] = {name: [] for name in ABLATIONS}
    for name, ablation in ABLATIONS.items():
        ablation_datasets = datasets._replace(training=datasets.training[-ablation.max_searches :])
        for seed in range(ablation.seed_count):
            config = replace(ablation.config, seed=seed)
            scorer, state = train_scorer(settings, config, ablation_datasets, budget_seconds)
            result = evaluate_scorer(scorer, test_searches)
            results[name].append(result)
            print_seed_result(name, seed, state, result)
        print_ablation_summary(name, results[name], results[REFERENCE_ABLATION], bootstrap)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seconds", type=float, default=130)
    parser.add_argument("--searches", type=int, default=600)
    arguments = parser.parse_args()
    run_benchmark(Settings(data=arguments.data), arguments.seconds, arguments.searches)


if __name__ == "__main__":
    main()
