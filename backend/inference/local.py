"""The inference backend that runs the models in this process. Importing this module imports torch."""

import logging
from collections.abc import Collection, Sequence

from trailrank.backend.inference.batching import BatchKey, ModelNames
from trailrank.backend.inference.bundle_watcher import BundleWatcher
from trailrank.backend.inference.embedding_sync import DocumentScanner, EmbeddingSync
from trailrank.backend.inference.model_threads import ModelThreads
from trailrank.backend.inference.protocol import BundleInfo
from trailrank.backend.stores import open_embedding_cache
from trailrank.core.concurrency import wait_for_result
from trailrank.core.context import Candidate, Context
from trailrank.core.errors import UnavailableError
from trailrank.core.records import Document
from trailrank.core.settings import Settings
from trailrank.models.embeddings.cache import EmbeddingCache
from trailrank.models.fusion.cascade import ScoresByModel
from trailrank.models.protocol import Neighbors, ScoringRequest, SessionAttention
from trailrank.models.specs import TEXT_RERANKER, group_model_names, list_served_rankers

REQUEST_OVERHEAD_CANDIDATES = 5
"""The fixed cost of a request, expressed as a number of candidates."""
MAX_TRANSIENT_EMBEDDINGS = 50_000
"""The limit on embeddings of runtime-added queries, and the limit on embeddings of documents that are not indexed."""

log = logging.getLogger(__name__)


class LocalBackend:
    """An `InferenceBackend` in which a model that fails to load disables only its own stage.

    The models of `preloaded_rankers` are loaded ahead of their first request, and so is the cross-encoder if the
    collection contains `TEXT_RERANKER`. The default is all of them.
    """

    def __init__(self, settings: Settings, preloaded_rankers: Collection[str] | None = None) -> None:
        if preloaded_rankers is None:
            preloaded_rankers = (*list_served_rankers(), TEXT_RERANKER)
        self._threads = ModelThreads()
        first_stage = self._threads.first_stage
        self.embeddings = first_stage.submit_call(_load_embeddings, settings).result()
        """The embedding cache, or `None` if the encoder failed to load."""
        self._embedding_sync = EmbeddingSync(self.embeddings, first_stage) if self.embeddings else None
        self._bundle_watcher = BundleWatcher(settings, preloaded_rankers, self._threads, self.embeddings)

    @property
    def bundle_info(self) -> BundleInfo:
        return self._bundle_watcher.active_bundle_info

    def get_bundle_info(self, version: str | None) -> BundleInfo:
        """Return the loaded bundle with `version`, for a caller in another process. It may be the previous one."""
        return self._bundle_watcher.get_bundle_info(version)

    def find_neighbors(self, query: str, deadline: float) -> Neighbors:
        if self.embeddings is None:
            raise UnavailableError("There are no embeddings, because the encoder failed to load.")
        batch_key = BatchKey(self._find_neighbors_batch, ("encoder",))
        future = self._threads.first_stage.submit_request(batch_key, query, REQUEST_OVERHEAD_CANDIDATES, deadline)
        return wait_for_result(deadline, future, "encoder")

    def score(
        self,
        bundle_info: BundleInfo,
        model_names: Sequence[str],
        context: Context,
        candidates: Sequence[Candidate],
        deadline: float,
    ) -> ScoresByModel:
        loaded_bundle = self._bundle_watcher.get_loaded_bundle(bundle_info)
        request = ScoringRequest(context, candidates)
        request_size = REQUEST_OVERHEAD_CANDIDATES + len(candidates)
        futures = []
        for group_names in group_model_names(model_names):
            batcher = self._threads.get_batcher(group_names[0])  # The models of a group have the same stage.
            batch_key = BatchKey(loaded_bundle.score_batch, group_names)
            futures.append(batcher.submit_request(batch_key, request, request_size, deadline))
        scores = {}
        for future in futures:
            scores.update(wait_for_result(deadline, future, "model"))
        return scores

    def get_attended_sessions(
        self, bundle_info: BundleInfo, context: Context, candidates: Sequence[Candidate], deadline: float
    ) -> list[SessionAttention]:
        loaded_bundle = self._bundle_watcher.get_loaded_bundle(bundle_info)
        future = self._threads.first_stage.submit_call(loaded_bundle.get_attended_sessions, context, candidates)
        return wait_for_result(deadline, future, "RNN")

    def update_documents(self, documents: Sequence[Document]) -> None:
        if self._embedding_sync:
            self._embedding_sync.update_documents(documents)

    def erase_queries(self, queries: Collection[str]) -> None:
        for loaded_bundle in self._bundle_watcher.list_loaded_bundles():
            # This runs on the rerankers' thread, so that a running batch cannot refill the caches afterward.
            self._threads.second_stage.submit_call(loaded_bundle.clear_session_caches).result()
        if embeddings := self.embeddings:
            # The lambda reads `embeddings.queries` on the model thread, where a reload replaces it.
            self._threads.first_stage.submit_call(lambda: embeddings.queries.remove(queries)).result()

    def start_watcher(self, scan_documents: DocumentScanner) -> None:
        """In the background, embed the documents that the cache lacks, and load each newly activated bundle."""

        def reload_embeddings() -> None:
            if self._embedding_sync:
                self._embedding_sync.reload_files(scan_documents)

        if self._embedding_sync:
            self._embedding_sync.start_index_scan(scan_documents)
        self._bundle_watcher.start(on_reload=reload_embeddings)

    def close(self) -> None:
        """Stop the threads, and save the document embeddings."""
        # The watcher submits work to the embedding sync, and both to the model threads, so they close in that order.
        if self._embedding_sync:
            self._embedding_sync.stop_encoding()
        self._bundle_watcher.close()
        if self._embedding_sync:
            self._embedding_sync.close()
        self._threads.close()
        if self.embeddings:
            self.embeddings.documents.save()

    def _find_neighbors_batch(
        self, _model_names: ModelNames, queries: Sequence[str], _deadline: float
    ) -> list[Neighbors]:
        embeddings = self.embeddings
        assert embeddings is not None
        embeddings.queries.evict_runtime_added(MAX_TRANSIENT_EMBEDDINGS)
        embeddings.documents.drop_unreferenced(MAX_TRANSIENT_EMBEDDINGS)
        embeddings.queries.add(queries)  # Encodes all new queries in one batch.
        return [embeddings.find_neighbors(query) for query in queries]


def _load_embeddings(settings: Settings) -> EmbeddingCache | None:
    try:
        embeddings = open_embedding_cache(settings)
    except UnavailableError as error:
        log.warning("Searching without embeddings. %s", error)
        return None
    embeddings.encoder.encode(["warm up"])
    return embeddings
