"""An adaptive limit on how many searches a process ranks at once. The others get the index's order, which is cheap."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from trailrank.backend.search.request_state import RequestState

CPU_MS_PER_SEARCH = 30
"""The approximate cost of one ranked search on a fast processor."""
MIN_LIMIT = 4
LIMIT_DECREASE_FACTOR = 0.8
LIMIT_INCREMENT = 0.05


class ConcurrencyLimit:
    """The limit decreases multiplicatively when a search misses its deadline, and increases additively otherwise.

    Every stage times out before the request's deadline, so a search misses it only when it waits for the processor.
    """

    def __init__(self, deadline_ms: int) -> None:
        self._max_limit = max(MIN_LIMIT, deadline_ms / CPU_MS_PER_SEARCH)
        self._limit = self._max_limit
        self._in_flight = 0
        self._lock = threading.Lock()

    @contextmanager
    def admit_request(self, state: RequestState) -> Iterator[bool]:
        """Yield whether the request may be ranked. A rejected request gets `overload` in `degraded`."""
        if not self._try_acquire():
            state.mark_degraded("overload")
            yield False
            return
        try:
            yield True
        finally:
            self._release(is_timed_out=time.monotonic() > state.get_deadline(state.timeout_multiplier))

    def _try_acquire(self) -> bool:
        with self._lock:
            if self._in_flight + 1 > self._limit:
                return False
            self._in_flight += 1
            return True

    def _release(self, *, is_timed_out: bool) -> None:
        with self._lock:
            self._in_flight -= 1
            if is_timed_out:
                self._limit = max(self._limit * LIMIT_DECREASE_FACTOR, MIN_LIMIT)
            else:
                self._limit = min(self._limit + LIMIT_INCREMENT, self._max_limit)
