"""Times a session's next SGR request with and without its previous prompt in the key-value cache.

usage: python benchmarks/sessions.py [--llm NAME] [--sessions N]
"""

import argparse
import statistics
from dataclasses import replace
from random import Random
from typing import NamedTuple

from scorer import TimedScores, generate_request, time_scoring

from trailrank.core.context import Context
from trailrank.core.settings import Settings
from trailrank.models.device import resolve_device, resolve_rerank_depth
from trailrank.models.protocol import ScoringRequest
from trailrank.models.sgr.scorer import SgrScorer


class SessionResult(NamedTuple):
    previous: TimedScores
    """The session's previous request, which fills the cache."""
    cached: TimedScores
    uncached: TimedScores


def measure_session(scorer: SgrScorer, request: ScoringRequest, session_id: str) -> SessionResult:
    """Time the search before `request`, then `request` in the same session, and then in a new session."""

    def time_context(context: Context) -> TimedScores:
        return time_scoring(lambda timed: scorer.score([timed]).tolist(), request._replace(context=context))

    context = replace(request.context, session_id=session_id)
    *earlier_turns, previous_turn = context.turns
    return SessionResult(
        previous=time_context(replace(context, query=previous_turn.query, turns=tuple(earlier_turns))),
        cached=time_context(context),
        uncached=time_context(replace(context, session_id=f"uncached {session_id}")),
    )


def run_benchmark(llm: str, session_count: int) -> None:
    settings = Settings()
    device, dtype = resolve_device(settings.models)
    scorer = SgrScorer(llm, None, device, dtype, cache_bytes=settings.prefix_cache_mb << 20)
    rerank_depth = resolve_rerank_depth(settings.models)
    rng = Random(0)
    measure_session(scorer, generate_request(rng, rerank_depth), "warmup")
    results = [
        measure_session(scorer, generate_request(rng, rerank_depth), str(index)) for index in range(session_count)
    ]

    previous_ms = 1000 * statistics.median(result.previous.seconds for result in results)
    cached_ms = 1000 * statistics.median(result.cached.seconds for result in results)
    uncached_ms = 1000 * statistics.median(result.uncached.seconds for result in results)
    print(f"first request {previous_ms:.0f} ms; next request {cached_ms:.0f} ms cached, {uncached_ms:.0f} ms uncached")

    differences: list[float] = []
    for result in results:
        score_pairs = zip(result.cached.scores, result.uncached.scores, strict=True)
        differences += [abs(cached_score - uncached_score) for cached_score, uncached_score in score_pairs]
    print(f"score difference: mean {statistics.mean(differences):.2g}, maximum {max(differences):.2g}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llm", default=Settings().llm)
    parser.add_argument("--sessions", type=int, default=15)
    arguments = parser.parse_args()
    run_benchmark(arguments.llm, arguments.sessions)


if __name__ == "__main__":
    main()
