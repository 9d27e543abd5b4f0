"""An encoder's forward pass over texts of different lengths, without padding.

`benchmarks/cpu_kernels.py` compares it with transformers.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from tokenizers import Encoding
from torch import Tensor
from torch.nn import functional

from trailrank.models.fused_linear import PackedLinear

TOKENS_PER_PASS = 4096
"""The approximate number of tokens in a forward pass, which bounds its memory."""

type _Bucket = Sequence[Encoding]
"""Texts that have the same number of tokens."""


class EncodedBucket(NamedTuple):
    """The encoder's output for texts that have the same number of tokens."""

    text_indices: list[int]
    hidden_states: Tensor
    """[texts, tokens, hidden size]"""


def is_standard_bert(model: Any) -> bool:
    return model.config.model_type == "bert" and model.config.hidden_act == "gelu"


class UnpaddedEncoder:
    """Runs a transformers encoder for inference, on texts that are bucketed by length.

    A standard BERT model computes many buckets in one pass, on a copy of its weights. Any other architecture runs
    through transformers, one bucket at a time.
    """

    def __init__(self, model: Any) -> None:
        self._model = _FusedBert(model) if is_standard_bert(model) else _TransformersEncoder(model)

    def iter_hidden_states(self, texts: Sequence[Encoding]) -> Iterator[EncodedBucket]:
        """Yield the last hidden states of `texts`, from the shortest texts to the longest."""
        for index_buckets in _plan_passes(texts):
            buckets = [[texts[index] for index in indices] for indices in index_buckets]
            for indices, hidden_states in zip(index_buckets, self._model.encode_buckets(buckets), strict=True):
                yield EncodedBucket(indices, hidden_states)


def _plan_passes(texts: Sequence[Encoding]) -> list[list[list[int]]]:
    """Return, for each forward pass, the indices of its `texts` in buckets of equal length."""
    lengths = [len(text) for text in texts]
    buckets_by_pass: dict[int, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    token_count = 0
    for index in sorted(range(len(texts)), key=lambda index: lengths[index]):
        token_count += lengths[index]
        buckets_by_length = buckets_by_pass[token_count // TOKENS_PER_PASS]
        buckets_by_length[lengths[index]].append(index)
    return [list(buckets_by_length.values()) for buckets_by_length in buckets_by_pass.values()]


class _TransformersEncoder:
    def __init__(self, model: Any) -> None:
        self._model = model

    def encode_buckets(self, buckets: Sequence[_Bucket]) -> Iterator[Tensor]:
        for bucket in buckets:
            token_ids = torch.tensor([text.ids for text in bucket], device=self._model.device)
            yield self._model(token_ids).last_hidden_state


class _FusedBert:
    """BERT over one matrix that has a row for each token of each text. Only attention runs separately per bucket."""

    def __init__(self, model: Any) -> None:
        self._embeddings = model.embeddings
        self._device: torch.device = model.device
        head_count = model.config.num_attention_heads
        self._layers = [_FusedBertLayer(layer, head_count, model.dtype) for layer in model.encoder.layer]

    def encode_buckets(self, buckets: Sequence[_Bucket]) -> list[Tensor]:
        token_ids: list[int] = []
        type_ids: list[int] = []
        positions: list[int] = []
        for bucket in buckets:
            for text in bucket:
                token_ids += text.ids
                type_ids += text.type_ids
                positions += range(len(text))
        hidden = self._embeddings(
            input_ids=torch.tensor([token_ids], device=self._device),
            token_type_ids=torch.tensor([type_ids], device=self._device),
            position_ids=torch.tensor([positions], device=self._device),
        ).squeeze(0)

        shapes = [_BucketShape(len(bucket), len(bucket[0])) for bucket in buckets]
        for layer in self._layers:
            hidden = layer.forward(hidden, shapes)
        return _split_into_buckets(hidden, shapes)


class _BucketShape(NamedTuple):
    text_count: int
    text_length: int


class _FusedBertLayer:
    @torch.no_grad()
    def __init__(self, layer: Any, head_count: int, dtype: torch.dtype) -> None:
        attention = layer.attention.self
        self._head_count = head_count
        self._qkv_projection = PackedLinear([attention.query, attention.key, attention.value], dtype)
        self._output_projection = PackedLinear([layer.attention.output.dense], dtype)
        self._attention_norm = layer.attention.output.LayerNorm
        self._up_projection = PackedLinear([layer.intermediate.dense], dtype)
        self._down_projection = PackedLinear([layer.output.dense], dtype)
        self._feed_forward_norm = layer.output.LayerNorm

    def forward(self, hidden: Tensor, shapes: Sequence[_BucketShape]) -> Tensor:
        qkv_by_bucket = _split_into_buckets(self._qkv_projection.project(hidden), shapes)
        attention_output = torch.cat([self._compute_attention(qkv) for qkv in qkv_by_bucket])
        hidden = self._attention_norm(self._output_projection.project(attention_output).add_(hidden))
        intermediate = self._up_projection.project_with_gelu(hidden)
        return self._feed_forward_norm(self._down_projection.project(intermediate).add_(hidden))

    def _compute_attention(self, qkv: Tensor) -> Tensor:
        """Map one bucket's projections, [texts, tokens, 3 * hidden size], to [texts * tokens, hidden size]."""
        heads = qkv.unflatten(-1, (3, self._head_count, -1))
        queries, keys, values = heads.permute(2, 0, 3, 1, 4)  # Each is [texts, heads, tokens, head size].
        output = functional.scaled_dot_product_attention(queries, keys, values)
        return output.transpose(1, 2).flatten(2).flatten(0, 1)


def _split_into_buckets(rows: Tensor, shapes: Sequence[_BucketShape]) -> list[Tensor]:
    """Split `rows`, which has one row for each token, into a view of [texts, tokens, width] for each bucket."""
    segments = rows.split([shape.text_count * shape.text_length for shape in shapes])
    return [segment.unflatten(0, shape) for segment, shape in zip(segments, shapes, strict=True)]
