"""A ranker that consists of one module and one row of the model table works in every part of the product."""

from itertools import product
from random import Random

import pytest

from tests.support.api_client import get_hit_ids, open_api_client
from tests.support.random_logs import START_MS
from tests.support.sgr_examples import ignore_progress
from tests.support.training import load_stores, open_active_bundle, run_training
from trailrank.backend.evaluation.config import EvaluationConfig
from trailrank.backend.evaluation.runner import run_evaluation
from trailrank.core.records import Document, Interaction, Search
from trailrank.core.settings import Settings
from trailrank.models.specs import MODEL_SPECS, ModelSpec

TOY_SPEC = ModelSpec("toy", "first", "tests.support.toy_ranker", "toy.txt", ranker="toy")

# Each query matches a short and a long title. Text match prefers the short one, and every visitor clicks the long one.
QUERIES = [f"a{first:02} b{second:02}" for first, second in product(range(24), repeat=2)]
Random(0).shuffle(QUERIES)
UNLOGGED_QUERY = QUERIES[-1]


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    """Add the row to the table, and return the settings of stores whose active bundle has the toy ranker."""
    documents = []
    for query in QUERIES:
        documents.append(Document(f"short {query}", query))
        documents.append(Document(f"long {query}", f"{query} x{query.replace(' ', '')}"))
    events = []
    for index, query in enumerate(QUERIES[:-1]):
        time_ms = START_MS + index * 1000
        events.append(Search(f"s{index}", time_ms, query, f"u{index}"))
        events.append(Interaction(f"s{index}", f"long {query}", "click", time_ms))

    settings = load_stores(Settings(data=tmp_path_factory.mktemp("data"), deadline_ms=60_000), documents, events)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(MODEL_SPECS, TOY_SPEC.name, TOY_SPEC)
        run_training(settings, models=("toy",))
        yield settings


@pytest.fixture(scope="module")
def mrr_by_ranker(deployment):
    config = EvaluationConfig(rankers=("toy", "auto", "auto-without-toy"), max_searches=20)
    rankers = run_evaluation(deployment, config, ignore_progress).summary.slices["all"].rankers
    return {name: metrics["MRR@10"].mean for name, metrics in rankers.items()}


@pytest.fixture(scope="module")
def api_client(deployment):
    with open_api_client(deployment, []) as client:
        yield client


def test_new_ranker_is_trained(deployment):
    assert (open_active_bundle(deployment).directory / "toy.txt").read_text() == "1.0"


def test_new_ranker_is_fused_into_auto(deployment):
    assert "toy" in open_active_bundle(deployment).manifest.cascades["auto"].first_stage


def test_new_ranker_is_evaluated_alone_and_in_an_ablation(mrr_by_ranker):
    assert set(mrr_by_ranker) == {"toy", "auto", "auto-without-toy"}
    assert mrr_by_ranker["auto"] > mrr_by_ranker["auto-without-toy"]


def test_new_ranker_changes_what_auto_serves(api_client):
    assert get_hit_ids(api_client.search(UNLOGGED_QUERY, ranker="bm25"))[0] == f"short {UNLOGGED_QUERY}"
    assert get_hit_ids(api_client.search(UNLOGGED_QUERY))[0] == f"long {UNLOGGED_QUERY}"


def test_new_ranker_is_served_by_name(api_client):
    response = api_client.search(UNLOGGED_QUERY, ranker="toy")
    assert get_hit_ids(response)[0].startswith("long")
    assert response["degraded"] == []


def test_new_ranker_is_explained(api_client):
    response = api_client.search(UNLOGGED_QUERY, explain=True)
    assert response["hits"][0]["explain"]["contributions"]["toy"] > 0
