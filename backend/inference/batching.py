"""Dynamic batching with deadlines: requests that wait for the same model thread run as one batch."""

import statistics
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

from trailrank.core.errors import BusyError, UnavailableError

MAX_QUEUE_LENGTH = 256
LATENCY_WINDOW = 7
"""The number of recent batches whose median latency estimates the next batch's."""
MAX_COOLDOWN_SECONDS = 10

ModelNames = tuple[str, ...]


class BatchKey[Request, Response](NamedTuple):
    """Requests with equal keys may share a batch."""

    process_batch: Callable[[ModelNames, Sequence[Request], float], Sequence[Response]]
    """Takes `model_names`, the requests and a deadline, and returns one response for each request."""
    model_names: ModelNames
    """Latency is estimated separately for each value."""


@dataclass(slots=True)
class _Job[Request, Response]:
    batch_key: BatchKey[Request, Response]
    request: Request
    size: int
    deadline: float
    future: Future[Response]


class DynamicBatcher:
    """Runs batches on `executor`, which must have one thread, and rejects requests that would miss their deadlines.

    `max_batch_size` limits the sum of the request sizes in a batch. After two consecutive batches time out, all
    requests are rejected for `cooldown_factor` times the duration of the second. Deadlines are values of
    `time.monotonic()`.
    """

    def __init__(self, executor: ThreadPoolExecutor, max_batch_size: int, cooldown_factor: float = 0) -> None:
        self._executor = executor
        self._max_batch_size = max_batch_size
        self._cooldown_factor = cooldown_factor
        self._lock = threading.Lock()
        """Guards the attributes below."""
        self._queue: list[_Job] = []
        self._busy_until: float | None = None
        """The estimated end of the running batch, or `None` if no batch is running."""
        self._cooldown_until = 0.0
        self._last_batch_timed_out = False
        self._seconds_per_unit: dict[ModelNames, deque[float]] = defaultdict(lambda: deque(maxlen=LATENCY_WINDOW))

    def submit_request[Request, Response](
        self, batch_key: BatchKey[Request, Response], request: Request, size: int, deadline: float
    ) -> Future[Response]:
        """Queue `request`, to be batched with others that have the same `batch_key`.

        `size` is in any unit that the request's cost is proportional to. Raises `BusyError` during a cooldown, if the
        queue is full, or if the estimated completion time is after `deadline`.
        """
        job = _Job(batch_key, request, size, deadline, Future[Response]())
        with self._lock:
            self._check_admission(job)
            self._queue.append(job)
        self._executor.submit(self._run_next_batch)
        return job.future

    def submit_call[Result](self, function: Callable[..., Result], *arguments: Any) -> Future[Result]:
        """Run `function(*arguments)` on the batcher's thread, between two batches. The call is never rejected."""
        return self._executor.submit(function, *arguments)

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)

    def _check_admission(self, job: _Job) -> None:
        now = time.monotonic()
        if now < self._cooldown_until:
            raise BusyError(
                f"The model queue is paused for {self._cooldown_until - now:.1f} s after 2 consecutive timeouts; "
                "raise deadline_ms or lower llm_depth."
            )
        if not self._queue and self._busy_until is None:
            return  # An idle batcher skips the estimate, so that it can measure its latency again.
        if len(self._queue) >= MAX_QUEUE_LENGTH:
            raise BusyError(f"The model queue is full, with {MAX_QUEUE_LENGTH} requests; try again.")
        start_time = max(now, self._busy_until or 0)
        if start_time + self._estimate_seconds([*self._queue, job]) > job.deadline:
            raise BusyError("The model queue is too long for the request to meet its deadline; try again.")

    def _run_next_batch(self) -> None:
        start_time = time.monotonic()
        with self._lock:
            batch = self._dequeue_batch(start_time)
            if not batch:
                return
            self._busy_until = start_time + self._estimate_seconds(batch)

        process_batch, model_names = batch[0].batch_key
        deadline = max(job.deadline for job in batch)
        # The latency is recorded first, so that a caller's next request already meets the updated state.
        try:
            responses = process_batch(model_names, [job.request for job in batch], deadline)
        except Exception as error:
            self._record_batch_end(batch, start_time, deadline)
            for job in batch:
                job.future.set_exception(error)
        else:
            self._record_batch_end(batch, start_time, deadline)
            for job, response in zip(batch, responses, strict=True):
                job.future.set_result(response)

    def _record_batch_end(self, batch: Sequence[_Job], start_time: float, deadline: float) -> None:
        """Update the latency estimate, mark the thread as idle, and start a cooldown if one is due."""
        end_time = time.monotonic()
        elapsed_seconds = end_time - start_time
        has_timed_out = end_time > deadline
        batch_size = sum(job.size for job in batch)
        with self._lock:
            self._seconds_per_unit[batch[0].batch_key.model_names].append(elapsed_seconds / batch_size)
            if has_timed_out and self._last_batch_timed_out:
                self._cooldown_until = end_time + min(self._cooldown_factor * elapsed_seconds, MAX_COOLDOWN_SECONDS)
            self._last_batch_timed_out = has_timed_out
            self._busy_until = None

    def _dequeue_batch(self, now: float) -> list[_Job]:
        """Dequeue the oldest job and the jobs that can share its batch, and discard canceled and expired jobs."""
        batch: list[_Job] = []
        deferred_jobs: list[_Job] = []
        for job in self._queue:
            has_expired = job.deadline <= now
            if batch and not has_expired and not self._can_join_batch(job, batch, now):
                deferred_jobs.append(job)
            elif not job.future.set_running_or_notify_cancel():
                continue  # The caller has canceled the request.
            elif has_expired:
                job.future.set_exception(UnavailableError("The deadline passed while the request was queued."))
            else:
                batch.append(job)
        self._queue = deferred_jobs
        return batch

    def _can_join_batch(self, job: _Job, batch: Sequence[_Job], now: float) -> bool:
        """Return whether `job` has the batch's key, fits its size limit, and makes no job miss its deadline."""
        if job.batch_key != batch[0].batch_key:
            return False
        extended_batch = [*batch, job]
        if sum(member.size for member in extended_batch) > self._max_batch_size:
            return False
        earliest_deadline = min(member.deadline for member in extended_batch)
        return now + self._estimate_seconds(extended_batch) <= earliest_deadline

    def _estimate_seconds(self, jobs: Sequence[_Job]) -> float:
        """Return the estimated run time of `jobs`. Models that have not run yet count as taking no time."""
        median_seconds_per_unit = {
            model_names: statistics.median(self._seconds_per_unit[model_names] or [0])
            for model_names in {job.batch_key.model_names for job in jobs}
        }
        return sum(job.size * median_seconds_per_unit[job.batch_key.model_names] for job in jobs)
