"""Merges linear layers that have the same input into one matrix multiplication, for inference."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

_ONEDNN_ROW_COUNT_HINT = 512
"""The number of input rows for which oneDNN chooses the memory layout of the weights."""


class LinearWeights(NamedTuple):
    """The last two arguments of `functional.linear`."""

    weight: Tensor
    bias: Tensor | None


def concatenate_linears(
    linears: Sequence[nn.Linear], dtype: torch.dtype, input_scale: Tensor | float = 1.0
) -> LinearWeights:
    """Return one layer that multiplies its input by `input_scale` and concatenates the outputs of `linears`."""
    weight = (torch.cat([linear.weight for linear in linears]) * input_scale).to(dtype)
    if linears[0].bias is None:
        return LinearWeights(weight, None)
    return LinearWeights(weight, torch.cat([linear.bias for linear in linears]).to(dtype))


class PackedLinear:
    """Concatenated linear layers for inference, whose weights are prepacked for oneDNN on a CPU.

    Prepacking needs torch's private operators, and is faster only for inputs of a few rows, such as the tokens of one
    query. `benchmarks/cpu_kernels.py` measures it.
    """

    def __init__(self, linears: Sequence[nn.Linear], dtype: torch.dtype) -> None:
        self._weight, self._bias = concatenate_linears(linears, dtype)
        self._is_packed = self._weight.is_cpu and _is_supported_by_onednn(dtype)
        if self._is_packed:
            self._weight = torch.ops.mkldnn._reorder_linear_weight(self._weight, _ONEDNN_ROW_COUNT_HINT)

    def project(self, inputs: Tensor) -> Tensor:
        if self._is_packed:
            return torch.ops.mkldnn._linear_pointwise(inputs, self._weight, self._bias, "none", [], "")
        return functional.linear(inputs, self._weight, self._bias)

    def project_with_gelu(self, inputs: Tensor) -> Tensor:
        if self._is_packed:
            return torch.ops.mkldnn._linear_pointwise(inputs, self._weight, self._bias, "gelu", [], "none")
        return functional.gelu(self.project(inputs))


def _is_supported_by_onednn(dtype: torch.dtype) -> bool:
    if not torch.backends.mkldnn.is_available():
        return False
    return dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported()
