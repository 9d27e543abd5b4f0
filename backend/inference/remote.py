"""The inference backend that calls a model server over HTTP."""

import logging
import threading
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cache
from itertools import batched

import httpx
import numpy as np
from pydantic import TypeAdapter
from pydantic_core import to_json

from trailrank.backend.inference.protocol import BundleInfo, NeighborsRequest, ScoreRequest
from trailrank.core.concurrency import BoundedExecutor, get_remaining_seconds
from trailrank.core.context import Candidate, Context
from trailrank.core.errors import AuthenticationError, BusyError, InputError, UnavailableError
from trailrank.core.records import Document
from trailrank.core.settings import Settings
from trailrank.models.fusion.cascade import ScoresByModel
from trailrank.models.protocol import Neighbors, SessionAttention

MAX_CONCURRENT_REQUESTS = 64
POLL_INTERVAL_SECONDS = 1.0
DEFAULT_TIMEOUT_SECONDS = 5
"""The timeout of a request that is not part of a search."""
ERASURE_TIMEOUT_SECONDS = 120
DOCUMENTS_PER_REQUEST = 250

log = logging.getLogger(__name__)
_get_type_adapter = cache(TypeAdapter)


class RemoteBackend:
    """An `InferenceBackend` that calls the model server at `settings.model_url` with the admin key."""

    def __init__(self, settings: Settings) -> None:
        headers = {"content-type": "application/json"}
        if settings.admin_key:
            headers["authorization"] = f"Bearer {settings.admin_key.get_secret_value()}"
        try:
            self._client = httpx.Client(base_url=settings.model_url or "", headers=headers, trust_env=False)
        except httpx.InvalidURL:
            raise InputError("TRAILRANK_MODEL_URL is not a URL; write it as http://localhost:8001.") from None
        self._executor = BoundedExecutor("model server", MAX_CONCURRENT_REQUESTS)
        self._stop_event = threading.Event()
        self.bundle_info = BundleInfo()
        self.has_responded = False
        """Whether `refresh_bundle_info` has ever succeeded."""

    def refresh_bundle_info(self) -> None:
        """Fetch the server's active bundle into `bundle_info`."""
        self.bundle_info = self._call_route("/v1/edition", None, BundleInfo, time.monotonic() + DEFAULT_TIMEOUT_SECONDS)
        self.has_responded = True

    def start_watcher(self) -> None:
        """Refresh `bundle_info` periodically on a background thread."""
        threading.Thread(target=self._poll_bundle_info, name="bundle-info-watcher", daemon=True).start()

    def find_neighbors(self, query: str, deadline: float) -> Neighbors:
        request = NeighborsRequest(query=query, timeout_seconds=get_remaining_seconds(deadline))
        return self._call_route("/v1/nearest", request, Neighbors, deadline)

    def score(
        self,
        bundle_info: BundleInfo,
        model_names: Sequence[str],
        context: Context,
        candidates: Sequence[Candidate],
        deadline: float,
    ) -> ScoresByModel:
        request = _build_score_request(bundle_info, model_names, context, candidates, deadline)
        response = self._call_route("/v1/score", request, dict[str, list[float]], deadline)
        return {model_name: np.array(scores) for model_name, scores in response.items()}

    def get_attended_sessions(
        self, bundle_info: BundleInfo, context: Context, candidates: Sequence[Candidate], deadline: float
    ) -> list[SessionAttention]:
        request = _build_score_request(bundle_info, [], context, candidates, deadline)
        return self._call_route("/v1/attention", request, list[SessionAttention], deadline)

    def update_documents(self, documents: Sequence[Document]) -> None:
        trimmed_documents = (document.trim_for_models() for document in documents)
        # A server that misses an update scans the index when it starts, and after each training run.
        with suppress(UnavailableError):
            for batch in batched(trimmed_documents, DOCUMENTS_PER_REQUEST):
                self._call_route("/v1/notice", batch, object, time.monotonic() + DEFAULT_TIMEOUT_SECONDS)

    def erase_queries(self, queries: Collection[str]) -> None:
        try:
            self._call_route("/v1/forget", list(queries), object, time.monotonic() + ERASURE_TIMEOUT_SECONDS)
        except UnavailableError as error:
            log.warning("If the model server is running, restart it to clear the user's data from memory. %s", error)

    def close(self) -> None:
        self._stop_event.set()
        self._executor.close()
        self._client.close()

    def _poll_bundle_info(self) -> None:
        is_outage_logged = False
        while not self._stop_event.wait(POLL_INTERVAL_SECONDS):
            try:
                self.refresh_bundle_info()
            except UnavailableError as error:
                if not is_outage_logged:
                    log.warning("Searching without the models. %s", error)
                is_outage_logged = True
            else:
                is_outage_logged = False

    def _call_route[T](self, path: str, body: object, response_type: type[T], deadline: float) -> T:
        # httpx's timeout applies to each read and not to their sum, so the deadline is enforced on another thread.
        content = self._executor.run_with_deadline(deadline, self._post_json, path, body, deadline)
        return _get_type_adapter(response_type).validate_json(content)

    def _post_json(self, path: str, body: object, deadline: float) -> bytes:
        try:
            response = self._client.post(path, content=to_json(body), timeout=get_remaining_seconds(deadline))
        except httpx.HTTPError as error:
            error_name = type(error).__name__
            raise UnavailableError(f"No model server responds at TRAILRANK_MODEL_URL ({error_name}).") from None
        if response.status_code in (httpx.codes.UNAUTHORIZED, httpx.codes.FORBIDDEN):
            raise AuthenticationError(
                "The model server rejected the admin key; give both servers the same TRAILRANK_ADMIN_KEY."
            )
        if response.is_error:
            error_class = BusyError if response.status_code == httpx.codes.TOO_MANY_REQUESTS else UnavailableError
            raise error_class(f"The model server responded to {path} with status {response.status_code}.")
        return response.content


def _build_score_request(
    bundle_info: BundleInfo,
    model_names: Sequence[str],
    context: Context,
    candidates: Sequence[Candidate],
    deadline: float,
) -> ScoreRequest:
    """Build the request without the document data that no model reads. Validation is left to the server, for speed."""
    return ScoreRequest.model_construct(
        version=bundle_info.version,
        model_names=list(model_names),
        context=context,
        candidates=[candidate._replace(document=candidate.document.trim_for_models()) for candidate in candidates],
        timeout_seconds=get_remaining_seconds(deadline),
    )
