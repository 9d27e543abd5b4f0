"""Serves search, rank and rerank requests, each through `RankingPipeline` with its own candidate source."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from trailrank.backend.inference.protocol import InferenceBackend
from trailrank.backend.search.candidate_sources import CallerIdSource, CallerTextSource, IndexRetrievalSource
from trailrank.backend.search.cohere_rerank import RelevanceRanker, RerankRequest, RerankResponse, build_rerank_response
from trailrank.backend.search.concurrency_limit import ConcurrencyLimit
from trailrank.backend.search.explanation import add_explanation
from trailrank.backend.search.live_context import LiveContextSource, build_fallback_context
from trailrank.backend.search.pagination import build_unpaginated_response, read_first_page, read_next_page
from trailrank.backend.search.pipeline import CandidateSource, Ranker, RankingPipeline, RankingResult, SearchContext
from trailrank.backend.search.request_state import RequestState, create_request_state
from trailrank.backend.search.resources import SearchResources
from trailrank.backend.search.schemas import QueryRequest, RankRequest, SearchRequest, SearchResponse
from trailrank.backend.search.scoring import CascadeRanker
from trailrank.backend.services.inference_runtime import InferenceRuntime
from trailrank.backend.services.operations import remote_operation
from trailrank.core.errors import InputError
from trailrank.core.settings import Settings
from trailrank.models.protocol import Neighbors

WARM_UP_TIMEOUT_SECONDS = 5
EXTERNAL_INDEX_FIELDS = ("sort", "aggs", "highlight")
"""The fields of a search request that only an external index supports."""


class RankingService:
    """Only the index is essential to a request. Any other stage that fails is skipped, and named in `degraded`.

    The routes differ in what surrounds the pipeline: the concurrency limit applies to `search` alone, because only it
    has a cheap fallback, and `rerank` is not logged to the graph.
    """

    def __init__(self, settings: Settings, resources: SearchResources, runtime: InferenceRuntime) -> None:
        self._settings = settings
        self._resources = resources
        self._index = resources.index
        self._runtime = runtime
        self._concurrency_limit = ConcurrencyLimit(settings.deadline_ms)
        self._request_observer: Callable[[RequestState], None] | None = None

    @property
    def inference(self) -> InferenceBackend:
        """The current backend. `start_models` may replace it."""
        return self._runtime.backend

    def set_request_observer(self, observer: Callable[[RequestState], None]) -> None:
        """Call `observer` after each request that succeeds, except a request for a later page."""
        self._request_observer = observer

    def start_models(self, *, watch: bool, ranker: str | None = None) -> None:
        """Load the models of `ranker`, or of every ranker. With `watch`, also follow new bundles."""
        self._runtime.start(watch=watch, ranker=ranker)

    def check_ready(self) -> None:
        """Raise `UnavailableError` if the index is down, or if the model server is still starting."""
        self._index.count_documents()
        self._runtime.check_ready()

    def warm_up(self) -> None:
        """Run each store query once, without logging a search.

        A database server that has just started takes longer to plan its first queries than a search may wait.
        """
        request = SearchRequest(query="warm up", user_id="nobody", session_id="none", ranker="fast", expand=False)
        state = create_request_state(request, self._settings, self.inference.bundle_info)
        state.timeout_seconds = WARM_UP_TIMEOUT_SECONDS
        # The encoder would cache the query, so it is bypassed. The placeholder neighbor forces a fetch by id.
        context_source = LiveContextSource(self._resources, state, lambda _query, _deadline: Neighbors({"none": 0}))
        candidate_source = IndexRetrievalSource(self._resources, state, request)
        with state.run_optional_stage("index"):
            RankingPipeline(context_source, candidate_source).build_ranking_input()

    @remote_operation
    def search(self, request: SearchRequest) -> SearchResponse:
        """Return one page of results. If the models are not started, those that `request.ranker` needs are loaded."""
        if request.ranker != "bm25" and not self._runtime.is_started:
            self.start_models(watch=False, ranker=request.ranker)
        self._check_index_supports(request)
        if request.cursor:
            return read_next_page(self._index, request)

        is_sorted = bool(request.sort or (self._index.external and self._index.external.has_fixed_sort))
        with (
            self._track_request(request, forced_ranker="bm25" if is_sorted else None) as state,
            self._concurrency_limit.admit_request(state) as is_admitted,
        ):
            if not is_admitted:
                return self._search_in_index_order(request, state, build_fallback_context(state.search))
            if is_sorted:
                wait_for_context = self._create_context_source(state).start_context_reads()
                return self._search_in_index_order(request, state, wait_for_context())
            return self._search_with_ranking(request, state)

    def rank(self, request: RankRequest) -> SearchResponse:
        """Order the caller's candidates, and return all of them."""
        with self._track_request(request) as state:
            candidate_source = CallerIdSource(self._resources, state, request)
            result = self._run_pipeline(state, candidate_source, CascadeRanker(self.inference, state))
            response = build_unpaginated_response(state, result.session_id, result.list_ranked_documents())
            self._complete_response(request, state, result, response)
            return response

    def rerank(self, request: RerankRequest) -> RerankResponse:
        """Score the caller's texts between 0 and 1."""
        with self._track_request(request.to_query_request()) as state:
            if not request.documents:
                return build_rerank_response(request, state, np.zeros(0))
            candidate_source = CallerTextSource(self._resources, state, request.query, request.list_texts())
            result = self._run_pipeline(state, candidate_source, RelevanceRanker(CascadeRanker(self.inference, state)))
            return build_rerank_response(request, state, result.ranking.scores)

    def _search_with_ranking(self, request: SearchRequest, state: RequestState) -> SearchResponse:
        candidate_source = IndexRetrievalSource(self._resources, state, request)
        result = self._run_pipeline(state, candidate_source, CascadeRanker(self.inference, state))
        response = read_first_page(
            self._index, request, state, result.session_id, result.list_ranked_documents(), result.selection.expansion
        )
        self._complete_response(request, state, result, response)
        return response

    def _search_in_index_order(
        self, request: SearchRequest, state: RequestState, search_context: SearchContext
    ) -> SearchResponse:
        with state.time_stage("index"):
            response = read_first_page(self._index, request, state, search_context.context.session_id)
        self._log_search(search_context, response)
        return response

    @contextmanager
    def _track_request(self, request: QueryRequest, forced_ranker: str | None = None) -> Iterator[RequestState]:
        """Yield the state of a new request, and pass it to the observer if the block succeeds."""
        state = create_request_state(request, self._settings, self.inference.bundle_info, forced_ranker)
        yield state
        if self._request_observer:
            self._request_observer(state)

    def _create_context_source(self, state: RequestState) -> LiveContextSource:
        return LiveContextSource(self._resources, state, self.inference.find_neighbors)

    def _run_pipeline(self, state: RequestState, candidate_source: CandidateSource, ranker: Ranker) -> RankingResult:
        return RankingPipeline(self._create_context_source(state), candidate_source).run(ranker)

    def _complete_response(
        self, request: QueryRequest, state: RequestState, result: RankingResult, response: SearchResponse
    ) -> None:
        """Add the explanation to `response` if it was requested, and log the search."""
        if request.explain:
            add_explanation(response, result, state, self.inference)
        self._log_search(result.search_context, response)

    def _log_search(self, search_context: SearchContext, response: SearchResponse) -> None:
        search = search_context.search._replace(shown=tuple(hit.id for hit in response.hits))
        self._resources.event_writer.enqueue_search(search, response.session_id)

    def _check_index_supports(self, request: SearchRequest) -> None:
        if self._index.external:
            return
        for field in EXTERNAL_INDEX_FIELDS:
            if getattr(request, field):
                raise InputError(f"{field} works only with an existing Elasticsearch or OpenSearch index", field)
