"""Selects the device and the precision of the models, and tunes the process for them."""

import torch

from trailrank.core.errors import InputError
from trailrank.core.settings import ModelSettings

CPU_RERANK_DEPTH = 10
GPU_RERANK_DEPTH = 30

_DTYPES_BY_PRECISION = {"bf16": torch.bfloat16, "fp32": torch.float32}
_MALLOC_BLOCK_BYTES = 31 << 20
"""Just under 32 MB, the largest block size to which glibc adapts its thresholds."""


def resolve_device(settings: ModelSettings) -> tuple[torch.device, torch.dtype]:
    """Return the device and dtype that `settings.device` and `settings.precision` select on this machine."""
    device = _parse_device(settings.device)
    if settings.precision != "auto":
        return device, _DTYPES_BY_PRECISION[settings.precision]
    # Emulated bf16 is slower than fp32.
    return device, torch.bfloat16 if _has_native_bf16(device) else torch.float32


def resolve_rerank_depth(settings: ModelSettings) -> int:
    """Return how many of the first stage's top candidates the second stage reranks."""
    if settings.rerank_depth:
        return settings.rerank_depth
    return CPU_RERANK_DEPTH if _parse_device(settings.device).type == "cpu" else GPU_RERANK_DEPTH


def disable_cudnn_attention() -> None:
    """Exclude cuDNN from the attention backends of this process.

    cuDNN builds a new execution plan for each input shape, which stalls a search, and few searches have the same shape.
    """
    torch.backends.cuda.enable_cudnn_sdp(False)


def raise_malloc_trim_threshold() -> None:
    """Stop glibc from returning each layer's temporary tensors to the operating system.

    The resulting page faults cost a quarter of a forward pass. glibc retains free memory up to twice the size of the
    largest block that was freed, so allocating and freeing one large block raises that limit for the process.
    """
    torch.empty(_MALLOC_BLOCK_BYTES, dtype=torch.uint8)


def _parse_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if name.startswith("cuda") and not torch.cuda.is_available():
        raise InputError(f"The setting device is {name}, but torch finds no GPU; set TRAILRANK_DEVICE=cpu.")
    return torch.device(name)


def _has_native_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu.get_capabilities().get("avx512_bf16", False)
