import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from tests.support.servers import wait_until
from trailrank.backend.inference.batching import MAX_QUEUE_LENGTH, BatchKey, DynamicBatcher
from trailrank.core.concurrency import get_remaining_seconds
from trailrank.core.errors import BusyError, UnavailableError

TIMEOUT_SECONDS = 60
SHORT_TIMEOUT_SECONDS = 0.2


class BlockingModel:
    """Doubles each request, after waiting for `release_event`."""

    def __init__(self):
        self.batches = []
        self.started_event = threading.Event()
        self.release_event = threading.Event()
        self.batch_key = BatchKey(self.process_batch, ("doubler",))

    def process_batch(self, model_names, requests, deadline):
        self.batches.append(list(requests))
        self.started_event.set()
        self.release_event.wait(TIMEOUT_SECONDS)
        return [2 * request for request in requests]


def echo_requests(model_names, requests, deadline):
    return requests


def echo_requests_after_deadline(model_names, requests, deadline):
    time.sleep(get_remaining_seconds(deadline) + 0.01)
    return requests


def raise_unavailable_error(model_names, requests, deadline):
    raise UnavailableError("The model is missing.")


FAST_KEY = BatchKey(echo_requests, ("fast",))
TIMEOUT_KEY = BatchKey(echo_requests_after_deadline, ("slow",))


def submit_request(batcher, batch_key, request, size=1, timeout_seconds=TIMEOUT_SECONDS):
    return batcher.submit_request(batch_key, request, size, time.monotonic() + timeout_seconds)


def occupy_thread(batcher, model):
    """Start a batch with the request 0, so that later requests stay queued until `model` is released."""
    submit_request(batcher, model.batch_key, 0)
    assert model.started_event.wait(TIMEOUT_SECONDS)


def run_batches(batcher, batch_keys):
    for batch_key in batch_keys:
        assert submit_request(batcher, batch_key, 1, timeout_seconds=SHORT_TIMEOUT_SECONDS).result(TIMEOUT_SECONDS) == 1


def is_request_accepted(batcher):
    try:
        return submit_request(batcher, FAST_KEY, 3).result(TIMEOUT_SECONDS) == 3
    except BusyError:
        return False


@pytest.fixture
def model():
    return BlockingModel()


@pytest.fixture
def create_batcher(model):
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(closing(DynamicBatcher(ThreadPoolExecutor(1), **options)))
        model.release_event.set()


def test_batcher_groups_queued_requests_by_key_up_to_the_size_limit(create_batcher, model):
    batcher = create_batcher(max_batch_size=3)
    second_key = BatchKey(model.process_batch, ("second",))
    occupy_thread(batcher, model)
    futures = [
        submit_request(batcher, second_key if request == 2 else model.batch_key, request) for request in range(1, 6)
    ]

    model.release_event.set()

    assert [future.result(TIMEOUT_SECONDS) for future in futures] == [2, 4, 6, 8, 10]
    assert model.batches == [[0], [1, 3, 4], [2], [5]]


def test_batcher_fails_a_request_that_expires_in_the_queue(create_batcher, model):
    batcher = create_batcher(max_batch_size=3)
    occupy_thread(batcher, model)
    expired_future = submit_request(batcher, model.batch_key, 1, timeout_seconds=SHORT_TIMEOUT_SECONDS)
    time.sleep(SHORT_TIMEOUT_SECONDS)

    model.release_event.set()

    assert isinstance(expired_future.exception(TIMEOUT_SECONDS), UnavailableError)
    assert model.batches == [[0]]


def test_batcher_skips_a_canceled_request(create_batcher, model):
    batcher = create_batcher(max_batch_size=3)
    occupy_thread(batcher, model)
    submit_request(batcher, model.batch_key, 1).cancel()
    future = submit_request(batcher, model.batch_key, 2)

    model.release_event.set()

    assert future.result(TIMEOUT_SECONDS) == 4
    assert model.batches == [[0], [2]]


def test_batcher_passes_a_model_error_to_the_caller(create_batcher):
    future = submit_request(create_batcher(max_batch_size=1), BatchKey(raise_unavailable_error, ("missing",)), 1)
    with pytest.raises(UnavailableError, match="missing"):
        future.result(TIMEOUT_SECONDS)


def test_batcher_rejects_a_request_when_the_queue_is_full(create_batcher, model):
    batcher = create_batcher(max_batch_size=MAX_QUEUE_LENGTH)
    occupy_thread(batcher, model)
    for request in range(MAX_QUEUE_LENGTH):
        submit_request(batcher, model.batch_key, request)
    with pytest.raises(BusyError, match="full"):
        submit_request(batcher, model.batch_key, 1)


@pytest.fixture
def calibrated_batcher(create_batcher, model):
    """An idle batcher that has measured a latency of about 0.05 seconds per unit of request size."""
    batcher = create_batcher(max_batch_size=10**9)
    threading.Timer(0.05, model.release_event.set).start()
    submit_request(batcher, model.batch_key, 1).result(TIMEOUT_SECONDS)
    model.release_event.clear()
    return batcher


def test_idle_batcher_accepts_a_request_that_is_estimated_to_time_out(calibrated_batcher, model):
    future = submit_request(calibrated_batcher, model.batch_key, 2, size=10**6)
    model.release_event.set()
    assert future.result(TIMEOUT_SECONDS) == 4


def test_busy_batcher_rejects_a_request_that_is_estimated_to_time_out(calibrated_batcher, model):
    submit_request(calibrated_batcher, model.batch_key, 2, size=10**6)
    with pytest.raises(BusyError, match="deadline"):
        submit_request(calibrated_batcher, model.batch_key, 3)


def test_batcher_has_no_cooldown_after_nonconsecutive_timeouts(create_batcher):
    batcher = create_batcher(max_batch_size=1, cooldown_factor=5)
    run_batches(batcher, [TIMEOUT_KEY, FAST_KEY, TIMEOUT_KEY])
    assert is_request_accepted(batcher)


def test_batcher_rejects_requests_for_a_cooldown_after_two_consecutive_timeouts(create_batcher):
    batcher = create_batcher(max_batch_size=1, cooldown_factor=5)
    run_batches(batcher, [TIMEOUT_KEY, TIMEOUT_KEY])
    with pytest.raises(BusyError, match="paused"):
        submit_request(batcher, FAST_KEY, 2)
    wait_until(lambda: is_request_accepted(batcher))
