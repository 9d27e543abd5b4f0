"""Running work under a deadline. Every `deadline` is a value of `time.monotonic()`."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from trailrank.core.errors import BusyError, UnavailableError


def get_remaining_seconds(deadline: float) -> float:
    """Return the time until `deadline`, or 0 if it has passed."""
    return max(deadline - time.monotonic(), 0)


def wait_for_result[T](deadline: float, future: Future[T], component_name: str) -> T:
    """Return the result of `future`, or cancel it at `deadline` and raise `UnavailableError`.

    `component_name` says in the error message what timed out.
    """
    try:
        return future.result(timeout=get_remaining_seconds(deadline))
    except TimeoutError:
        future.cancel()
        raise UnavailableError(f"The {component_name} did not respond before the deadline.") from None


class BoundedExecutor:
    """A thread pool without a queue, for the calls to one component.

    A task is rejected while all threads are busy, so a component that hangs cannot delay calls to the others.
    """

    def __init__(self, component_name: str, thread_count: int) -> None:
        self._component_name = component_name
        self._thread_count = thread_count
        self._idle_threads = threading.Semaphore(thread_count)
        self._executor = ThreadPoolExecutor(thread_count, thread_name_prefix=component_name)

    def submit[T](self, function: Callable[..., T], *arguments: Any) -> Future[T]:
        """Start `function(*arguments)`. If no thread is idle, return a future that has failed with `BusyError`."""
        if not self._idle_threads.acquire(blocking=False):
            message = f"The {self._component_name} already has {self._thread_count} calls in flight; try again."
            rejected_future = Future[T]()
            rejected_future.set_exception(BusyError(message))
            return rejected_future
        future = self._executor.submit(function, *arguments)
        future.add_done_callback(lambda _: self._idle_threads.release())
        return future

    def run_with_deadline[T](self, deadline: float, function: Callable[..., T], *arguments: Any) -> T:
        """Return `function(*arguments)`. Raises `UnavailableError` if it is rejected or not done by `deadline`."""
        if get_remaining_seconds(deadline) == 0:
            raise UnavailableError(f"The deadline passed before the {self._component_name} was called.")
        return wait_for_result(deadline, self.submit(function, *arguments), self._component_name)

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)
