"""Measures the search rate at which `auto` still runs all of its models, and then sends five times that rate.

usage: python benchmarks/overload.py URL LOG [--seconds N] [--deadline-ms N] [--also URL]

The load is open-loop: searches arrive at random times, whether or not earlier ones have completed. The server at URL
stores them, so give it a copy of the data. `--also` names a model server whose memory is reported too.
"""

import argparse
import asyncio
import re
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import cycle
from pathlib import Path
from random import Random
from typing import NamedTuple

import httpx
import numpy as np
from latency import REQUEST_TIMEOUT_SECONDS, read_interactions_by_search

from trailrank.core.records import Search

CALIBRATION_SEARCH_COUNT = 60
OVERLOAD_FACTOR = 5
ROUND_COUNT = 4
"""The overload is reported in this many consecutive rounds, to show whether latency or memory grows."""
MAX_PRINTED_OUTCOMES = 4
NOT_DEGRADED = "complete"

_RESIDENT_MEMORY_PATTERN = re.compile(r"^process_resident_memory_bytes (.*)", re.MULTILINE)


class SearchResult(NamedTuple):
    latency_ms: float
    """The time from the scheduled start, so that a delay in sending the search counts too."""
    outcome: str
    """`NOT_DEGRADED`, the degraded stages joined by "+", or the HTTP status code of a failure."""


class LoadGenerator:
    """Sends `searches` to the server at `url`, and starts again from the first when they run out."""

    def __init__(self, client: httpx.AsyncClient, url: str, searches: Iterable[Search]) -> None:
        self._client = client
        self._url = url
        self._searches = cycle(searches)
        self._rng = Random(0)

    async def send_sequentially(self, search_count: int) -> list[SearchResult]:
        return [await self._send_search(time.monotonic()) for _ in range(search_count)]

    async def send_at_rate(self, searches_per_second: float, duration_seconds: float) -> list[SearchResult]:
        """Send searches at uniformly random times within `duration_seconds`, and wait for all responses."""
        start_time = time.monotonic()
        search_count = round(searches_per_second * duration_seconds)
        scheduled_times = [start_time + self._rng.uniform(0, duration_seconds) for _ in range(search_count)]
        return await asyncio.gather(*map(self._send_search, scheduled_times))

    async def _send_search(self, scheduled_time: float) -> SearchResult:
        await asyncio.sleep(scheduled_time - time.monotonic())
        search = next(self._searches)
        body = {"query": search.query, "user_id": search.user or None}
        response = await self._client.post(f"{self._url}/v1/search", json=body)
        outcome = describe_outcome(response)
        return SearchResult(1000 * (time.monotonic() - scheduled_time), outcome)


def describe_outcome(response: httpx.Response) -> str:
    if not response.is_success:
        return str(response.status_code)
    return "+".join(response.json()["degraded"]) or NOT_DEGRADED


def count_outcomes(results: Sequence[SearchResult]) -> Counter[str]:
    return Counter(result.outcome for result in results)


async def measure_capacity(generator: LoadGenerator) -> float:
    """Return the searches per second that the server completes without degradation when it gets one at a time."""
    results = await generator.send_sequentially(CALIBRATION_SEARCH_COUNT)
    outcome_counts = dict(count_outcomes(results))
    latencies_ms = [result.latency_ms for result in results if result.outcome == NOT_DEGRADED]
    if not latencies_ms:
        raise SystemExit(f"Every calibration search was degraded or failed: {outcome_counts}; raise deadline_ms.")
    searches_per_second = 1000 / float(np.mean(latencies_ms))
    print(f"one at a time: {searches_per_second:.1f} a second; {outcome_counts}")
    return searches_per_second


async def fetch_resident_megabytes(client: httpx.AsyncClient, url: str) -> float:
    response = await client.get(f"{url}/metrics")
    (resident_bytes,) = _RESIDENT_MEMORY_PATTERN.findall(response.text)
    return float(resident_bytes) / 2**20


async def run_benchmark(
    url: str, log_file: Path, duration_seconds: float, deadline_ms: int, model_server_urls: Sequence[str]
) -> None:
    limits = httpx.Limits(max_connections=None)
    async with httpx.AsyncClient(timeout=REQUEST_TIMEOUT_SECONDS, trust_env=False, limits=limits) as client:
        generator = LoadGenerator(client, url, read_interactions_by_search(log_file))
        searches_per_second = OVERLOAD_FACTOR * await measure_capacity(generator)
        for _ in range(ROUND_COUNT):
            results = await generator.send_at_rate(searches_per_second, duration_seconds / ROUND_COUNT)
            median_ms, p99_ms = np.percentile([result.latency_ms for result in results], [50, 99])
            megabytes = [await fetch_resident_megabytes(client, server_url) for server_url in (url, *model_server_urls)]
            memory = ", ".join(f"{server_megabytes:.0f} MB" for server_megabytes in megabytes)
            outcome_counts = dict(count_outcomes(results).most_common(MAX_PRINTED_OUTCOMES))
            print(
                f"{searches_per_second:.0f} a second: p50 {median_ms:.0f} ms, p99 {p99_ms:.0f} ms"
                f" = {p99_ms / deadline_ms:.2f} deadlines; {memory}; {outcome_counts}"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("log", type=Path)
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--deadline-ms", type=int, default=500)
    parser.add_argument("--also", action="append", default=[])
    arguments = parser.parse_args()
    asyncio.run(run_benchmark(arguments.url, arguments.log, arguments.seconds, arguments.deadline_ms, arguments.also))


if __name__ == "__main__":
    main()
