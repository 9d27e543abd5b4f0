"""The click-through rate of an experiment's variants, and its confidence interval."""

import random
from collections import Counter
from typing import NamedTuple

import numpy as np
import pytest
from scipy.stats import binomtest

from tests.support.api_client import create_api_client
from trailrank.backend.services.connection import open_local_services
from trailrank.backend.services.inference_runtime import InferenceRuntime
from trailrank.backend.services.stats import compute_variant_stats
from trailrank.core.experiments import Experiment
from trailrank.core.records import Document
from trailrank.cypher.graph_store import VariantSums

EXPERIMENT = Experiment(name="may", variants={"plain": {"share": 0.5, "ranker": "bm25"}, "ours": {"share": 0.3}})


class VisitorSearches(NamedTuple):
    first: dict
    second: dict


@pytest.fixture
def api_client(graph_settings, monkeypatch):
    """A deployment that runs `EXPERIMENT` without models, so that only the `bm25` variant is not degraded."""
    monkeypatch.setattr(InferenceRuntime, "start", lambda *args, **kwargs: None)
    with open_local_services(graph_settings.model_copy(update={"experiment": EXPERIMENT})) as services:
        services.catalog.add_documents([Document("lamp", "Lamp")])
        yield create_api_client(services)


@pytest.fixture
def visitors(api_client):
    """Two search responses for each of ten signed-in and ten anonymous visitors."""
    responses = []
    for user_id in range(1, 20, 2):
        first = api_client.search("lamp", user_id=user_id)
        responses.append(VisitorSearches(first, api_client.search("lamp", user_id=user_id)))
        first = api_client.search("lamp", search_id=f"anonymous-{user_id}")
        responses.append(VisitorSearches(first, api_client.search("lamp", session_id=first["session_id"])))
    return responses


def compute_sums(search_counts, clicked_counts):
    """Return the sums that the graph computes over visitors with these numbers of searches and clicked searches."""
    searches = np.array(search_counts)
    clicked = np.array(clicked_counts)
    return VariantSums(
        visitor_count=len(searches),
        search_count=searches.sum(),
        clicked_search_count=clicked.sum(),
        sum_of_squared_searches=searches @ searches,
        sum_of_searches_times_clicked=searches @ clicked,
        sum_of_squared_clicked=clicked @ clicked,
    )


@pytest.mark.parametrize("clicked_count", [0, 7, 400])
def test_interval_equals_wilsons_with_one_search_per_visitor(clicked_count):
    sums = compute_sums([1] * 400, [1] * clicked_count + [0] * (400 - clicked_count))
    expected = binomtest(clicked_count, 400).proportion_ci(method="wilson")
    assert compute_variant_stats(sums).interval == pytest.approx(expected, abs=2e-4)


def test_interval_covers_the_true_rate_when_visitors_differ():
    rng = np.random.default_rng(0)
    true_rate = 0.3  # The mean of Beta(0.6, 1.4).
    is_covered = []
    for _ in range(500):
        search_counts = rng.geometric(0.1, 200)
        clicked_counts = rng.binomial(search_counts, rng.beta(0.6, 1.4, 200))
        lower, upper = compute_variant_stats(compute_sums(search_counts, clicked_counts)).interval
        is_covered.append(lower <= true_rate <= upper)
    assert 0.92 <= np.mean(is_covered) <= 0.98


def test_visitor_keeps_their_variant_and_gets_its_ranker(visitors):
    for first, second in visitors:
        assert first.get("variant") == second.get("variant")
        assert (first["degraded"] == []) == (first.get("variant") == "may/plain")


def test_searches_are_logged_with_their_variant_unless_they_name_a_ranker(api_client, visitors):
    assert "variant" not in api_client.search("lamp", user_id=1, ranker="bm25")
    expected = [response.get("variant", "") for responses in visitors for response in responses]
    logged_variants = [logged.search.variant for logged in api_client.services.events.iter_searches()]
    assert Counter(logged_variants) == Counter([*expected, ""])


def test_stats_report_each_variants_click_through(api_client, visitors):
    rng = random.Random(0)
    responses = [response for responses in visitors for response in responses]
    clicked_ids = {response["search_id"] for response in responses if rng.random() < 0.5}
    events = [
        {"type": event_type, "search_id": search_id, "doc_id": "lamp"}
        for search_id in clicked_ids
        for event_type in ("click", "cart")
    ]
    api_client.post("/v1/events", json={"events": events}).raise_for_status()

    variants = api_client.get_stats()["variants"]
    assert variants.keys() == {"may/plain", "may/ours"}
    for name, stats in variants.items():
        is_clicked = [response["search_id"] in clicked_ids for response in responses if response.get("variant") == name]
        lower, upper = stats["interval"]
        assert stats["visitors"] == len(is_clicked) / 2
        assert stats["searches"] == len(is_clicked)
        assert stats["click_through"] == round(np.mean(is_clicked), 4)
        assert lower < stats["click_through"] < upper
