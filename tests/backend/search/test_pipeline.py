"""The order of the pipeline's stages, and the values that pass between them."""

import numpy as np

from trailrank.backend.search.pipeline import CandidateSelection, PendingSelection, RankingPipeline, SearchContext
from trailrank.core.context import Candidate, Context, DocumentClickStats
from trailrank.core.records import Document, Search
from trailrank.models.fusion.cascade import Ranking
from trailrank.models.protocol import Neighbors

LAMP = Document("lamp", "Lamp")
CANDLE = Document("candle", "Candle")
CANDLE_STATS = DocumentClickStats(click_count=3)


class RecordingSources:
    """A context source and a candidate source that record the calls that they receive."""

    def __init__(self, click_stats_doc_ids=("lamp", "candle")):
        self.calls = []
        self._click_stats_doc_ids = click_stats_doc_ids

    def start_context_reads(self):
        self.calls.append("start context")
        return self._wait_for_context

    def read_click_stats(self, doc_ids):
        self.calls.append("read click stats")
        return {"candle": CANDLE_STATS}

    def retrieve_matches(self):
        self.calls.append("retrieve matches")
        return [Candidate(LAMP, bm25=2.0)]

    def start_selection(self, matches, search_context):
        self.calls.append("start selection")

        def wait_for_selection():
            self.calls.append("wait for selection")
            return CandidateSelection([*matches, Candidate(CANDLE)])

        return PendingSelection(self._click_stats_doc_ids, wait_for_selection)

    def _wait_for_context(self):
        self.calls.append("wait for context")
        return SearchContext(Search("s", 0, "lamp"), Context("lamp"), Neighbors({"candle": 0.5}))


class ClickCountRanker:
    def rank(self, context, candidates):
        scores = np.array([float(candidate.click_stats.click_count) for candidate in candidates])
        return Ranking(scores, scores, {})


def test_pipeline_overlaps_each_index_read_with_a_graph_read():
    sources = RecordingSources()
    RankingPipeline(sources, sources).build_ranking_input()
    assert sources.calls == [
        "start context",
        "retrieve matches",
        "wait for context",
        "start selection",
        "read click stats",
        "wait for selection",
    ]


def test_pipeline_attaches_similarity_and_click_stats():
    sources = RecordingSources()
    ranking_input = RankingPipeline(sources, sources).build_ranking_input()
    assert ranking_input.selection.candidates == [Candidate(LAMP, 2.0), Candidate(CANDLE, 0.0, 0.5, CANDLE_STATS)]


def test_pipeline_reads_no_click_stats_if_the_selection_needs_none():
    sources = RecordingSources(click_stats_doc_ids=())
    RankingPipeline(sources, sources).build_ranking_input()
    assert "read click stats" not in sources.calls


def test_pipeline_orders_documents_by_the_rankers_scores():
    sources = RecordingSources()
    result = RankingPipeline(sources, sources).run(ClickCountRanker())
    assert result.list_ranked_documents() == [(CANDLE, 3.0), (LAMP, 0.0)]
