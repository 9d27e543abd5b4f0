"""Users' histories over the demo's catalog, for the hierarchical RNN's tests."""

import torch

from trailrank.backend.demo.simulation import load_demo_catalog
from trailrank.core.context import Candidate, Context, HistoryEvent
from trailrank.core.timestamps import DAY_MS
from trailrank.models.hrnn.model import HrnnRanker

MINUTE_MS = 60_000
CANDIDATES = [Candidate(document) for document in load_demo_catalog()[:6]]


def build_session(day, query, *doc_ids, interaction_type="click"):
    return [
        HistoryEvent(day * DAY_MS + index * MINUTE_MS, f"day {day}", query, doc_id, interaction_type, index)
        for index, doc_id in enumerate(doc_ids)
    ]


SESSIONS = [
    build_session(0, "leopards", "w07", "w01", "w02"),
    build_session(1, "brake pads", "m05") + build_session(1, "cars", "m01", interaction_type="purchase"),
    build_session(2, "python", "p01", "p02", "p03", "p06"),
]


def build_context(sessions, query="jaguar"):
    """Return the context of a search one day after the last of `sessions`."""
    history = tuple(event for session in sessions for event in session)
    last_time = max((event.time for event in history), default=0)
    return Context(query, "current", history=history, time=last_time + DAY_MS)


def create_ranker(featurizer, model_name="hrnn"):
    torch.manual_seed(0)
    return HrnnRanker(featurizer.embeddings, model_name).eval()
