"""The life cycle of a process's inference backend."""

import time
from contextlib import ExitStack, suppress

from trailrank.backend.inference.protocol import InactiveBackend, InferenceBackend
from trailrank.backend.inference.remote import RemoteBackend
from trailrank.backend.stores import open_bundle_store
from trailrank.core.errors import UnavailableError
from trailrank.core.settings import Settings
from trailrank.retrieval.protocol import Index

MODEL_SERVER_STARTUP_SECONDS = 120


class InferenceRuntime:
    """Holds the current backend: the model server's client if `model_url` is set, and otherwise the local models.

    The local models take seconds to load, which most commands do not need, so they are inactive until `start`.
    """

    def __init__(self, settings: Settings, index: Index) -> None:
        self._settings = settings
        self._index = index
        self._start_time: float | None = None
        self._exit_stack = ExitStack()
        self._remote_backend: RemoteBackend | None = None
        self.backend: InferenceBackend = InactiveBackend()
        if settings.model_url:
            self._remote_backend = RemoteBackend(settings)
            self._exit_stack.callback(self._remote_backend.close)
            self.backend = self._remote_backend

    @property
    def is_started(self) -> bool:
        return self._start_time is not None

    def start(self, *, watch: bool, ranker: str | None) -> None:
        """Load the models of `ranker`, or of all rankers. With `watch`, also follow new bundles in the background."""
        self._start_time = time.monotonic()
        if self._remote_backend:
            with suppress(UnavailableError):
                self._remote_backend.refresh_bundle_info()
            if watch:
                self._remote_backend.start_watcher()
            return

        # This imports torch.
        from trailrank.backend.inference.local import LocalBackend

        local_backend = LocalBackend(self._settings, [ranker]) if ranker else LocalBackend(self._settings)
        self._exit_stack.callback(local_backend.close)
        self.backend = local_backend
        if watch:
            local_backend.start_watcher(self._index.scan)

    def get_model_version(self) -> str | None:
        """Return the version of the bundle that is being served or, before `start`, of the one that would be."""
        if self.is_started:
            return self.backend.bundle_info.version
        return open_bundle_store(self._settings).get_active_version()

    def check_ready(self) -> None:
        """Raise `UnavailableError` while the model server has not responded yet.

        Search also works without the models, so this stops raising `MODEL_SERVER_STARTUP_SECONDS` after `start`.
        """
        if self._start_time is None or not self._remote_backend or self._remote_backend.has_responded:
            return
        if time.monotonic() - self._start_time < MODEL_SERVER_STARTUP_SECONDS:
            raise UnavailableError("The model server has not responded yet.")

    def close(self) -> None:
        self._exit_stack.close()
