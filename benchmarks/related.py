"""Times related terms against the index's bare aggregation, for rare and for common words.

usage: python benchmarks/related.py

It reads the index that the settings name. The baseline is the one aggregation that discovers the terms, prebuilt and
sent through the same client. Each side gets each word once, in alternating order, so that no cache favors either.
"""

import statistics
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from typing import NamedTuple

from trailrank.backend.stores import open_index
from trailrank.core.settings import load_settings
from trailrank.core.text import split_words
from trailrank.knowledge.related import find_related_terms
from trailrank.knowledge.schemas import RelatedRequest
from trailrank.retrieval.elasticsearch.term_counter import ServerTermCounter
from trailrank.retrieval.embedded.term_counter import EmbeddedTermCounter, build_words_aggregation
from trailrank.retrieval.expressions import ALL_TEXT_FIELDS, MATCH_ALL, Phrase
from trailrank.retrieval.protocol import Index, TermCounter, TermCountRequest


class FrequencyBand(NamedTuple):
    """The words that occur in between `min_fraction` and `max_fraction` of the documents."""

    name: str
    min_fraction: float
    max_fraction: float


FREQUENCY_BANDS = (
    FrequencyBand("rare", 0.001, 0.003),
    FrequencyBand("medium", 0.01, 0.03),
    FrequencyBand("common", 0.05, 0.5),
)
WARMUP_WORD_COUNT = 20
TIMED_WORD_COUNT = 60

# The baseline's parameters are those that a default `RelatedRequest` passes to the index.
TERM_LIMIT = 11
MIN_DOCUMENT_COUNT = 2


def prepare_bare_aggregation(counter: TermCounter, word: str) -> Callable[[], object]:
    """Return a call of the search engine that discovers the terms in the documents that contain `word`.

    It uses the private client of `counter`, so that it bypasses all of trailrank's counting and scoring.
    """
    foreground = Phrase(ALL_TEXT_FIELDS, word)
    if isinstance(counter, EmbeddedTermCounter):
        query = counter._query_builder.build_filter(foreground)
        return partial(counter._searcher.aggregate, query, build_words_aggregation(ALL_TEXT_FIELDS, MIN_DOCUMENT_COUNT))

    assert isinstance(counter, ServerTermCounter)
    request = TermCountRequest(
        field=ALL_TEXT_FIELDS,
        domain=foreground,
        foreground=foreground,
        background=MATCH_ALL,
        limit=TERM_LIMIT,
        min_count=MIN_DOCUMENT_COUNT,
    )
    body = counter.build_discovery_body(request)
    return partial(counter._client.search, counter._index_name, body, request_cache=False)


def request_related_terms(index: Index, word: str) -> None:
    find_related_terms(index.get_term_counter(), RelatedRequest(query=word))


def measure_milliseconds(function: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    function()
    return 1000 * (time.perf_counter() - start_time)


def count_document_frequencies(index: Index) -> Counter[str]:
    frequencies = Counter[str]()
    for document in index.scan():
        frequencies.update(set(split_words(document.text)))
    return frequencies


def compare_latencies(index: Index, band_name: str, words: Sequence[str]) -> None:
    """Print the median latency of each side for `words`, of which the first `WARMUP_WORD_COUNT` are not counted."""
    related_latencies_ms: list[float] = []
    baseline_latencies_ms: list[float] = []
    for word_index, word in enumerate(words):
        sides = [
            (partial(request_related_terms, index, word), related_latencies_ms),
            (prepare_bare_aggregation(index.get_term_counter(), word), baseline_latencies_ms),
        ]
        if word_index % 2 == 0:
            sides.reverse()
        for function, latencies_ms in sides:
            latencies_ms.append(measure_milliseconds(function))

    related_ms = statistics.median(related_latencies_ms[WARMUP_WORD_COUNT:])
    baseline_ms = statistics.median(baseline_latencies_ms[WARMUP_WORD_COUNT:])
    print(
        f"{band_name:9} related terms {related_ms:7.2f} ms, the bare aggregation {baseline_ms:7.2f} ms:"
        f" {related_ms / baseline_ms:.2f} times"
    )


def main() -> None:
    with closing(open_index(load_settings())) as index:
        document_count = index.count_documents()
        frequencies = count_document_frequencies(index)
        first_request_ms = measure_milliseconds(partial(request_related_terms, index, "first"))
        print(f"{document_count} documents; the first request took {first_request_ms:.0f} ms")
        for band in FREQUENCY_BANDS:
            words = [
                word
                for word, frequency in frequencies.items()
                if band.min_fraction <= frequency / document_count <= band.max_fraction
            ]
            compare_latencies(index, band.name, words[: WARMUP_WORD_COUNT + TIMED_WORD_COUNT])


if __name__ == "__main__":
    main()
