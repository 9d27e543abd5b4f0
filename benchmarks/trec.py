"""Reranks the TREC Session Track's result pages, which have rich text and few clicks, in folds by topic.

usage: python benchmarks/trec.py SESSIONS_XML QRELS TOPICS [--folds N] [--budget SECONDS]

Each fold trains on the clicks of the other topics; no relevance grade is used in training. The test set is the pages
that follow an earlier query of their session and show a relevant result.
"""

import argparse
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from ranking_metrics import compute_metric, format_estimate
from replayed_examples import ignore_progress

from trailrank.backend.evaluation.config import EvaluationConfig
from trailrank.backend.evaluation.dataset import EvaluationQuery
from trailrank.backend.evaluation.metrics import Run
from trailrank.backend.evaluation.rankers import CROSS_ENCODER_MAX_TOKENS, rank_by_scores
from trailrank.backend.evaluation.runner import Evaluation, run_evaluation
from trailrank.backend.evaluation.significance import VisitorBootstrap
from trailrank.backend.jobs.ingest import ingest_rows
from trailrank.backend.jobs.reproduce import TEST_START_MS
from trailrank.backend.training.config import TrainingConfig
from trailrank.backend.training.pipeline import train_bundle
from trailrank.core.records import LogEntry, Search
from trailrank.core.settings import Settings
from trailrank.ingest.formats.research import FINGERPRINT_SEPARATOR, UNDATED_START_MS
from trailrank.ingest.formats.session_xml import read_session_xml
from trailrank.ingest.options import ReadOptions
from trailrank.ingest.readers.rows import RejectedRow, SourceFile
from trailrank.models.encoders.cross_encoder import CrossEncoder

RANKERS = ("logged", "bm25", "cross-encoder", "fast", "auto")
BASELINE_NAME = "cross-encoder with the last three queries"
BASELINE_TURN_COUNT = 3

type Session = list[LogEntry]


@dataclass
class SessionTrack:
    """The files of one year of the track. Each line of `topics_file` has a session number and its topic."""

    sessions_file: Path
    qrels_file: Path
    topics_file: Path

    def __post_init__(self) -> None:
        lines = self.topics_file.read_text("utf-8").splitlines()
        self._topic_by_session_number = dict(line.split() for line in lines if line.strip())

    def list_topics(self) -> list[str]:
        return sorted(set(self._topic_by_session_number.values()))

    def get_topic(self, session_id: str) -> str:
        """Return the topic of a session, or "" if the topics file does not list it."""
        session_number, _, _ = session_id.partition(FINGERPRINT_SEPARATOR)
        return self._topic_by_session_number.get(session_number, "")

    def read_sessions(self, start_ms: int) -> list[tuple[str, Session]]:
        """Return each valid session with its topic. The file has no dates, so the first one starts at `start_ms`."""
        sessions: list[tuple[str, Session]] = []
        for entries in read_session_xml(SourceFile(self.sessions_file), ReadOptions(start_ms=start_ms)):
            if not isinstance(entries, RejectedRow):
                session_id = next(entry.session for entry in entries if isinstance(entry, Search))
                sessions.append((self.get_topic(session_id), entries))
        return sessions


def evaluate_fold(track: SessionTrack, fold_index: int, fold_count: int, budget_seconds: float) -> Evaluation:
    """Train a bundle in a temporary deployment on the other folds' sessions, and evaluate it on this fold's."""
    test_topics = track.list_topics()[fold_index::fold_count]
    training_sessions = [
        session for topic, session in track.read_sessions(UNDATED_START_MS) if topic not in test_topics
    ]
    test_sessions = [session for topic, session in track.read_sessions(TEST_START_MS) if topic in test_topics]
    with TemporaryDirectory() as data_directory:
        settings = Settings(data=Path(data_directory))
        ingest_rows(settings, training_sessions)
        training_config = TrainingConfig(budget_seconds, until_ms=TEST_START_MS, only_shown=True)
        bundle = train_bundle(settings, training_config, time.monotonic(), ignore_progress)
        if bundle is not None:
            print(f"Fold {fold_index + 1}: {bundle.manifest.cascades['auto']}", flush=True)

        ingest_rows(settings, test_sessions)
        evaluation_config = EvaluationConfig(
            "rerank", RANKERS, since_ms=TEST_START_MS, qrels=track.qrels_file, topics=track.topics_file
        )
        return run_evaluation(settings, evaluation_config, ignore_progress)


def rank_with_baseline(queries: Sequence[EvaluationQuery]) -> Run:
    """Rank with the pretrained cross-encoder, with the session's latest queries prepended to each query."""
    model = CrossEncoder(Settings().cross_encoder, torch.device("cpu"), torch.float32, CROSS_ENCODER_MAX_TOKENS)
    run: Run = []
    for query in queries:
        context = query.example.context
        earlier_queries = [turn.query for turn in context.turns[-BASELINE_TURN_COUNT:]]
        texts = [candidate.document.text for candidate in query.example.candidates]
        scores = model.score(" ".join([*earlier_queries, context.query]), texts)
        run.append(rank_by_scores(query.example, scores))
    return run


def print_results(track: SessionTrack, queries: Sequence[EvaluationQuery], runs: Mapping[str, Run]) -> None:
    # The pages of one topic are correlated, so topics are resampled instead of visitors.
    bootstrap = VisitorBootstrap([track.get_topic(query.example.context.session_id) for query in queries])
    judgments = [query.grades for query in queries]
    values_by_ranker = {name: compute_metric("NDCG@10", judgments, run) for name, run in runs.items()}
    print(f"nDCG@10 on {len(queries)} pages, with intervals from resampling {bootstrap.visitor_count} topics")
    for name, values in values_by_ranker.items():
        mean = format_estimate(bootstrap.estimate_mean(values), ".3f")
        gain = format_estimate(bootstrap.estimate_mean(values - values_by_ranker[BASELINE_NAME]), "+.3f")
        print(f"{name:44}{mean}  gain over the last row: {gain}")


def run_benchmark(track: SessionTrack, fold_count: int, budget_seconds: float) -> None:
    queries: list[EvaluationQuery] = []
    runs: dict[str, Run] = {name: [] for name in RANKERS}
    for fold_index in range(fold_count):
        evaluation = evaluate_fold(track, fold_index, fold_count, budget_seconds)
        for query_index, query in enumerate(evaluation.queries):
            if query.attributes.previous_turn_count > 0:
                queries.append(query)
                for name, run in evaluation.runs.items():
                    runs[name].append(run[query_index])
    runs[BASELINE_NAME] = rank_with_baseline(queries)
    print_results(track, queries, runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sessions", type=Path)
    parser.add_argument("qrels", type=Path)
    parser.add_argument("topics", type=Path)
    parser.add_argument("--folds", type=int, default=3)
    parser.add_argument("--budget", type=float, default=1800)
    arguments = parser.parse_args()
    track = SessionTrack(arguments.sessions, arguments.qrels, arguments.topics)
    run_benchmark(track, arguments.folds, arguments.budget)


if __name__ == "__main__":
    main()
