"""HEXA's sequence branch: a cross-encoder, fine-tuned on the session's text, that corrects the first stage."""

import math
import time
from collections.abc import Iterator, Sequence
from itertools import batched, cycle
from random import Random

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from trailrank.core.context import Candidate, Context, SessionTurn
from trailrank.models.device import resolve_device
from trailrank.models.encoders.cross_encoder import CrossEncoder
from trailrank.models.fusion.prior import Scores
from trailrank.models.labels import get_click_labels
from trailrank.models.lifecycle import ModelSource, RerankerJob, ResidualExample, TrainingResult
from trailrank.models.neural_training import compute_click_loss, run_optimizer_steps
from trailrank.models.protocol import ScoringRequest

# Trained weights depend on these limits and on the separators in the texts below.
MAX_TOKENS = 128
MAX_HISTORY_CHARACTERS = 80
MAX_TOP_QUERY_CHARACTERS = 110
MAX_TITLE_CHARACTERS = 60

BATCH_SIZE = 8
BATCHES_PER_LENGTH_BUCKET = 8
EPOCHS = 2
LEARNING_RATE = 5e-5
LOGIT_SCALE = 0.15
"""Brings a pretrained cross-encoder's logits to the scale of the first stage's scores."""


class SequenceBranch:
    def __init__(self, cross_encoder: CrossEncoder) -> None:
        self._cross_encoder = cross_encoder

    def score(self, requests: Sequence[ScoringRequest], deadline: float = math.inf) -> Scores:
        return np.array(self._cross_encoder.score_pairs(_build_pairs(requests), deadline))


def load_scorer(source: ModelSource) -> SequenceBranch:
    device, dtype = resolve_device(source.settings)
    cross_encoder = CrossEncoder(source.settings.cross_encoder, device, dtype, MAX_TOKENS)
    # The file omits the token embeddings, which training leaves unchanged.
    cross_encoder.model.load_state_dict(load_file(source.require_weights_path()), strict=False)
    cross_encoder.fuse()
    return SequenceBranch(cross_encoder)


def train_model(job: RerankerJob) -> TrainingResult:
    """Fine-tune the cross-encoder to predict what should be added to each example's `base_scores`."""
    start_time = time.monotonic()
    device, dtype = resolve_device(job.settings)
    cross_encoder = CrossEncoder(job.settings.cross_encoder, device, torch.float32, MAX_TOKENS)
    cross_encoder.model.base_model.embeddings.requires_grad_(False)
    parameters = {name: weight for name, weight in cross_encoder.model.named_parameters() if weight.requires_grad}

    def compute_loss(batch: Sequence[ResidualExample]) -> Tensor:
        pairs = _build_pairs([ScoringRequest(example.context, example.candidates) for example, _ in batch])
        labels = torch.from_numpy(np.concatenate([get_click_labels(example) for example, _ in batch])).to(device)
        base_scores = torch.tensor([score for _, scores in batch for score in scores], device=device)
        with torch.autocast(device.type, torch.bfloat16, enabled=dtype == torch.bfloat16):
            logits = cross_encoder.compute_logits(pairs).float()
        return compute_click_loss(base_scores + LOGIT_SCALE * logits, labels, [len(scores) for _, scores in batch])

    optimizer = torch.optim.AdamW(parameters.values(), LEARNING_RATE, fused=True)
    batches = _iter_batches(job.residual_examples, Random(job.seed))
    step_count = math.ceil(EPOCHS * len(job.residual_examples) / BATCH_SIZE)
    for step in run_optimizer_steps(optimizer, compute_loss, batches, step_count, job.timeout_seconds):
        elapsed_fraction = (time.monotonic() - start_time) / job.timeout_seconds
        job.report_progress(f"Training HEXA's sequence branch: {step * BATCH_SIZE} searches", min(elapsed_fraction, 1))
    save_file({name: weight.detach().contiguous() for name, weight in parameters.items()}, job.output_path)
    return TrainingResult()


def build_session_text(context: Context) -> str:
    """Return the query, followed by as many of the session's turns as fit, latest first."""
    turn_texts = [_format_turn(turn) for turn in context.turns]
    while sum(map(len, turn_texts)) > MAX_HISTORY_CHARACTERS:
        del turn_texts[0]
    return " | ".join([context.query, *reversed(turn_texts)])


def build_candidate_text(candidate: Candidate) -> str:
    """Return the document's text with the queries that it was clicked for, which often say more than its title."""
    document = candidate.document
    top_queries = "; ".join(candidate.click_stats.top_queries)[:MAX_TOP_QUERY_CHARACTERS]
    return ": ".join(text for text in (document.title, top_queries, document.body) if text)


def _format_turn(turn: SessionTurn) -> str:
    if not turn.clicks:
        return turn.query
    return f"{turn.query} > {turn.clicks[0].title[:MAX_TITLE_CHARACTERS]}"


def _build_pairs(requests: Sequence[ScoringRequest]) -> list[tuple[str, str]]:
    pairs: list[tuple[str, str]] = []
    for context, candidates in requests:
        session_text = build_session_text(context)
        pairs += [(session_text, build_candidate_text(candidate)) for candidate in candidates]
    return pairs


def _iter_batches(examples: Sequence[ResidualExample], rng: Random) -> Iterator[Sequence[ResidualExample]]:
    """Yield batches without end. Each holds sessions of similar length, which minimizes padding."""
    for bucket in cycle(batched(examples, BATCHES_PER_LENGTH_BUCKET * BATCH_SIZE)):
        by_length = sorted(bucket, key=lambda residual: len(build_session_text(residual.example.context)))
        batches = list(batched(by_length, BATCH_SIZE))
        yield from rng.sample(batches, len(batches))
