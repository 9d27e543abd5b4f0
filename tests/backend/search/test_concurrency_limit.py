import time
from contextlib import ExitStack

import pytest

from trailrank.backend.inference.protocol import BundleInfo
from trailrank.backend.search.concurrency_limit import MIN_LIMIT, ConcurrencyLimit
from trailrank.backend.search.request_state import RequestState
from trailrank.core.records import Search

MAX_LIMIT = 10
REQUEST_COUNT = 12
ELAPSED_SECONDS = 30
MISSED_TIMEOUT_SECONDS = 20
MET_TIMEOUT_SECONDS = 60


@pytest.fixture
def limit():
    return ConcurrencyLimit(deadline_ms=300)


def create_state(timeout_seconds, timeout_multiplier=1):
    """Return the state of a request that started `ELAPSED_SECONDS` ago."""
    return RequestState(
        Search("id", 0, "query"),
        timeout_seconds,
        BundleInfo(),
        ranker="auto",
        rerank_depth=10,
        expansion_strategy=None,
        start_time=time.monotonic() - ELAPSED_SECONDS,
        timeout_multiplier=timeout_multiplier,
    )


def admit_concurrently(limit, states):
    with ExitStack() as in_flight:
        return [in_flight.enter_context(limit.admit_request(state)) for state in states]


def count_admitted(limit, timeout_seconds, timeout_multiplier=1):
    """Run `REQUEST_COUNT` concurrent requests, and return how many were admitted."""
    states = [create_state(timeout_seconds, timeout_multiplier) for _ in range(REQUEST_COUNT)]
    return admit_concurrently(limit, states).count(True)


def test_limit_marks_the_requests_beyond_it_as_overloaded(limit):
    states = [create_state(MET_TIMEOUT_SECONDS) for _ in range(REQUEST_COUNT)]
    assert admit_concurrently(limit, states) == [True] * MAX_LIMIT + [False] * 2
    assert [state.degraded for state in states] == [[]] * MAX_LIMIT + [["overload"]] * 2


def test_limit_decreases_after_missed_deadlines(limit):
    assert count_admitted(limit, MISSED_TIMEOUT_SECONDS) == MAX_LIMIT
    assert count_admitted(limit, MET_TIMEOUT_SECONDS) == MIN_LIMIT == 4


def test_limit_is_unchanged_by_requests_within_an_extended_timeout(limit):
    assert count_admitted(limit, MISSED_TIMEOUT_SECONDS, timeout_multiplier=3) == MAX_LIMIT
    assert count_admitted(limit, MET_TIMEOUT_SECONDS) == MAX_LIMIT


def test_limit_recovers_after_met_deadlines(limit):
    count_admitted(limit, MISSED_TIMEOUT_SECONDS)
    for _ in range(40):
        count_admitted(limit, MET_TIMEOUT_SECONDS)
    assert count_admitted(limit, MET_TIMEOUT_SECONDS) == MAX_LIMIT
