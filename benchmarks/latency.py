"""Times searches through the REST API against a pretrained MiniLM cross-encoder that scores 50 candidates.

usage: python benchmarks/latency.py URL LOG [--searches N] [--ranker R]

The server at URL holds a catalog and its history. LOG is a click log of later searches, which are sent in order, each
followed by its clicks. The server stores them, so give it a copy of the data. The two measurements are interleaved.
"""

import argparse
import statistics
import time
from collections.abc import Mapping, Sequence
from itertools import batched, islice
from pathlib import Path
from typing import Any, NamedTuple

import httpx
import numpy as np
import torch
from scorer import get_native_dtypes

from trailrank.core.records import Interaction, Search
from trailrank.core.settings import Settings
from trailrank.ingest.formats.click_log import read_click_log
from trailrank.ingest.options import ReadOptions
from trailrank.ingest.readers.rows import RejectedRow, SourceFile
from trailrank.models.encoders.cross_encoder import CrossEncoder

BASELINE_CANDIDATE_COUNT = 50
BASELINE_MAX_TOKENS = 256
SEARCHES_PER_ROUND = 50
BASELINE_QUERIES_PER_ROUND = 5
REQUEST_TIMEOUT_SECONDS = 60
COOLDOWN_SECONDS = 0.3
"""The pause after the baseline runs. torch's threads keep spinning for a while, which would slow the server."""


class TimedSearch(NamedTuple):
    latency_ms: float
    is_degraded: bool


def read_interactions_by_search(log_file: Path) -> dict[Search, list[Interaction]]:
    """Return the searches of a click log in file order, each with its interactions. Invalid rows are skipped."""
    interactions_by_search: dict[Search, list[Interaction]] = {}
    for events in read_click_log(SourceFile(log_file), ReadOptions()):
        if isinstance(events, RejectedRow):
            continue
        search = events[0]
        if isinstance(search, Search):
            interactions = interactions_by_search.setdefault(search, [])
            interactions.extend(event for event in events if isinstance(event, Interaction))
    return interactions_by_search


def post_json(client: httpx.Client, path: str, **body: Any) -> Any:
    return client.post(path, json=body).raise_for_status().json()


def replay_search(
    client: httpx.Client, search: Search, interactions: Sequence[Interaction], ranker: str
) -> TimedSearch:
    """Send `search` and then its `interactions`. Only the search is timed."""
    start_time = time.perf_counter()
    response = post_json(
        client, "/v1/search", query=search.query, ranker=ranker, user_id=search.user or None, timestamp=search.time
    )
    latency_ms = 1000 * (time.perf_counter() - start_time)

    common_fields = {"search_id": response["search_id"], "timestamp": search.time}
    events = [{**common_fields, "type": interaction.type, "doc_id": interaction.doc_id} for interaction in interactions]
    post_json(client, "/v1/events", events=events)
    return TimedSearch(latency_ms, is_degraded=bool(response["degraded"]))


def time_baselines(
    client: httpx.Client, baselines: Mapping[torch.dtype, CrossEncoder], query: str
) -> dict[torch.dtype, float]:
    """Return the milliseconds in which each baseline scores the top titles for `query`. Empty if it has too few."""
    response = post_json(client, "/v1/search", query=query, size=BASELINE_CANDIDATE_COUNT, ranker="bm25")
    titles = [hit["title"] for hit in response["hits"]]
    # This waits until the server has written that search, so that the write does not compete with the baseline.
    post_json(client, "/v1/events", events=[])
    if len(titles) < BASELINE_CANDIDATE_COUNT:
        return {}

    latency_ms_by_dtype: dict[torch.dtype, float] = {}
    for dtype, baseline in baselines.items():
        start_time = time.perf_counter()
        baseline.score(query, titles)
        latency_ms_by_dtype[dtype] = 1000 * (time.perf_counter() - start_time)
    return latency_ms_by_dtype


def print_results(
    ranker: str, timed_searches: Sequence[TimedSearch], baseline_latencies_ms: Mapping[torch.dtype, Sequence[float]]
) -> None:
    median_ms, p95_ms = np.percentile([search.latency_ms for search in timed_searches], [50, 95])
    degraded_count = sum(1 for search in timed_searches if search.is_degraded)
    print(f"{ranker} through REST: p50 {median_ms:.1f} ms, p95 {p95_ms:.1f} ms, {degraded_count} degraded")
    for dtype, latencies_ms in baseline_latencies_ms.items():
        baseline_ms = statistics.median(latencies_ms)
        time_ratio = baseline_ms / median_ms
        print(f"the cross-encoder in {dtype}: p50 {baseline_ms:.1f} ms, {time_ratio:.1f} times trailrank's")


def run_benchmark(url: str, log_file: Path, search_count: int, ranker: str) -> None:
    device = torch.device("cpu")
    baselines = {
        dtype: CrossEncoder(Settings().cross_encoder, device, dtype, BASELINE_MAX_TOKENS)
        for dtype in get_native_dtypes(device)
    }
    interactions_by_search = read_interactions_by_search(log_file)
    timed_searches: list[TimedSearch] = []
    baseline_latencies_ms: dict[torch.dtype, list[float]] = {dtype: [] for dtype in baselines}
    with httpx.Client(base_url=url, timeout=REQUEST_TIMEOUT_SECONDS, trust_env=False) as client:
        for searches in batched(islice(interactions_by_search, search_count), SEARCHES_PER_ROUND):
            timed_searches += [
                replay_search(client, search, interactions_by_search[search], ranker) for search in searches
            ]
            if len(searches) < SEARCHES_PER_ROUND:
                break
            for search in searches[-BASELINE_QUERIES_PER_ROUND:]:
                for dtype, latency_ms in time_baselines(client, baselines, search.query).items():
                    baseline_latencies_ms[dtype].append(latency_ms)
            time.sleep(COOLDOWN_SECONDS)
    print_results(ranker, timed_searches, baseline_latencies_ms)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("log", type=Path)
    parser.add_argument("--searches", type=int, default=1000)
    parser.add_argument("--ranker", default="fast")
    arguments = parser.parse_args()
    run_benchmark(arguments.url, arguments.log, arguments.searches, arguments.ranker)


if __name__ == "__main__":
    main()
