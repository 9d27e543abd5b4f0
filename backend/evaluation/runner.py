"""Runs an evaluation: selects the test searches, ranks them with each ranker, and summarizes the metrics."""

import math
from collections.abc import Iterable, Sequence
from contextlib import closing
from typing import NamedTuple

from trailrank.backend.evaluation.bundles import is_bundle_required, open_stored_bundles, train_evaluation_bundle
from trailrank.backend.evaluation.config import (
    EvaluationConfig,
    is_trained_ranker,
    list_ablation_rankers,
    list_default_rankers,
)
from trailrank.backend.evaluation.dataset import (
    EvaluationQuery,
    GradeFunction,
    build_evaluation_queries,
    create_grade_function,
    has_relevant_document,
    select_test_searches,
)
from trailrank.backend.evaluation.metrics import Run
from trailrank.backend.evaluation.rankers import list_run_names, load_ranker_groups
from trailrank.backend.evaluation.summary import EvaluationSummary, summarize_runs
from trailrank.backend.replay.examples import ExampleBuilder
from trailrank.backend.replay.snapshot import open_log_snapshot, read_indexed_documents, refresh_embeddings
from trailrank.backend.stores import check_stores_exist, open_embedding_cache, open_index
from trailrank.backend.terminal import ProgressCallback
from trailrank.core.errors import InputError
from trailrank.core.sessions import LoggedSearch
from trailrank.core.settings import Settings
from trailrank.models.bundle import Bundle
from trailrank.models.specs import list_rankers

MAX_TEST_FRACTION = 0.1
"""If the evaluation trains its own bundle, at most this fraction of the labeled searches becomes the test set."""


class Evaluation(NamedTuple):
    summary: EvaluationSummary
    queries: list[EvaluationQuery]
    runs: dict[str, Run]
    """The rankings by run name, which is the ranker's name, or `RANKER:VERSION` if several bundles are compared."""


def run_evaluation(settings: Settings, config: EvaluationConfig, report_progress: ProgressCallback) -> Evaluation:
    """Evaluate the rankers on searches that no evaluated bundle has seen.

    If a ranker needs a bundle and none is active, a bundle is first trained on the searches before the test set.
    """
    check_stores_exist(settings)
    get_grades = create_grade_function(config)
    bundles = open_stored_bundles(settings, config)
    must_train = is_bundle_required(config) and not bundles
    seen_until_ms = max((bundle.manifest.seen_until for bundle in bundles), default=0)

    report_progress("Reading the log", None)
    with open_log_snapshot(settings) as history, closing(open_index(settings)) as index:
        test_searches = select_test_searches(history, get_grades, config, seen_until_ms)
        if must_train and config.since_ms is None:
            test_searches = test_searches[-_compute_max_test_size(history, get_grades) :]
        _validate_rankers(config, test_searches, bundles)
        if must_train:
            test_start_ms = test_searches[0].search.time
            bundles = [train_evaluation_bundle(settings, config, history, test_start_ms, report_progress)]

        catalog = read_indexed_documents(index)
        embeddings = None
        # Embeddings serve dense retrieval and the first-stage models. `manifest.searches` is 0 if none was trained.
        if config.protocol == "search" or any(bundle.manifest.searches > 0 for bundle in bundles):
            embeddings = open_embedding_cache(settings)
            refresh_embeddings(embeddings, catalog, history, report_progress)
        example_builder = ExampleBuilder(settings, index, catalog, embeddings)
        queries = build_evaluation_queries(example_builder, history, test_searches, get_grades, config, report_progress)
        del example_builder  # Release the replay graph, which can be large, before the models are loaded.

    ranker_names = _select_rankers(config, test_searches, bundles)
    runs: dict[str, Run] = {run_name: [] for run_name in list_run_names(ranker_names, bundles)}
    for ranker_group in load_ranker_groups(settings.models, ranker_names, bundles, embeddings, config.protocol):
        for query_index, query in enumerate(queries):
            report_progress(f"Ranking with {', '.join(ranker_group)}", query_index / len(queries))
            for run_name, rank_example in ranker_group.items():
                runs[run_name].append(rank_example(query.example))

    summary = summarize_runs(config, [bundle.version for bundle in bundles], queries, runs)
    return Evaluation(summary, queries, runs)


def _compute_max_test_size(history: Iterable[LoggedSearch], get_grades: GradeFunction) -> int:
    labeled_count = sum(1 for logged_search in history if has_relevant_document(get_grades(logged_search)))
    return math.ceil(MAX_TEST_FRACTION * labeled_count)


def _select_rankers(
    config: EvaluationConfig, test_searches: Sequence[LoggedSearch], bundles: Sequence[Bundle]
) -> list[str]:
    """Return the requested rankers that all of `test_searches` and `bundles` support, without duplicates."""

    def is_supported(ranker_name: str) -> bool:
        if ranker_name == "logged":
            return all(logged_search.search.shown for logged_search in test_searches)
        if is_trained_ranker(ranker_name):
            return all(ranker_name in bundle.manifest.cascades for bundle in bundles)
        return True

    ranker_names = config.rankers or list_default_rankers()
    if config.ablations:
        ranker_names += list_ablation_rankers()
    return [name for name in dict.fromkeys(ranker_names) if is_supported(name)]


def _validate_rankers(
    config: EvaluationConfig, test_searches: Sequence[LoggedSearch], bundles: Sequence[Bundle]
) -> None:
    """Raise `InputError` if a ranker that `config` names cannot be evaluated. This runs before any training."""
    if "logged" in config.rankers or config.baseline == "logged":
        missing_list_count = sum(1 for logged_search in test_searches if not logged_search.search.shown)
        if missing_list_count > 0:
            raise InputError(
                f"{missing_list_count} of the test searches have no shown list, so the ranker `logged` cannot be"
                " evaluated; omit it, or ingest a log with the column `shown`."
            )

    for bundle in bundles:
        for name in config.rankers:
            if is_trained_ranker(name) and name not in bundle.manifest.cascades:
                option = "--ablations" if name in list_rankers("baseline") else f"--models {name}"
                raise InputError(f"The bundle {bundle.version} has no {name}; train one with {option}.")

    run_names = list_run_names(_select_rankers(config, test_searches, bundles), bundles)
    if config.baseline and config.baseline not in run_names:
        raise InputError(f"--baseline is {config.baseline}, but must be one of the rankers: {', '.join(run_names)}.")
