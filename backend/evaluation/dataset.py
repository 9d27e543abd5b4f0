"""Selects the test searches, and rebuilds the context and candidates that each had when it was issued."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from trailrank.backend.evaluation.config import EvaluationConfig
from trailrank.backend.evaluation.judgments import Grades, Qrels, get_click_grades
from trailrank.backend.replay.examples import ExampleBuilder
from trailrank.backend.replay.graph import SearchAttributes
from trailrank.backend.terminal import ProgressCallback
from trailrank.core.context import Example
from trailrank.core.errors import InputError
from trailrank.core.sessions import LoggedSearch
from trailrank.core.timestamps import format_timestamp

GradeFunction = Callable[[LoggedSearch], Grades]


class EvaluationQuery(NamedTuple):
    """A test search with its relevance labels."""

    attributes: SearchAttributes
    example: Example
    """The only input of a ranker. Its `clicks` are empty, so that no ranker can read the labels."""
    grades: Grades


def create_grade_function(config: EvaluationConfig) -> GradeFunction:
    """Return the source of relevance labels. Under the `rerank` protocol, it grades only the shown documents."""
    get_grades = Qrels(config.qrels, config.topics).get_grades if config.qrels else get_click_grades
    if config.protocol == "search":
        return get_grades

    def get_shown_grades(logged_search: LoggedSearch) -> Grades:
        shown_ids = logged_search.search.shown
        return {doc_id: grade for doc_id, grade in get_grades(logged_search).items() if doc_id in shown_ids}

    return get_shown_grades


def has_relevant_document(grades: Grades) -> bool:
    return any(grade > 0 for grade in grades.values())


def select_test_searches(
    history: Iterable[LoggedSearch], get_grades: GradeFunction, config: EvaluationConfig, seen_until_ms: int
) -> list[LoggedSearch]:
    """Return up to `config.max_searches` searches that have a relevant document and are later than `seen_until_ms`.

    `history` is in time order. `seen_until_ms` is the time of the last search that a bundle was trained or validated
    on, or 0 if there is no bundle.
    """
    if config.since_ms is not None and config.since_ms <= seen_until_ms:
        raise InputError(
            f"The bundle has seen searches up to {format_timestamp(seen_until_ms)}; pass a later --since,"
            " or train a bundle with --until."
        )
    start_ms = config.since_ms or seen_until_ms + 1
    eligible_searches = (
        logged_search
        for logged_search in history
        if logged_search.search.time >= start_ms and has_relevant_document(get_grades(logged_search))
    )
    if config.since_ms is None:
        test_searches = list(deque(eligible_searches, maxlen=config.max_searches))
    else:
        test_searches = list(islice(eligible_searches, config.max_searches))
    if not test_searches:
        raise InputError(_describe_empty_test_set(config, start_ms))
    return test_searches


def build_evaluation_queries(
    example_builder: ExampleBuilder,
    history: Iterable[LoggedSearch],
    test_searches: list[LoggedSearch],
    get_grades: GradeFunction,
    config: EvaluationConfig,
    report_progress: ProgressCallback,
) -> list[EvaluationQuery]:
    """Replay `history`, and build a query for each of `test_searches` from the graph as it was at that time."""
    candidate_pool = "served" if config.protocol == "search" else "shown"
    queries: list[EvaluationQuery] = []
    for logged_search in example_builder.graph.replay(history, test_searches):
        report_progress("Retrieving candidates", len(queries) / len(test_searches))
        example = example_builder.build_example(logged_search, candidate_pool)
        attributes = example_builder.graph.get_search_attributes(logged_search)
        queries.append(EvaluationQuery(attributes, replace(example, clicks=()), get_grades(logged_search)))
    return queries


def _describe_empty_test_set(config: EvaluationConfig, start_ms: int) -> str:
    period = f" from {format_timestamp(start_ms)} on" if start_ms > 1 else ""
    requirement = "a relevant document in the qrels" if config.qrels else "a click"
    if config.protocol == "rerank":
        requirement += " on its logged list, which requires the column `shown`"
    return f"There is nothing to judge on: no search{period} has {requirement}."
