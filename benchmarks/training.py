"""Times SGR's training against a plain peft loop with one prompt per candidate, on the same searches.

usage: python benchmarks/training.py DATA [--rounds N]

DATA is a data directory with documents and a log. Candidates are retrieved beforehand, so neither time includes that.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import batched
from pathlib import Path
from random import Random

import torch
from peft import LoraConfig, get_peft_model
from replayed_examples import replay_examples
from scorer import get_native_dtypes
from torch import Tensor

from trailrank.core.context import Example
from trailrank.core.settings import Settings
from trailrank.models.device import resolve_device
from trailrank.models.lifecycle import RerankerDatasets
from trailrank.models.sgr.backbone import PromptTokenizer, load_language_model
from trailrank.models.sgr.config import SgrConfig
from trailrank.models.sgr.lora_model import LORA_TARGET_MODULES, LoraModel
from trailrank.models.sgr.losses import compute_listwise_loss
from trailrank.models.sgr.prompts import build_ranking_prompts
from trailrank.models.sgr.sampling import sample_ranking_list
from trailrank.models.sgr.trainer import MAX_GRADIENT_NORM, SgrTrainer

STEPS_PER_ROUND = 4
SGR_CONFIG = SgrConfig()
SEARCHES_PER_ROUND = STEPS_PER_ROUND * SGR_CONFIG.batch_size
UNLIMITED_BUDGET_SECONDS = 1e9
OVERSAMPLING_FACTOR = 3
"""This many searches are replayed for each one that is needed, because some have no clicked candidate."""
PRECISION_TRIAL_COUNT = 2
SEARCHES_PER_PRECISION_TRIAL = 3

type TrainFunction = Callable[[Sequence[Example]], None]


class PeftBaseline:
    """A plain peft loop. A search's prompts form one padded batch, and only their last positions reach the head."""

    def __init__(self, name: str, device: torch.device, dtype: torch.dtype) -> None:
        self._model = load_language_model(name, device, dtype)
        # This injects the adapter into the model in place.
        get_peft_model(self._model, LoraConfig(r=SGR_CONFIG.lora_rank, target_modules=LORA_TARGET_MODULES))
        self._parameters = [parameter for parameter in self._model.parameters() if parameter.requires_grad]
        self._optimizer = torch.optim.AdamW(self._parameters, fused=True)
        self._tokenizer = PromptTokenizer(name)
        self._device = device
        self._uses_autocast = dtype == torch.bfloat16

    def train(self, examples: Sequence[Example]) -> None:
        for search_count, example in enumerate(examples, start=1):
            context, positives, negatives = sample_ranking_list(example, SGR_CONFIG, Random(search_count))
            prompts = self._tokenizer.encode_prompts(build_ranking_prompts(context, positives + negatives))
            scores = self._compute_yes_logits(prompts)
            compute_listwise_loss(scores[: len(positives)], scores[len(positives) :]).backward()
            if search_count % SGR_CONFIG.batch_size == 0:
                torch.nn.utils.clip_grad_norm_(self._parameters, MAX_GRADIENT_NORM, foreach=True)
                self._optimizer.step()
                self._optimizer.zero_grad()

    def _compute_yes_logits(self, prompts: Sequence[list[int]]) -> Tensor:
        # Right padding needs no attention mask, because no real token of a causal model attends to it.
        width = max(map(len, prompts))
        token_ids = torch.tensor([prompt + [0] * (width - len(prompt)) for prompt in prompts], device=self._device)
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._uses_autocast):
            hidden_states = self._model.model(token_ids, use_cache=False).last_hidden_state
        last_states = hidden_states[range(len(prompts)), [len(prompt) - 1 for prompt in prompts]]
        return last_states.float() @ self._model.lm_head.weight[self._tokenizer.yes_token_id].float()


def load_trailrank_trainer(name: str, device: torch.device, dtype: torch.dtype) -> TrainFunction:
    """Return a function that runs `STEPS_PER_ROUND` steps of trailrank's trainer, without validation."""
    model = LoraModel(name, device, dtype, SGR_CONFIG)
    config = replace(SGR_CONFIG, steps=STEPS_PER_ROUND)

    def train_round(examples: Sequence[Example]) -> None:
        datasets = RerankerDatasets(training=examples, validation=[], unseen_session_examples=[])
        SgrTrainer(model, config, datasets).fit(UNLIMITED_BUDGET_SECONDS, lambda _: None)

    return train_round


def load_fastest_baseline(
    name: str, device: torch.device, trial_examples: Sequence[Example]
) -> tuple[torch.dtype, PeftBaseline]:
    """Return the dtype in which the baseline trains fastest on `trial_examples`, and the baseline in that dtype."""
    baselines = {dtype: PeftBaseline(name, device, dtype) for dtype in get_native_dtypes(device)}
    seconds_by_dtype: dict[torch.dtype, float] = {}
    for dtype, baseline in baselines.items():
        trial_seconds = [time_training(baseline.train, trial_examples) for _ in range(PRECISION_TRIAL_COUNT)]
        seconds_by_dtype[dtype] = min(trial_seconds)
    fastest_dtype = min(seconds_by_dtype, key=lambda dtype: seconds_by_dtype[dtype])
    return fastest_dtype, baselines[fastest_dtype]


def sample_trainable_examples(settings: Settings, example_count: int) -> list[Example]:
    """Return random training searches that have both a clicked and an unclicked candidate."""
    replayed = replay_examples(
        settings, lambda splits: Random(0).sample(splits.training, OVERSAMPLING_FACTOR * example_count)
    )
    trainable_examples: list[Example] = []
    for _, example in replayed:
        ranking_list = sample_ranking_list(example, SGR_CONFIG, Random(0))
        if ranking_list.positives and ranking_list.negatives:
            trainable_examples.append(example)
    return Random(0).sample(trainable_examples, example_count)


def time_training(train: TrainFunction, examples: Sequence[Example]) -> float:
    """Return the seconds that `train` takes on `examples`."""
    start_time = time.perf_counter()
    train(examples)
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start_time


def run_benchmark(settings: Settings, round_count: int) -> None:
    device, dtype = resolve_device(settings.models)
    examples = sample_trainable_examples(settings, (round_count + 1) * SEARCHES_PER_ROUND)
    warmup_examples, *rounds = batched(examples, SEARCHES_PER_ROUND)
    print(f"{settings.llm} on {device}, {torch.get_num_threads()} threads, trailrank in {dtype}")

    trial_examples = warmup_examples[:SEARCHES_PER_PRECISION_TRIAL]
    baseline_dtype, baseline = load_fastest_baseline(settings.llm, device, trial_examples)
    train_functions: dict[str, TrainFunction] = {
        "trailrank": load_trailrank_trainer(settings.llm, device, dtype),
        f"plain peft in {baseline_dtype} (fastest)": baseline.train,
    }
    for train in train_functions.values():
        train(warmup_examples)

    # The implementations are interleaved, so that a drift in the machine's speed affects both equally.
    round_seconds: dict[str, list[float]] = {name: [] for name in train_functions}
    for round_examples in rounds:
        for name, train in train_functions.items():
            round_seconds[name].append(time_training(train, round_examples))

    for name, durations in round_seconds.items():
        pairs = zip(durations, round_seconds["trailrank"], strict=True)
        time_ratio = statistics.median(seconds / trailrank_seconds for seconds, trailrank_seconds in pairs)
        searches_per_second = round_count * SEARCHES_PER_ROUND / sum(durations)
        print(f"{name:42} {searches_per_second:6.2f} searches a second  {time_ratio:5.2f} times trailrank's time")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rounds", type=int, default=4)
    arguments = parser.parse_args()
    run_benchmark(Settings(data=arguments.data), arguments.rounds)


if __name__ == "__main__":
    main()
