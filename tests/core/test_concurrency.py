import threading
import time
from concurrent.futures import Future
from contextlib import closing

import pytest

from tests.support.servers import wait_until
from trailrank.core.concurrency import BoundedExecutor, wait_for_result
from trailrank.core.errors import BusyError, UnavailableError

THREAD_COUNT = 2
TIMEOUT_SECONDS = 60


@pytest.fixture
def executor():
    with closing(BoundedExecutor("store", THREAD_COUNT)) as executor:
        yield executor


@pytest.fixture
def release_event():
    event = threading.Event()
    yield event
    event.set()


def saturate_executor(executor, release_event):
    return [executor.submit(release_event.wait, TIMEOUT_SECONDS) for _ in range(THREAD_COUNT)]


def test_bounded_executor_rejects_tasks_when_saturated(executor, release_event):
    saturate_executor(executor, release_event)
    with pytest.raises(BusyError):
        executor.run_with_deadline(time.monotonic() + TIMEOUT_SECONDS, int)


def test_bounded_executor_accepts_tasks_again_when_threads_are_idle(executor, release_event):
    futures = saturate_executor(executor, release_event)
    assert isinstance(executor.submit(int).exception(), BusyError)

    release_event.set()

    assert all(future.result() for future in futures)
    wait_until(lambda: executor.submit(int).exception() is None)


def test_bounded_executor_does_not_start_a_task_after_its_deadline(executor):
    calls = []
    with pytest.raises(UnavailableError, match="store"):
        executor.run_with_deadline(time.monotonic() - 1, calls.append, "call")
    assert calls == []


def test_wait_for_result_cancels_the_future_at_the_deadline():
    future = Future()
    with pytest.raises(UnavailableError, match="index"):
        wait_for_result(time.monotonic(), future, "index")
    assert future.cancelled()
