"""Tests of complete evaluations, with untrained rankers and stored bundles."""

import random
from collections import defaultdict
from dataclasses import replace

import pytest

from tests.backend.evaluation.lamp_log import DESK_LAMP, FLOOR_LAMP, RERANK_CONFIG, RUG, store_lamp_log
from tests.support.api_client import get_hit_ids, open_api_client, publish_untrained_bundle
from tests.support.random_logs import START_MS
from tests.support.sgr_examples import ignore_progress
from trailrank.backend.demo.simulation import load_demo_catalog
from trailrank.backend.evaluation.config import EvaluationConfig
from trailrank.backend.evaluation.runner import run_evaluation
from trailrank.core.errors import InputError
from trailrank.core.settings import Settings
from trailrank.core.timestamps import DAY_MS

SERVED_RANKERS = ("auto", "fast", "sgr", "bm25")
SEARCH_INTERVAL_MS = 7 * 60_000


@pytest.fixture(scope="module")
def baseline_evaluation(tmp_path_factory):
    """An evaluation of the last search. Its user had clicked the floor lamp, and two other users the desk lamp."""
    settings = Settings(data=tmp_path_factory.mktemp("data"))
    user_clicks = [("ann", FLOOR_LAMP), ("bob", DESK_LAMP), ("cy", DESK_LAMP), ("cy", None), ("ann", FLOOR_LAMP)]
    store_lamp_log(settings, user_clicks)
    config = replace(RERANK_CONFIG, max_searches=1, rankers=(*RERANK_CONFIG.rankers, "cross-encoder"))
    return run_evaluation(settings, config, ignore_progress)


@pytest.fixture(scope="module")
def settings_without_unseen_searches(tmp_path_factory, tiny_llm):
    """A deployment whose active bundle has seen both logged searches."""
    settings = Settings(data=tmp_path_factory.mktemp("data"), llm=tiny_llm)
    store_lamp_log(settings, [("ann", RUG), ("bob", DESK_LAMP)])
    publish_untrained_bundle(settings, seen_until=START_MS + DAY_MS)
    return settings


def serve_random_searches(settings, search_count):
    """Send searches with one random click each to the API. Return the served pages by ranker, then by search id."""
    rng = random.Random(0)
    documents = load_demo_catalog()
    pages_by_ranker = defaultdict(dict)
    with open_api_client(settings, documents) as api_client:
        for index in range(search_count):
            ranker_name = rng.choice(SERVED_RANKERS)
            query = rng.choice(["jaguar", "python", "java beans"])
            user_id = rng.choice(["ann", "bob", "cy"])
            timestamp_ms = START_MS + index * SEARCH_INTERVAL_MS
            response = api_client.search(query, user_id=user_id, timestamp=timestamp_ms, ranker=ranker_name)
            pages_by_ranker[ranker_name][response["search_id"]] = get_hit_ids(response)
            click = {
                "type": "click",
                "search_id": response["search_id"],
                "doc_id": rng.choice(documents).id,
                "timestamp": timestamp_ms,
            }
            api_client.post("/v1/events", json={"events": [click]}).raise_for_status()
    return pages_by_ranker


def test_search_protocol_reproduces_pages_that_api_served(settings):
    settings = settings.model_copy(update={"precision": "fp32"})
    publish_untrained_bundle(settings, weight=2)
    pages_by_ranker = serve_random_searches(settings, search_count=16)

    evaluation = run_evaluation(settings, EvaluationConfig(rankers=("logged", *SERVED_RANKERS)), ignore_progress)

    assert evaluation.summary.slices["all"].searches == 16
    assert evaluation.runs["auto"] != evaluation.runs["fast"]
    assert pages_by_ranker.keys() == set(SERVED_RANKERS)
    search_ids = [query.attributes.search.id for query in evaluation.queries]
    for ranker_name, served_pages in pages_by_ranker.items():
        rankings = dict(zip(search_ids, evaluation.runs[ranker_name], strict=True))
        for search_id, served_page in served_pages.items():
            assert rankings[search_id][: len(served_page)] == served_page


@pytest.mark.parametrize(("ranker_name", "expected_rank"), [("logged", 3), ("bm25", 2), ("clicks", 2), ("p-click", 1)])
def test_baseline_ranks_repeatedly_clicked_document(baseline_evaluation, ranker_name, expected_rank):
    (ranking,) = baseline_evaluation.runs[ranker_name]

    assert ranking.index(FLOOR_LAMP) + 1 == expected_rank


def test_cross_encoder_baseline_ranks_unrelated_document_last(baseline_evaluation):
    (ranking,) = baseline_evaluation.runs["cross-encoder"]

    assert ranking[-1] == RUG


def test_summary_measures_gains_against_best_baseline(baseline_evaluation):
    summary = baseline_evaluation.summary

    assert summary.baseline == "p-click"
    assert summary.slices["all"].rankers["logged"]["MRR"].gain.mean == 1 / 3 - 1


def test_summary_omits_empty_slices(baseline_evaluation):
    expected_slices = ["all", "session of up to 2", "tail query", "returning user", "repeated click"]

    assert list(baseline_evaluation.summary.slices) == expected_slices


@pytest.mark.parametrize(
    ("config", "expected_message"),
    [
        (EvaluationConfig(), "nothing to judge on"),
        (EvaluationConfig(since_ms=START_MS + DAY_MS), "has seen searches up to"),
        (EvaluationConfig(baseline="lambdamart", rankers=("bm25",)), "must be one of"),
    ],
    ids=["empty test set", "since overlaps training", "unknown baseline"],
)
def test_run_evaluation_rejects_invalid_config(settings_without_unseen_searches, config, expected_message):
    with pytest.raises(InputError, match=expected_message):
        run_evaluation(settings_without_unseen_searches, config, ignore_progress)


def test_run_evaluation_compares_bundles_on_searches_that_neither_has_seen(tmp_path, tiny_llm):
    settings = Settings(data=tmp_path / "data", llm=tiny_llm)
    store_lamp_log(settings, [("ann", RUG), ("bob", DESK_LAMP), ("cy", FLOOR_LAMP)])
    publish_untrained_bundle(settings, seen_until=START_MS, name="old")
    publish_untrained_bundle(settings, seen_until=START_MS + DAY_MS, name="new")
    config = EvaluationConfig(protocol="rerank", rankers=("sgr",), bundles=("old", "new"), baseline="sgr:new")

    evaluation = run_evaluation(settings, config, ignore_progress)

    assert [query.attributes.search.id for query in evaluation.queries] == ["s 2"]
    assert list(evaluation.runs) == ["sgr:old", "sgr:new"]
    assert evaluation.summary.baseline == "sgr:new"
