"""Times each custom CPU kernel against the library code that it replaces, on the default models' inputs, in fp32.

usage: python benchmarks/cpu_kernels.py [--rounds N]

A kernel belongs in the project only if it is at least 1.33 times as fast as the library in one of its uses. The BERT
pass counts as one kernel with its oneDNN layers, whose part of the gain is the last row. The two implementations
alternate on one thread, and the time is that thread's CPU time, which limits the effect of load.
`scorer.py` measures SGR's prefix tree and decoder.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import batched
from random import Random
from typing import NamedTuple

import torch
from scorer import generate_text
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoModel

from trailrank.core.settings import Settings
from trailrank.models import text_reranker
from trailrank.models.device import CPU_RERANK_DEPTH, raise_malloc_trim_threshold
from trailrank.models.encoders import bi_encoder
from trailrank.models.encoders.bi_encoder import BiEncoder
from trailrank.models.encoders.cross_encoder import CrossEncoder
from trailrank.models.fused_linear import PackedLinear
from trailrank.models.pretrained import load_fast_tokenizer, load_model

CPU = torch.device("cpu")
PADDED_BATCH_SIZE = 16
QUERY_TOKEN_COUNT = 5


class Comparison(NamedTuple):
    name: str
    run_kernel: Callable[[], object]
    run_library: Callable[[], object]
    repeat_count: int = 1
    """The number of measurements in each round, which is higher for fast operations."""


class PaddedBiEncoder:
    """`BiEncoder` in plain transformers: length-sorted, padded batches with torch's fused attention."""

    def __init__(self, name: str) -> None:
        self._model = load_model(AutoModel, name, CPU, torch.float32)
        self._tokenizer = load_fast_tokenizer(name, bi_encoder.MAX_TOKENS)

    def encode(self, texts: Sequence[str]) -> Tensor:
        """Return the embeddings of `texts`, from the shortest text to the longest."""
        rows = sorted((encoding.ids for encoding in self._tokenizer.encode_batch_fast(texts)), key=len)
        embeddings: list[Tensor] = []
        for batch in batched(rows, PADDED_BATCH_SIZE):
            width = len(batch[-1])
            token_ids = torch.tensor([row + [0] * (width - len(row)) for row in batch])
            mask = torch.tensor([[1] * len(row) + [0] * (width - len(row)) for row in batch])
            hidden_states = self._model(token_ids, attention_mask=mask).last_hidden_state
            embeddings.append(functional.normalize((hidden_states * mask[..., None]).sum(dim=1)))
        return torch.cat(embeddings)


def iter_bi_encoder_comparisons(name: str, rng: Random) -> Iterator[Comparison]:
    encoder = BiEncoder(name, CPU, torch.float32)
    baseline = PaddedBiEncoder(name)

    def build_comparison(description: str, texts: list[str], repeat_count: int = 1) -> Comparison:
        run_kernel = partial(encoder.encode, texts)
        return Comparison(f"BERT pass, {description}", run_kernel, partial(baseline.encode, texts), repeat_count)

    yield build_comparison("one query", [generate_text(rng, 2, 3)], repeat_count=10)
    yield build_comparison("128 titles", [generate_text(rng, 4, 15) for _ in range(128)])
    bodies = [". ".join(generate_text(rng, 5, 30) for _ in range(6)) for _ in range(16)]
    yield build_comparison("16 bodies", bodies)


def build_cross_encoder_comparison(name: str, rng: Random) -> Comparison:
    baseline = CrossEncoder(name, CPU, torch.float32, text_reranker.MAX_TOKENS)
    cross_encoder = CrossEncoder(name, CPU, torch.float32, text_reranker.MAX_TOKENS)
    cross_encoder.fuse()
    query = generate_text(rng, 2, 3)
    titles = [generate_text(rng, 4, 15) for _ in range(CPU_RERANK_DEPTH)]
    return Comparison(
        f"BERT pass, cross-encoder on {len(titles)} pairs",
        partial(cross_encoder.score, query, titles),
        partial(baseline.score, query, titles),
        repeat_count=3,
    )


def build_linear_comparison(name: str) -> Comparison:
    """Compare all linear layers of the encoder, because the weights of a single layer would stay in the CPU's cache."""
    model = load_model(AutoModel, name, CPU, torch.float32)
    linears = [module for module in model.encoder.modules() if isinstance(module, nn.Linear)]
    packed_linears = [PackedLinear([linear], torch.float32) for linear in linears]
    inputs = [torch.randn(QUERY_TOKEN_COUNT, linear.in_features) for linear in linears]

    def run_kernel() -> None:
        for packed_linear, rows in zip(packed_linears, inputs, strict=True):
            packed_linear.project(rows)

    def run_library() -> None:
        for linear, rows in zip(linears, inputs, strict=True):
            functional.linear(rows, linear.weight, linear.bias)

    return Comparison("oneDNN linear layers, one query", run_kernel, run_library, repeat_count=10)


def measure_cpu_ms(operation: Callable[[], object]) -> float:
    start_time = time.thread_time()
    operation()
    return 1000 * (time.thread_time() - start_time)


def run_comparison(comparison: Comparison, round_count: int) -> None:
    """Print the median time of both implementations and their median ratio, after one warmup call of each."""
    comparison.run_kernel()
    comparison.run_library()
    kernel_times_ms: list[float] = []
    library_times_ms: list[float] = []
    speedups: list[float] = []
    for _ in range(round_count * comparison.repeat_count):
        kernel_ms = measure_cpu_ms(comparison.run_kernel)
        library_ms = measure_cpu_ms(comparison.run_library)
        kernel_times_ms.append(kernel_ms)
        library_times_ms.append(library_ms)
        speedups.append(library_ms / kernel_ms)
    print(
        f"{comparison.name:40}{statistics.median(kernel_times_ms):12.2f}"
        f"{statistics.median(library_times_ms):12.2f}{statistics.median(speedups):9.2f}"
    )


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    round_count = parser.parse_args().rounds
    torch.set_num_threads(1)
    raise_malloc_trim_threshold()
    settings = Settings()
    rng = Random(0)
    comparisons = [
        *iter_bi_encoder_comparisons(settings.encoder, rng),
        build_cross_encoder_comparison(settings.cross_encoder, rng),
        build_linear_comparison(settings.encoder),
    ]
    print(f"{'':40}{'kernel ms':>12}{'library ms':>12}{'speedup':>9}")
    for comparison in comparisons:
        run_comparison(comparison, round_count)


if __name__ == "__main__":
    main()
