"""Loading the active bundle, and replacing it without downtime when another one is activated."""

import logging
import threading
import time
from collections.abc import Callable, Collection
from weakref import WeakKeyDictionary

from trailrank.backend.inference.model_threads import ModelThreads
from trailrank.backend.inference.protocol import BundleInfo
from trailrank.backend.stores import open_bundle_store
from trailrank.core.errors import TrailrankError, UnavailableError
from trailrank.core.settings import Settings
from trailrank.models.bundle import Bundle
from trailrank.models.device import resolve_rerank_depth
from trailrank.models.embeddings.cache import EmbeddingCache
from trailrank.models.loaded_bundle import WARM_UP_REQUEST, LoadedBundle
from trailrank.models.specs import TEXT_RERANKER

POLL_INTERVAL_SECONDS = 1.0
RETRY_INTERVAL_SECONDS = 10
PREVIOUS_BUNDLE_RETENTION_SECONDS = 30
"""A replaced bundle stays loaded this long, for the API processes that have not yet seen the new version."""

log = logging.getLogger(__name__)


class BundleWatcher:
    """Holds the loaded bundles. The constructor loads the active one, and `start` polls for later ones.

    The models of the `preloaded_rankers` are loaded and warmed up before their bundle serves a request. That
    collection may also contain `TEXT_RERANKER`. Other models are loaded on first use.
    """

    def __init__(
        self,
        settings: Settings,
        preloaded_rankers: Collection[str],
        threads: ModelThreads,
        embeddings: EmbeddingCache | None,
    ) -> None:
        self._model_settings = settings.models
        self._bundle_store = open_bundle_store(settings)
        self._preloaded_rankers = preloaded_rankers
        self._threads = threads
        self._embeddings = embeddings
        self._stop_event = threading.Event()
        self._polling_thread: threading.Thread | None = None
        self._last_attempted_version: str | None = None
        # A request holds its `BundleInfo`, so weak keys free a replaced bundle when its last request ends.
        self._loaded_bundles = WeakKeyDictionary[BundleInfo, LoadedBundle]()
        self.active_bundle_info = BundleInfo()
        self._previous_bundle_info = self.active_bundle_info
        self._last_swap_time = 0.0
        if not self._reload_if_changed():
            self._activate_bundle(None)

    def get_loaded_bundle(self, bundle_info: BundleInfo) -> LoadedBundle:
        return self._loaded_bundles[bundle_info]

    def list_loaded_bundles(self) -> list[LoadedBundle]:
        return list(self._loaded_bundles.values())

    def get_bundle_info(self, version: str | None) -> BundleInfo:
        """Return the active or the previous bundle, whichever has `version`, or else raise `UnavailableError`."""
        for bundle_info in (self.active_bundle_info, self._previous_bundle_info):
            if bundle_info.version == version and bundle_info in self._loaded_bundles:
                return bundle_info
        raise UnavailableError(f"The bundle {version} is not loaded; {self.active_bundle_info.version} is.")

    def start(self, on_reload: Callable[[], None]) -> None:
        """Poll for a new active bundle on a background thread, which calls `on_reload` after each swap."""
        self._polling_thread = threading.Thread(target=self._poll, args=[on_reload], name="bundle-watcher", daemon=True)
        self._polling_thread.start()

    def close(self) -> None:
        self._stop_event.set()
        if self._polling_thread:
            self._polling_thread.join()

    def _poll(self, on_reload: Callable[[], None]) -> None:
        wait_seconds = POLL_INTERVAL_SECONDS
        while not self._stop_event.wait(wait_seconds):
            if time.monotonic() - self._last_swap_time > PREVIOUS_BUNDLE_RETENTION_SECONDS:
                self._previous_bundle_info = self.active_bundle_info
            wait_seconds = POLL_INTERVAL_SECONDS
            try:
                if self._reload_if_changed():
                    on_reload()
            except Exception:
                # The cause, such as a GPU that is out of memory, may be temporary.
                log.exception("Loading the new bundle failed; retrying in %d s.", RETRY_INTERVAL_SECONDS)
                self._last_attempted_version = None
                wait_seconds = RETRY_INTERVAL_SECONDS

    def _reload_if_changed(self) -> bool:
        """Load the store's active version, and return whether it was swapped in. An invalid one is not retried."""
        version = self._bundle_store.get_active_version()
        if version in (self._last_attempted_version, self.active_bundle_info.version):
            return False
        self._last_attempted_version = version
        try:
            self._activate_bundle(self._bundle_store.open_bundle(version) if version else None)
        except TrailrankError as error:
            log.warning("Searching without the new bundle. %s", error)
            return False
        return True

    def _activate_bundle(self, bundle: Bundle | None) -> None:
        """Serve `bundle` from now on. With `None`, serve only the models that need no training."""
        loaded_bundle = LoadedBundle(self._model_settings, bundle, self._embeddings)
        is_replacement = bundle is not None and self.active_bundle_info.version is not None
        self._preload_models(loaded_bundle, is_replacement=is_replacement)
        bundle_info = BundleInfo(
            version=loaded_bundle.version,
            cascades=loaded_bundle.cascades,
            rerank_depth=resolve_rerank_depth(self._model_settings),
            prompt_style=bundle.manifest.sgr_config.prompt if bundle else "graph",
        )
        # Requests read `active_bundle_info` without a lock, so it is assigned last.
        self._loaded_bundles[bundle_info] = loaded_bundle
        self._previous_bundle_info = self.active_bundle_info
        self._last_swap_time = time.monotonic()
        self.active_bundle_info = bundle_info

    def _preload_models(self, loaded_bundle: LoadedBundle, *, is_replacement: bool) -> None:
        """Load and warm up the models of the preloaded rankers.

        A model that fails to load is logged and skipped. With `is_replacement`, the failure of a model that a ranker
        requires raises `UnavailableError` instead, so that the working bundle stays active.
        """
        required_models = loaded_bundle.get_required_models(self._preloaded_rankers)
        model_names = set(required_models)
        if TEXT_RERANKER in self._preloaded_rankers:
            model_names.add(TEXT_RERANKER)
        for model_name in model_names:
            try:
                self._warm_up_model(loaded_bundle, model_name)
            except UnavailableError as error:
                if is_replacement and model_name in required_models:
                    raise
                log.warning("Searching without the %s model. %s", model_name, error)

    def _warm_up_model(self, loaded_bundle: LoadedBundle, model_name: str) -> None:
        # Loading takes seconds, so it runs on this thread while the model threads continue to serve requests.
        loaded_bundle.get_scorer(model_name)
        batcher = self._threads.get_batcher(model_name)
        context, candidates = WARM_UP_REQUEST
        batcher.submit_call(loaded_bundle.score, [model_name], context, candidates).result()
