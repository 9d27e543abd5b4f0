"""Times SGR's scorer against plain transformers: 50 candidates after a session of about 200 tokens, with no cache.

usage: python benchmarks/scorer.py [--llm NAME] [--rounds N] [--shape 7b]

`--shape` pairs the model's tokenizer with random weights of another size, so that no large model is downloaded.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from itertools import batched
from random import Random
from typing import Any, NamedTuple

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from trailrank.core.context import Candidate, Context, SessionTurn
from trailrank.core.records import Document
from trailrank.core.settings import Settings
from trailrank.models.device import resolve_device
from trailrank.models.pretrained import load_pretrained
from trailrank.models.protocol import ScoringRequest
from trailrank.models.sgr.backbone import PromptTokenizer, TokenizedPrompts, load_language_model
from trailrank.models.sgr.prompts import build_ranking_prompts
from trailrank.models.sgr.scorer import SgrScorer

VOCABULARY = """oak steel desk lamp floor shelf blue linen chair cover 40cm LED set folding outdoor kids USB-C mini
kettle glass black 2-pack wall rug wool large storage box mirror round brass clock bamboo tray"""
SHAPES = {
    "7b": {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32, "num_attention_heads": 32},
    "tiny": {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2, "num_attention_heads": 16},
}
TURN_COUNT = 4
BASELINE_BATCH_SIZE = 5
PRECISION_TRIAL_COUNT = 3

type ScoreFunction = Callable[[ScoringRequest], list[float]]


class TimedScores(NamedTuple):
    seconds: float
    scores: list[float]


class TransformersBaseline:
    """Three ways to score with unmodified transformers. All compute only the "yes" logit of the last token."""

    def __init__(self, name: str, device: torch.device, dtype: torch.dtype) -> None:
        self._model = load_language_model(name, device, dtype)
        self._tokenizer = PromptTokenizer(name)
        self._device = device

    @torch.inference_mode()
    def score_separately(self, request: ScoringRequest) -> list[float]:
        return self._score_complete_prompts(request, batch_size=1)

    @torch.inference_mode()
    def score_in_batches(self, request: ScoringRequest) -> list[float]:
        return self._score_complete_prompts(request, BASELINE_BATCH_SIZE)

    @torch.inference_mode()
    def score_with_prefix_cache(self, request: ScoringRequest) -> list[float]:
        prefix, suffixes = tokenize_request(self._tokenizer, request)
        cache = self._model.model(torch.tensor([prefix], device=self._device), use_cache=True).cache
        cache.batch_repeat_interleave(len(suffixes))
        return self._compute_yes_logits(suffixes, cache=cache)

    def _score_complete_prompts(self, request: ScoringRequest, batch_size: int) -> list[float]:
        prefix, suffixes = tokenize_request(self._tokenizer, request)
        scores: list[float] = []
        for batch in batched(suffixes, batch_size):
            scores += self._compute_yes_logits([prefix + suffix for suffix in batch], use_cache=False)
        return scores

    def _compute_yes_logits(self, rows: Sequence[list[int]], **options: Any) -> list[float]:
        # Right padding needs no attention mask, because no real token of a causal model attends to it.
        width = max(map(len, rows))
        token_ids = torch.tensor([row + [0] * (width - len(row)) for row in rows], device=self._device)
        hidden_states = self._model.model(token_ids, **options).last_hidden_state
        last_states = hidden_states[range(len(rows)), [len(row) - 1 for row in rows]]
        return (last_states.float() @ self._model.lm_head.weight[self._tokenizer.yes_token_id].float()).tolist()


def save_random_model(tokenizer_name: str, shape: str, device: torch.device, output_directory: str) -> None:
    tokenizer = load_pretrained(AutoTokenizer, tokenizer_name)
    config = AutoConfig.for_model("llama", vocab_size=len(tokenizer), num_key_value_heads=8, **SHAPES[shape])
    with device:
        AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(output_directory)
    tokenizer.save_pretrained(output_directory)


def generate_text(rng: Random, min_words: int, max_words: int) -> str:
    return " ".join(rng.sample(VOCABULARY.split(), rng.randint(min_words, max_words)))


def generate_request(rng: Random, candidate_count: int = 50) -> ScoringRequest:
    """Return a random search whose session has `TURN_COUNT` earlier searches with one click each."""
    turns: list[SessionTurn] = []
    for index in range(TURN_COUNT):
        query = generate_text(rng, 2, 3)
        turns.append(SessionTurn(query, (Document(f"clicked {index}", generate_text(rng, 3, 5)),)))
    context = Context(generate_text(rng, 2, 3), turns=tuple(turns))
    candidates = [Candidate(Document(str(index), generate_text(rng, 10, 15))) for index in range(candidate_count)]
    return ScoringRequest(context, candidates)


def tokenize_request(tokenizer: PromptTokenizer, request: ScoringRequest) -> TokenizedPrompts:
    documents = [candidate.document for candidate in request.candidates]
    return tokenizer.encode_parts(build_ranking_prompts(request.context, documents))


def time_scoring(score_request: ScoreFunction, request: ScoringRequest) -> TimedScores:
    start_time = time.perf_counter()
    scores = score_request(request)
    return TimedScores(time.perf_counter() - start_time, scores)


def get_native_dtypes(device: torch.device) -> set[torch.dtype]:
    """Return fp32, and bf16 if `device` supports it. Emulated bf16 is many times slower than fp32."""
    _, preferred_dtype = resolve_device(Settings(device=str(device), precision="auto").models)
    return {torch.float32, preferred_dtype}


def load_fastest_baseline(name: str, device: torch.device, trial_request: ScoringRequest) -> TransformersBaseline:
    """Return the baseline in the dtype in which it scores `trial_request` fastest."""
    baselines = {dtype: TransformersBaseline(name, device, dtype) for dtype in get_native_dtypes(device)}
    seconds_by_dtype: dict[torch.dtype, float] = {}
    for dtype, baseline in baselines.items():
        trials = [time_scoring(baseline.score_with_prefix_cache, trial_request) for _ in range(PRECISION_TRIAL_COUNT)]
        seconds_by_dtype[dtype] = min(trial.seconds for trial in trials)
        print(f"baseline trial in {dtype}: {seconds_by_dtype[dtype] * 1000:.0f} ms")
    return baselines[min(seconds_by_dtype, key=lambda dtype: seconds_by_dtype[dtype])]


def print_token_counts(tokenizer: PromptTokenizer, requests: Sequence[ScoringRequest]) -> None:
    prefix_lengths: list[int] = []
    suffix_lengths: list[int] = []
    for request in requests:
        prefix, suffixes = tokenize_request(tokenizer, request)
        prefix_lengths.append(len(prefix))
        suffix_lengths += map(len, suffixes)
    print(
        f"prefix {statistics.mean(prefix_lengths):.0f} tokens, candidate {statistics.mean(suffix_lengths):.1f} tokens"
    )


def print_comparison(name: str, results: Sequence[TimedScores], trailrank_results: Sequence[TimedScores]) -> None:
    pairs = list(zip(results, trailrank_results, strict=True))
    median_ms = 1000 * statistics.median(result.seconds for result in results)
    time_ratio = statistics.median(result.seconds / reference.seconds for result, reference in pairs)
    correlation = min(statistics.correlation(result.scores, reference.scores) for result, reference in pairs)
    print(f"{name:42} {median_ms:6.0f} ms  {time_ratio:5.2f} times trailrank's  score correlation {correlation:.3f}")


def run_benchmark(llm: str, round_count: int) -> None:
    device, dtype = resolve_device(Settings().models)
    rng = Random(0)
    warmup_request = generate_request(rng)
    requests = [generate_request(rng) for _ in range(round_count)]
    print(f"{llm} on {device}, {torch.get_num_threads()} threads, trailrank in {dtype}")
    print_token_counts(PromptTokenizer(llm), requests)

    baseline = load_fastest_baseline(llm, device, warmup_request)
    scorer = SgrScorer(llm, None, device, dtype)
    score_functions: dict[str, ScoreFunction] = {
        "trailrank": lambda request: scorer.score([request]).tolist(),
        "prefix cache copied across the batch": baseline.score_with_prefix_cache,
        "one prompt per candidate": baseline.score_separately,
        f"one prompt per candidate, in batches of {BASELINE_BATCH_SIZE}": baseline.score_in_batches,
    }
    for score_request in score_functions.values():
        score_request(warmup_request)

    # The implementations are interleaved, so that a drift in the machine's speed affects all of them equally.
    results: dict[str, list[TimedScores]] = {name: [] for name in score_functions}
    for request in requests:
        for name, score_request in score_functions.items():
            results[name].append(time_scoring(score_request, request))
    for name in score_functions:
        print_comparison(name, results[name], results["trailrank"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llm", default=Settings().llm)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--shape", choices=SHAPES)
    arguments = parser.parse_args()
    if arguments.shape is None:
        run_benchmark(arguments.llm, arguments.rounds)
        return
    device, _ = resolve_device(Settings().models)
    with tempfile.TemporaryDirectory() as model_directory:
        save_random_model(arguments.llm, arguments.shape, device, model_directory)
        run_benchmark(model_directory, arguments.rounds)


if __name__ == "__main__":
    main()
