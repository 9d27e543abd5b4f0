"""Caches the attention keys and values of each session's prompt, so that its next request computes only new tokens.

Keys and values are stored together as "states" of shape [layers, 2, tokens, key-value heads, head size].
"""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from cachetools import LRUCache
from torch import Tensor

from trailrank.models.sgr.prefix_tree import PrefixTree, get_common_prefix_length

_TOKEN_DIMENSION = 2


class PromptPrefix(NamedTuple):
    """The tokens that all prompts of one request start with."""

    session_id: str
    token_ids: list[int]
    prompt_index: int
    """The index in the `PrefixTree` of any one of the request's prompts."""


@dataclass
class KvCacheView:
    """The states that one forward pass reads from the cache, and those that it produces for the cache."""

    cached_indices: Tensor
    """The tokens of the tree whose states are in `cached_states`."""
    cached_states: Tensor | None
    prefix_indices: Tensor
    """The tokens of the tree whose states are collected in `new_states`."""
    new_states: list[Tensor] = field(default_factory=list)
    """One tensor for each layer that has run."""

    def update_layer(self, layer_index: int, keys: Tensor, values: Tensor, token_rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return a layer's computed `keys` and `values` with the cached ones appended, and collect the new states."""
        states = torch.stack([keys, values])
        if self.cached_states is not None:
            states = torch.cat([states, self.cached_states[layer_index]], dim=1)
            keys, values = states
        self.new_states.append(states.index_select(1, token_rows[self.prefix_indices]))
        return keys, values


class _CacheEntry(NamedTuple):
    token_ids: list[int]
    states: Tensor


class KvCache:
    """A thread-safe LRU cache with one prompt prefix for each session.

    States are reused only for matching tokens, so a wrong session id can cost time but cannot change a score.
    """

    def __init__(self, max_bytes: int) -> None:
        self._entries = LRUCache[str, _CacheEntry](max_bytes, getsizeof=lambda entry: entry.states.nbytes)
        self._lock = threading.Lock()

    @property
    def size_bytes(self) -> int:
        return int(self._entries.currsize)

    def create_view(self, tree: PrefixTree, prefixes: Sequence[PromptPrefix]) -> KvCacheView:
        """Return a view with the cached states of `prefixes`, for a forward pass over `tree`."""
        paths = [tree.get_prompt_path(prefix.prompt_index)[: len(prefix.token_ids)] for prefix in prefixes]
        cached_paths: list[Tensor] = []
        cached_states: list[Tensor] = []
        with self._lock:
            for prefix, path in zip(prefixes, paths, strict=True):
                entry = self._entries.get(prefix.session_id)
                if entry is not None:
                    common_length = get_common_prefix_length(entry.token_ids, prefix.token_ids)
                    cached_paths.append(path[:common_length])
                    cached_states.append(entry.states[:, :, :common_length])
        prefix_indices = torch.cat(paths)
        if not cached_paths:
            return KvCacheView(prefix_indices.new_empty(0), None, prefix_indices)
        return KvCacheView(torch.cat(cached_paths), torch.cat(cached_states, dim=_TOKEN_DIMENSION), prefix_indices)

    def store_states(self, view: KvCacheView, prefixes: Sequence[PromptPrefix]) -> None:
        """Cache the states that a forward pass collected in `view`, which was created for the same `prefixes`."""
        prefix_lengths = [len(prefix.token_ids) for prefix in prefixes]
        states_by_prefix = torch.stack(view.new_states).split(prefix_lengths, dim=_TOKEN_DIMENSION)
        with self._lock:
            for prefix, states in zip(prefixes, states_by_prefix, strict=True):
                if states.nbytes <= self._entries.maxsize:
                    # Without a copy, the slice would keep the entire batch's memory allocated.
                    self._entries[prefix.session_id] = _CacheEntry(prefix.token_ids, states.clone())

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
