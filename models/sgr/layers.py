"""A Llama-style decoder layer in two implementations: one for training, and a faster one for serving."""

from typing import Any, Protocol

import torch
from peft.tuners.lora import Linear as LoraLinear
from torch import Tensor, nn
from torch.nn import functional

from trailrank.models.fused_linear import concatenate_linears


class DecoderLayer(Protocol):
    """The parts of a layer that act on each token separately. `Decoder` computes the attention between them."""

    query_norm: nn.Module | None
    """The norm of each query head. Only Qwen3 has it, together with `key_norm`."""
    key_norm: nn.Module | None

    def project_qkv(self, hidden: Tensor) -> Tensor:
        """Normalize `hidden`, and return its queries, keys and values concatenated along the last dimension."""
        ...

    def add_attention_output(self, hidden: Tensor, attention_output: Tensor) -> Tensor:
        """Return `hidden` plus the projection of `attention_output`. May modify `hidden` in place."""
        ...

    def add_feed_forward(self, hidden: Tensor) -> Tensor:
        """Return `hidden` plus the output of the feed-forward network. May modify `hidden` in place."""
        ...


class TrainableLayer:
    """Calls the modules of a transformers layer, so that gradients reach the adapters that PEFT injected."""

    def __init__(self, layer: Any) -> None:
        self._layer = layer
        self.query_norm: nn.Module | None = getattr(layer.self_attn, "q_norm", None)
        self.key_norm: nn.Module | None = getattr(layer.self_attn, "k_norm", None)

    def project_qkv(self, hidden: Tensor) -> Tensor:
        attention = self._layer.self_attn
        normalized = self._layer.input_layernorm(hidden)
        projections = [attention.q_proj(normalized), attention.k_proj(normalized), attention.v_proj(normalized)]
        return torch.cat(projections, dim=-1)

    def add_attention_output(self, hidden: Tensor, attention_output: Tensor) -> Tensor:
        return hidden + self._layer.self_attn.o_proj(attention_output)

    def add_feed_forward(self, hidden: Tensor) -> Tensor:
        return hidden + self._layer.mlp(self._layer.post_attention_layernorm(hidden))


class FusedLayer:
    """An inference-only layer, with the LoRA adapter and the norms' weights merged into its linear layers.

    The residual stream is accumulated in fp32. Rounding it to bf16 in every layer would double the error of the scores.
    """

    @torch.no_grad()
    def __init__(self, layer: Any, dtype: torch.dtype) -> None:
        """Copy the weights of the transformers `layer`, which is modified and must not be used afterward."""
        for module in layer.float().modules():
            if isinstance(module, LoraLinear):
                module.merge()
        attention = layer.self_attn
        attention_scale = layer.input_layernorm.weight
        feed_forward_scale = layer.post_attention_layernorm.weight
        self._dtype = dtype
        self._norm_epsilon: float = layer.input_layernorm.variance_epsilon
        self._qkv = concatenate_linears([attention.q_proj, attention.k_proj, attention.v_proj], dtype, attention_scale)
        self._output = concatenate_linears([attention.o_proj], dtype)
        self._gate = concatenate_linears([layer.mlp.gate_proj], dtype, feed_forward_scale)
        self._up = concatenate_linears([layer.mlp.up_proj], dtype, feed_forward_scale)
        self._down = concatenate_linears([layer.mlp.down_proj], dtype)
        attention.to(dtype)
        self.query_norm: nn.Module | None = getattr(attention, "q_norm", None)
        self.key_norm: nn.Module | None = getattr(attention, "k_norm", None)

    def project_qkv(self, hidden: Tensor) -> Tensor:
        return functional.linear(self._normalize(hidden), *self._qkv)

    def add_attention_output(self, hidden: Tensor, attention_output: Tensor) -> Tensor:
        return hidden.float().add_(functional.linear(attention_output, *self._output))

    def add_feed_forward(self, hidden: Tensor) -> Tensor:
        normalized = self._normalize(hidden)
        gate = functional.silu(functional.linear(normalized, *self._gate), inplace=True)
        intermediate = functional.linear(normalized, *self._up).mul_(gate)
        return hidden.add_(functional.linear(intermediate, *self._down))

    def _normalize(self, hidden: Tensor) -> Tensor:
        return functional.rms_norm(hidden.float(), hidden.shape[-1:], eps=self._norm_epsilon).to(self._dtype)
