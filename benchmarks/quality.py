"""Compares the trained SGR reranker with its untrained backbone and with BM25, all on the same candidates.

usage: python benchmarks/quality.py DATA SINCE [--searches N]

DATA is a data directory whose active bundle has seen no search from the time SINCE on.
"""

import argparse
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from ranking_metrics import compute_metric, format_estimate
from replayed_examples import replay_unseen_searches

from trailrank.backend.evaluation.dataset import EvaluationQuery
from trailrank.backend.evaluation.rankers import RankFunction, rank_by_bm25, rank_by_scores
from trailrank.backend.evaluation.significance import VisitorBootstrap
from trailrank.backend.search.candidates import fetch_by_ids, list_doc_ids
from trailrank.backend.stores import open_index
from trailrank.core.context import Example
from trailrank.core.records import Document
from trailrank.core.sessions import get_visitor_id
from trailrank.core.settings import Settings
from trailrank.core.text import split_words
from trailrank.models.bundle import Bundle
from trailrank.models.device import resolve_device
from trailrank.models.protocol import ScoringRequest
from trailrank.models.sgr.scorer import SgrScorer
from trailrank.retrieval.embedded.index import EmbeddedIndex

HOST_NAME_STOP_WORDS = ("www", "com")


def iter_rankers(settings: Settings, bundle: Bundle) -> Iterator[tuple[str, RankFunction]]:
    """Yield each ranker with its name, loading it only when it is requested. The first one is the reference."""
    device, dtype = resolve_device(settings.models)

    def load_sgr_ranker(adapter_directory: Path | None) -> RankFunction:
        scorer = SgrScorer(bundle.manifest.llm, adapter_directory, device, dtype, bundle.manifest.sgr_config.prompt)
        return partial(rank_by_sgr, scorer)

    yield f"trained, {dtype}", load_sgr_ranker(bundle.adapter_directory)
    yield "untrained backbone", load_sgr_ranker(None)
    yield "BM25", rank_by_bm25
    with TemporaryDirectory() as index_directory, closing(EmbeddedIndex(Path(index_directory))) as host_name_index:
        host_name_index.upsert(read_host_name_documents(settings))
        yield "BM25 without www and com", partial(rank_by_host_name, host_name_index)


def rank_by_sgr(scorer: SgrScorer, example: Example) -> list[str]:
    return rank_by_scores(example, scorer.score([ScoringRequest(example.context, example.candidates)]))


def rank_by_host_name(host_name_index: EmbeddedIndex, example: Example) -> list[str]:
    """Rank by BM25 on normalized host names.

    Where titles are host names, this is a stronger baseline than trailrank's index, which has no rule for them.
    """
    query = normalize_host_name(example.context.query)
    return list_doc_ids(fetch_by_ids(host_name_index, list_doc_ids(example.candidates), query=query))


def read_host_name_documents(settings: Settings) -> list[Document]:
    with closing(open_index(settings)) as index:
        return [Document(document.id, normalize_host_name(document.title)) for document in index.scan()]


def normalize_host_name(text: str) -> str:
    """Concatenate the words of `text` other than `HOST_NAME_STOP_WORDS`."""
    return "".join(word for word in split_words(text) if word not in HOST_NAME_STOP_WORDS)


def has_clicked_candidate(query: EvaluationQuery) -> bool:
    return any(candidate.document.id in query.grades for candidate in query.example.candidates)


def run_benchmark(settings: Settings, since: str, search_count: int) -> None:
    bundle, evaluation = replay_unseen_searches(settings, since, search_count)
    queries = evaluation.queries
    print(f"{len(queries)} searches, a clicked document among the candidates in {evaluation.summary.recall:.1%}")

    bootstrap = VisitorBootstrap([get_visitor_id(query.attributes.search) for query in queries])
    judgments = [query.grades for query in queries]
    reference_values = None
    for name, rank_example in iter_rankers(settings, bundle):
        # A search without a clicked candidate scores 0 in any order, so it is not ranked.
        run = [rank_example(query.example) if has_clicked_candidate(query) else [] for query in queries]
        values = compute_metric("MRR@10", judgments, run)
        if reference_values is None:
            reference_values = values
        difference = format_estimate(bootstrap.estimate_mean(reference_values - values), "+.4f")
        print(f"{name:36} MRR@10 {values.mean():.4f}  the first leads by {difference}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("since")
    parser.add_argument("--searches", type=int, default=1000)
    arguments = parser.parse_args()
    run_benchmark(Settings(data=arguments.data), arguments.since, arguments.searches)


if __name__ == "__main__":
    main()
