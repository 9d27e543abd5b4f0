"""The language model's forward pass over a prefix tree, for both training and serving."""

import math
import time
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from trailrank.core.errors import UnavailableError
from trailrank.models.device import raise_malloc_trim_threshold
from trailrank.models.sgr.kv_cache import KvCacheView
from trailrank.models.sgr.layers import DecoderLayer
from trailrank.models.sgr.prefix_tree import BLOCK_SIZE, BlockMask, PrefixTree


class _GatheredMask(NamedTuple):
    """A `BlockMask` in the layout that attention uses."""

    key_rows: Tensor
    """[blocks, key-value heads, keys]: indices into the keys and values, flattened to [rows * heads, head size]."""
    bias: Tensor
    """[blocks, 1, block size * query heads per key-value head, keys]: 0 where attention is allowed, else -inf."""


class _PassInputs(NamedTuple):
    """The inputs that all layers of one forward pass share."""

    cos: Tensor
    signed_sin: Tensor
    """The sines of the rotary position embedding, with the first half negated."""
    token_rows: Tensor
    mask: _GatheredMask
    output_rows: Tensor
    """The row of each prompt's last token."""
    output_mask: _GatheredMask
    """The mask of `output_rows`, as a single block."""
    cache_view: KvCacheView | None


class Decoder:
    """A Llama-style decoder that computes each token of a `PrefixTree` once, however many prompts contain it."""

    def __init__(
        self, model: Any, layers: Sequence[DecoderLayer], dtype: torch.dtype, *, gradient_checkpointing: bool = False
    ) -> None:
        """Combine `layers` with the embeddings and the final norm of the transformers `model`.

        With `gradient_checkpointing`, the backward pass runs each layer again instead of storing its activations.
        """
        raise_malloc_trim_threshold()
        self._layers = layers
        self._dtype = dtype
        self._gradient_checkpointing = gradient_checkpointing
        self._token_embedding = model.model.embed_tokens
        self._rotary_embedding = model.model.rotary_emb
        self._query_head_count: int = model.config.num_attention_heads
        self._kv_head_count: int = model.config.num_key_value_heads
        self._group_size = self._query_head_count // self._kv_head_count
        self._norm_epsilon: float = model.config.rms_norm_eps
        self._norm_weight: Tensor = model.model.norm.weight.detach().float()

    def compute_hidden_states(
        self, tree: PrefixTree, deadline: float = math.inf, cache_view: KvCacheView | None = None
    ) -> Tensor:
        """Return the final hidden state of each prompt's last token, in fp32 so that close scores do not tie.

        Raises `UnavailableError` if `time.monotonic()` passes `deadline` before the last layer starts.
        """
        computed_indices, token_rows = tree.assign_rows(cache_view.cached_indices if cache_view else None)
        hidden = self._token_embedding(tree.token_ids[computed_indices]).to(self._dtype)
        cos, signed_sin = self._compute_rotation(hidden, tree.positions[computed_indices])
        inputs = _PassInputs(
            cos=cos,
            signed_sin=signed_sin,
            token_rows=token_rows,
            mask=self._gather_mask(tree.build_block_mask(computed_indices.view(-1, BLOCK_SIZE)), token_rows),
            output_rows=token_rows[tree.last_token_indices],
            output_mask=self._gather_mask(tree.build_block_mask(tree.last_token_indices[None]), token_rows),
            cache_view=cache_view,
        )
        for layer_index in range(len(self._layers)):
            if time.monotonic() > deadline:
                raise UnavailableError(
                    f"The language model passed its deadline after {layer_index} of {len(self._layers)} layers; "
                    "raise deadline_ms or lower llm_depth."
                )
            if self._gradient_checkpointing:
                hidden = cast(Tensor, checkpoint(self._run_layer, layer_index, hidden, inputs, use_reentrant=False))
            else:
                hidden = self._run_layer(layer_index, hidden, inputs)
        return functional.rms_norm(hidden.float(), hidden.shape[-1:], self._norm_weight, self._norm_epsilon)

    def _run_layer(self, layer_index: int, hidden: Tensor, inputs: _PassInputs) -> Tensor:
        layer = self._layers[layer_index]
        queries, keys, values = self._project_heads(layer, hidden, inputs)
        if inputs.cache_view is not None:
            keys, values = inputs.cache_view.update_layer(layer_index, keys, values, inputs.token_rows)
        mask = inputs.mask
        if layer_index == len(self._layers) - 1:
            # The last layer's output is needed only for each prompt's last token.
            hidden = hidden[inputs.output_rows]
            queries = queries[inputs.output_rows]
            mask = inputs.output_mask
        hidden = layer.add_attention_output(hidden, self._compute_block_attention(queries, keys, values, mask))
        return layer.add_feed_forward(hidden)

    def _compute_rotation(self, hidden: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        """Return the cosines and signed sines of the rotary position embedding, each [rows, 1, head size]."""
        cos, sin = self._rotary_embedding(hidden, positions[None])
        first_half, second_half = sin.chunk(2, dim=-1)
        signed_sin = torch.cat([-first_half, second_half], dim=-1)
        return cos.squeeze(0).unsqueeze(1), signed_sin.squeeze(0).unsqueeze(1)

    def _project_heads(self, layer: DecoderLayer, hidden: Tensor, inputs: _PassInputs) -> tuple[Tensor, Tensor, Tensor]:
        """Return the rotated queries, the rotated keys and the values, each [rows, heads, head size]."""
        head_size = inputs.cos.shape[-1]
        head_counts = [self._query_head_count, self._kv_head_count]
        heads = layer.project_qkv(hidden).unflatten(-1, (-1, head_size))
        unrotated, values = heads.split([sum(head_counts), self._kv_head_count], dim=1)
        if layer.query_norm is not None and layer.key_norm is not None:
            queries, keys = unrotated.split(head_counts, dim=1)
            unrotated = torch.cat([layer.query_norm(queries), layer.key_norm(keys)], dim=1)
        # Swapping the halves and multiplying by `signed_sin` equals transformers' `rotate_half(x) * sin`.
        rotated = torch.addcmul(unrotated * inputs.cos, unrotated.roll(head_size // 2, dims=-1), inputs.signed_sin)
        queries, keys = rotated.split(head_counts, dim=1)
        return queries, keys, values

    def _gather_mask(self, mask: BlockMask, token_rows: Tensor) -> _GatheredMask:
        head_offsets = torch.arange(self._kv_head_count, device=token_rows.device)[:, None]
        key_rows = token_rows[mask.key_indices][:, None] * self._kv_head_count + head_offsets
        bias = torch.where(mask.is_attended, 0.0, -math.inf).to(self._dtype)
        return _GatheredMask(key_rows, bias.repeat_interleave(self._group_size, dim=1)[:, None])

    def _compute_block_attention(self, queries: Tensor, keys: Tensor, values: Tensor, mask: _GatheredMask) -> Tensor:
        """Return the attention output, [rows, query heads * head size]."""
        row_count, _, head_size = queries.shape
        block_count = len(mask.key_rows)
        # The query heads that share a key-value head become extra query rows, so the keys need not be repeated.
        grouped_queries = queries.reshape(block_count, -1, self._kv_head_count, self._group_size, head_size)
        block_queries = grouped_queries.transpose(1, 2).flatten(2, 3)
        block_keys = _gather_rows(keys, mask.key_rows)
        block_values = _gather_rows(values, mask.key_rows)
        output = functional.scaled_dot_product_attention(block_queries, block_keys, block_values, mask.bias)
        return output.unflatten(2, (-1, self._group_size)).transpose(1, 2).reshape(row_count, -1)


def _gather_rows(states: Tensor, key_rows: Tensor) -> Tensor:
    """Select from the keys or values `states`, and return [blocks, key-value heads, keys, head size]."""
    head_size = states.shape[-1]
    return states.reshape(-1, head_size).index_select(0, key_rows.flatten()).unflatten(0, key_rows.shape)
