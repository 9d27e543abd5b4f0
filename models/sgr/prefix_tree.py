"""Packs prompts into a prefix tree (a trie) of tokens, so that the tokens of a common prefix are computed once.

An "index" is a token's offset in the tree, and a "position" is its offset in a prompt.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

BLOCK_SIZE = 32
"""The number of tokens in an attention block. Small blocks compute fewer masked scores; large ones share more keys."""


class BlockMask(NamedTuple):
    """A block-sparse attention mask."""

    key_indices: Tensor
    """[blocks, keys]: the tokens that at least one token of the block attends to, followed by padding."""
    is_attended: Tensor
    """[blocks, block size, keys]: whether each token of the block attends to each of `key_indices`."""


class RowLayout(NamedTuple):
    """The assignment of a tree's tokens to the rows of a forward pass: computed tokens first, then cached ones."""

    computed_indices: Tensor
    """The tokens to compute. The last is repeated to fill a multiple of `BLOCK_SIZE`."""
    token_rows: Tensor
    """The row of each token of the tree."""


@dataclass(frozen=True)
class PrefixTree:
    """Tokens in depth-first order, padded to a multiple of `BLOCK_SIZE`."""

    token_ids: Tensor
    positions: Tensor
    subtree_ends: Tensor
    """The subtree of the token at `index` is `range(index, subtree_ends[index])`."""
    last_token_indices: Tensor
    """The index of each prompt's last token."""

    @classmethod
    def from_prompts(cls, prompts: Sequence[list[int]], device: torch.device) -> Self:
        token_ids: list[int] = []
        positions: list[int] = []
        subtree_ends: dict[int, int] = {}
        last_token_indices = [0] * len(prompts)

        # In sorted order, a prompt shares its longest prefix with the previous prompt, whose tokens are `path`.
        path: list[int] = []
        previous_prompt: list[int] = []
        for prompt_index in sorted(range(len(prompts)), key=lambda index: prompts[index]):
            prompt = prompts[prompt_index]
            common_length = get_common_prefix_length(previous_prompt, prompt)
            branch_start = len(token_ids)
            token_ids += prompt[common_length:]
            positions += range(common_length, len(prompt))
            subtree_ends.update(dict.fromkeys(path[common_length:], branch_start))
            path[common_length:] = range(branch_start, len(token_ids))
            last_token_indices[prompt_index] = path[-1]
            previous_prompt = prompt
        subtree_ends.update(dict.fromkeys(path, len(token_ids)))

        # A padding token has no ancestors or descendants, so it attends only to itself.
        padding = [0] * (-len(token_ids) % BLOCK_SIZE)
        padded_ends = [subtree_ends.get(index, index + 1) for index in range(len(token_ids) + len(padding))]
        return cls(
            token_ids=torch.tensor(token_ids + padding, device=device),
            positions=torch.tensor(positions + padding, device=device),
            subtree_ends=torch.tensor(padded_ends, device=device),
            last_token_indices=torch.tensor(last_token_indices, device=device),
        )

    def get_prompt_path(self, prompt_index: int) -> Tensor:
        """Return the indices of a prompt's tokens, in order."""
        last_index = self.last_token_indices[prompt_index]
        indices = self._build_indices()
        return indices[(indices <= last_index) & (last_index < self.subtree_ends)]

    def assign_rows(self, cached_indices: Tensor | None = None) -> RowLayout:
        """Return the layout of a forward pass that has the keys and values of `cached_indices` already.

        A prompt's last token is computed even if it is cached, because its hidden state is the output.
        """
        device = self.token_ids.device
        if cached_indices is None:
            cached_indices = torch.empty(0, dtype=torch.long, device=device)
        is_computed = self._build_indices() <= self.last_token_indices.max()
        is_computed[cached_indices] = False
        is_computed[self.last_token_indices] = True
        computed_indices = is_computed.nonzero().flatten()
        padding = computed_indices[-1:].expand(-len(computed_indices) % BLOCK_SIZE)
        padded_indices = torch.cat([computed_indices, padding])

        token_rows = torch.zeros_like(self.token_ids)
        token_rows[cached_indices] = len(padded_indices) + torch.arange(len(cached_indices), device=device)
        token_rows[computed_indices] = torch.arange(len(computed_indices), device=device)
        return RowLayout(padded_indices, token_rows)

    def build_block_mask(self, query_indices: Tensor) -> BlockMask:
        """Return the mask in which each of `query_indices`, [blocks, block size], attends to its path from the root."""
        block_size = query_indices.shape[1]
        queries = query_indices[..., None]
        is_on_path = (self._build_indices() <= queries) & (queries < self.subtree_ends)
        is_key_of_block = is_on_path.any(dim=1)
        max_key_count = int(is_key_of_block.sum(dim=1).max())
        # The CPU's vector instructions are slower on a width that is not a multiple of their size.
        padded_key_count = math.ceil(max_key_count / BLOCK_SIZE) * BLOCK_SIZE
        key_indices = is_key_of_block.argsort(dim=1, descending=True, stable=True)[:, :padded_key_count]
        is_attended = is_on_path.gather(2, key_indices[:, None].expand(-1, block_size, -1))
        return BlockMask(key_indices, is_attended)

    def _build_indices(self) -> Tensor:
        return torch.arange(len(self.token_ids), device=self.token_ids.device)


def get_common_prefix_length(first: Sequence[int], second: Sequence[int]) -> int:
    for position, (first_token_id, second_token_id) in enumerate(zip(first, second, strict=False)):
        if first_token_id != second_token_id:
            return position
    return min(len(first), len(second))
