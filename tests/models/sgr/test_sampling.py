from random import Random

import pytest

from trailrank.core.context import Candidate, Context, Example, SessionTurn
from trailrank.core.records import Document
from trailrank.models.sgr.config import SgrConfig
from trailrank.models.sgr.sampling import sample_edge_prediction, sample_ranking_list

EARLIER_CLICK = Document("earlier", "earlier click")
FIRST_CLICK = Document("first", "first click")
SECOND_CLICK = Document("second", "second click")
UNCLICKED = Document("unclicked", "unclicked")


@pytest.fixture(scope="module")
def edge_examples():
    """Samples from a search with two clicks, whose query also had a click earlier in the session."""
    turns = (SessionTurn("current query", (EARLIER_CLICK,)), SessionTurn("previous query"))
    candidates = [Candidate(document) for document in (EARLIER_CLICK, FIRST_CLICK, SECOND_CLICK, UNCLICKED)]
    example = Example(Context("current query", turns=turns), candidates, clicks=(FIRST_CLICK, SECOND_CLICK))
    return [sample_edge_prediction(example, "unrelated query", Random(seed)) for seed in range(30)]


def test_sample_ranking_list_prefers_shown_negatives():
    candidates = [Candidate(Document(f"d{index}", "x")) for index in range(200)]
    example = Example(Context("x"), candidates, clicks=(Document("d0", "x"),), shown=("d0", "d1", "d2"))

    ranking_list = sample_ranking_list(example, SgrConfig(), Random(0))

    negative_ids = [document.id for document in ranking_list.negatives]
    assert [document.id for document in ranking_list.positives] == ["d0"]
    assert set(negative_ids[:2]) == {"d1", "d2"}
    assert len(set(negative_ids)) == 7


def test_sample_edge_prediction_excludes_current_clicks_from_history(edge_examples):
    history_texts = set()
    for history_edges, _, _ in edge_examples:
        for edge in history_edges:
            history_texts.update((edge.source.text, edge.target.text))

    assert history_texts.isdisjoint({"first click", "second click"})


def test_sample_edge_prediction_excludes_edge_from_history(edge_examples):
    for history_edges, edge, _ in edge_examples:
        assert edge not in history_edges


def test_negative_edge_has_same_source_and_kind(edge_examples):
    for example in edge_examples:
        assert example.negative_edge.source == example.edge.source
        assert example.negative_edge.kind == example.edge.kind


def test_negative_edge_targets_unconnected_node(edge_examples):
    # Each entry is the source, the true target and the negative target.
    valid_samples = {
        ("previous query", "current query", "unrelated query"),
        ("current query", "first click", "unclicked"),
        ("current query", "second click", "unclicked"),
        ("first click", "second click", "earlier click"),
        ("first click", "second click", "unclicked"),
        ("second click", "first click", "earlier click"),
        ("second click", "first click", "unclicked"),
    }

    for _, edge, negative_edge in edge_examples:
        assert (edge.source.text, edge.target.text, negative_edge.target.text) in valid_samples
