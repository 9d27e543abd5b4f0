"""Encoders from a user's history to one vector: the hierarchical RNN, and the two baselines it is compared with."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from cachetools import LRUCache
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from trailrank.models.hrnn.history import DURATION_BUCKET_COUNT, TYPE_COLUMN, EncodedHistory
from trailrank.models.neural_ranker import pad_sequences

INITIAL_TYPE_WEIGHTS = (1.0, 2.0, 3.0, 4.0)
"""The weight of each of `INTERACTION_TYPES` in its session's vector, before training."""
MAX_CACHED_SESSIONS = 50_000

EventEmbedder = Callable[[np.ndarray], Tensor]
"""Maps rows of `EncodedHistory.events` to vectors."""


class UserEncoding(NamedTuple):
    vectors: Tensor
    """Shape [users, width]."""
    session_attention: Tensor | None = None
    """Shape [users, sessions]."""


class HierarchicalEncoder(nn.Module):
    """One GRU runs over each session's events, and a second over the sessions. The query attends to its states."""

    def __init__(self, input_width: int, width: int) -> None:
        super().__init__()
        self.event_gru = nn.GRU(input_width, width // 2, batch_first=True, bidirectional=True)
        self.session_gru = nn.GRU(width, width // 2, batch_first=True, bidirectional=True)
        self.type_log_weights = nn.Parameter(torch.tensor(INITIAL_TYPE_WEIGHTS).log())
        self.age_embeddings = nn.Parameter(0.1 * torch.randn(DURATION_BUCKET_COUNT, width))
        # A logit that is linear in the query would shift every session equally, and the softmax would cancel it.
        self.attention_scorer = nn.Sequential(
            nn.LayerNorm(3 * width), nn.Linear(3 * width, width), nn.Tanh(), nn.Linear(width, 1, bias=False)
        )
        self._session_cache = LRUCache[int, Tensor](MAX_CACHED_SESSIONS)

    def forward(
        self, histories: Sequence[EncodedHistory], embed_events: EventEmbedder, queries: Tensor
    ) -> UserEncoding:
        distinct_sessions, session_indices = _deduplicate_sessions(histories)
        if torch.is_inference_mode_enabled():
            distinct_vectors = self._encode_sessions_with_cache(distinct_sessions, embed_events)
        else:
            distinct_vectors = self._encode_sessions(distinct_sessions, embed_events)
        device = distinct_vectors.device
        ages = torch.from_numpy(np.concatenate([history.session_ages for history in histories])).to(device)
        sessions = distinct_vectors.index_select(0, torch.tensor(session_indices, device=device))
        sessions = sessions + self.age_embeddings.index_select(0, ages)

        # The session GRU runs once for each search. One pass over a user's whole history would leak later sessions.
        session_counts = [len(history.session_lengths) for history in histories]
        states, mask = _run_gru(self.session_gru, sessions, session_counts)
        padded_sessions, _ = pad_sequences(sessions, session_counts)
        states = states + padded_sessions

        queries = queries[:, None].expand_as(states)
        logits = self.attention_scorer(torch.cat([states, queries, states * queries], dim=-1))[..., 0]
        attention = logits.masked_fill(~mask, -torch.inf).softmax(dim=1)
        return UserEncoding((states * attention[..., None]).sum(dim=1), attention)

    def _encode_sessions(self, sessions: Sequence[np.ndarray], embed_events: EventEmbedder) -> Tensor:
        """Return the mean of each session's GRU states, weighted by the events' interaction types."""
        events = np.concatenate(sessions)
        lengths = [len(session) for session in sessions]
        states, _ = _run_gru(self.event_gru, embed_events(events), lengths)
        event_types = torch.from_numpy(events[:, TYPE_COLUMN]).to(states.device)
        log_weights, _ = pad_sequences(self.type_log_weights[event_types], lengths, -torch.inf)
        return (states * log_weights.softmax(dim=1)[..., None]).sum(dim=1)

    def _encode_sessions_with_cache(self, sessions: Sequence[np.ndarray], embed_events: EventEmbedder) -> Tensor:
        """Encode only the sessions that are not cached, which is valid while the weights do not change."""
        keys = [hash(session.tobytes()) for session in sessions]
        vectors = {key: self._session_cache[key] for key in keys if key in self._session_cache}
        new_sessions = {key: session for key, session in zip(keys, sessions, strict=True) if key not in vectors}
        if new_sessions:
            encoded = self._encode_sessions(list(new_sessions.values()), embed_events)
            new_vectors = dict(zip(new_sessions, encoded, strict=True))
            self._session_cache.update(new_vectors)
            vectors.update(new_vectors)
        return torch.stack([vectors[key] for key in keys])


class FlatEncoder(nn.Module):
    """A baseline: one GRU over all events, which ignores session boundaries and the query."""

    def __init__(self, input_width: int, width: int) -> None:
        super().__init__()
        self.gru = nn.GRU(input_width, width, batch_first=True)

    def forward(
        self, histories: Sequence[EncodedHistory], embed_events: EventEmbedder, queries: Tensor
    ) -> UserEncoding:
        events, lengths = _concatenate_events(histories)
        states, _ = _run_gru(self.gru, embed_events(events), lengths)
        last_indices = [length - 1 for length in lengths]
        return UserEncoding(states[range(len(lengths)), last_indices])


class MeanEncoder(nn.Module):
    """A baseline: a projection of the mean of all events."""

    def __init__(self, input_width: int, width: int) -> None:
        super().__init__()
        self.projection = nn.Linear(input_width, width)

    def forward(
        self, histories: Sequence[EncodedHistory], embed_events: EventEmbedder, queries: Tensor
    ) -> UserEncoding:
        events, lengths = _concatenate_events(histories)
        vectors, mask = pad_sequences(embed_events(events), lengths)
        return UserEncoding(self.projection(vectors.sum(dim=1) / mask.sum(dim=1, keepdim=True)))


def _deduplicate_sessions(histories: Sequence[EncodedHistory]) -> tuple[list[np.ndarray], list[int]]:
    """Return the distinct sessions, and the index among them of each session of each history.

    The searches of one user share their finished sessions, which then need encoding only once.
    """
    distinct_sessions: list[np.ndarray] = []
    index_by_content: dict[bytes, int] = {}
    session_indices = []
    for history in histories:
        for session in history.split_sessions():
            content = session.tobytes()
            if content not in index_by_content:
                index_by_content[content] = len(distinct_sessions)
                distinct_sessions.append(session)
            session_indices.append(index_by_content[content])
    return distinct_sessions, session_indices


def _concatenate_events(histories: Sequence[EncodedHistory]) -> tuple[np.ndarray, list[int]]:
    return np.concatenate([history.events for history in histories]), [len(history.events) for history in histories]


def _run_gru(gru: nn.GRU, rows: Tensor, lengths: list[int]) -> tuple[Tensor, Tensor]:
    """Return the padded states of `gru` over the sequences in `rows`, and their mask. It reads no padding."""
    sequences, mask = pad_sequences(rows, lengths)
    if min(lengths) == max(lengths):
        states, _ = gru(sequences)
        return states, mask
    packed_states, _ = gru(
        pack_padded_sequence(sequences, torch.tensor(lengths), batch_first=True, enforce_sorted=False)
    )
    states, _ = pad_packed_sequence(packed_states, batch_first=True)
    return states, mask
