"""The ranking sequence that search, rank, rerank and the replay of logged searches share.

    context reads ──┐               ┌── click statistics ──┐
                    ├── selection ──┤                      ├── ranking
    index matches ──┘               └── document fetch ────┘

The pipeline fixes the order of the stages and which of them overlap. Deadlines, threads and fallbacks belong to the
sources, so a replay, whose sources have none, runs entirely on the calling thread.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from trailrank.backend.search.candidates import DocIdsBySource, attach_candidate_stats
from trailrank.core.context import Candidate, Context, DocumentClickStats
from trailrank.core.records import Document, Search
from trailrank.knowledge.expansion import Expansion
from trailrank.models.fusion.cascade import Ranking, argsort_descending
from trailrank.models.protocol import Neighbors

type Pending[T] = Callable[[], T]
"""A function that returns the result of work that may already be running in the background. It is called once."""


class SearchContext(NamedTuple):
    """What the graph and the embeddings hold for a search when it arrives."""

    search: Search
    """The search as it is to be stored, with its `session` resolved against the graph."""
    context: Context
    neighbors: Neighbors


class CandidateSelection(NamedTuple):
    """The candidates of a search, and where they came from."""

    candidates: Sequence[Candidate]
    doc_ids_by_source: DocIdsBySource = {}  # noqa: RUF012 (a NamedTuple default of a read-only type)
    expansion: Expansion | None = None
    baseline: Sequence[Candidate] = ()
    """The first page that the index alone would have returned."""


class PendingSelection(NamedTuple):
    """A selection whose document ids are known, while the documents themselves may still be in transit."""

    click_stats_doc_ids: Sequence[str]
    """The documents whose click statistics the rankers need."""
    wait: Pending[CandidateSelection]


class ContextSource(Protocol):
    """The graph and the embeddings as one search sees them: live, or as of a logged search."""

    def start_context_reads(self) -> Pending[SearchContext]: ...

    def read_click_stats(self, doc_ids: Sequence[str], /) -> Mapping[str, DocumentClickStats]:
        """Return the statistics of those of `doc_ids` that were ever clicked."""
        ...


class CandidateSource(Protocol):
    """The candidates of one search: from the index, the caller's ids, the caller's texts, or a logged list."""

    def retrieve_matches(self) -> list[Candidate]:
        """Return the candidates that do not depend on the context. This overlaps with the context reads."""
        ...

    def start_selection(self, matches: list[Candidate], search_context: SearchContext, /) -> PendingSelection:
        """Select the final candidates, given the result of `retrieve_matches` and the context."""
        ...


class Ranker(Protocol):
    def rank(self, context: Context, candidates: Sequence[Candidate], /) -> Ranking: ...


class RankingInput(NamedTuple):
    """Everything that a ranker reads. The selection's candidates have their similarity and click statistics."""

    search_context: SearchContext
    selection: CandidateSelection


class ScoredDocument(NamedTuple):
    document: Document
    score: float


class RankingResult(NamedTuple):
    search_context: SearchContext
    selection: CandidateSelection
    ranking: Ranking

    @property
    def session_id(self) -> str:
        return self.search_context.context.session_id

    def list_ranked_documents(self) -> list[ScoredDocument]:
        """Return the candidates' documents, best first. Ties keep the order of the selection."""
        scores = self.ranking.scores
        return [
            ScoredDocument(self.selection.candidates[index].document, float(scores[index]))
            for index in argsort_descending(scores)
        ]


@dataclass(frozen=True)
class RankingPipeline:
    """The stages of one search, over the sources that its route or the replay provides."""

    context_source: ContextSource
    candidate_source: CandidateSource

    def build_ranking_input(self) -> RankingInput:
        """Run every stage before the ranking. Training stops here, so its examples equal what serving ranks."""
        wait_for_context = self.context_source.start_context_reads()
        matches = self.candidate_source.retrieve_matches()
        search_context = wait_for_context()

        pending_selection = self.candidate_source.start_selection(matches, search_context)
        doc_ids = pending_selection.click_stats_doc_ids
        click_stats = self.context_source.read_click_stats(doc_ids) if doc_ids else {}
        selection = pending_selection.wait()

        candidates = attach_candidate_stats(selection.candidates, search_context.neighbors, click_stats)
        return RankingInput(search_context, selection._replace(candidates=candidates))

    def run(self, ranker: Ranker) -> RankingResult:
        search_context, selection = self.build_ranking_input()
        ranking = ranker.rank(search_context.context, selection.candidates)
        return RankingResult(search_context, selection, ranking)
