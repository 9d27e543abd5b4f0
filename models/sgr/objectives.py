"""The training loss and the validation metrics of each SGR stage, over batches of logged searches."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from random import Random
from typing import NamedTuple, get_args

import torch
from torch import Tensor

from trailrank.core.context import Example
from trailrank.models.distributed import ProcessGroup
from trailrank.models.sgr.config import PretrainingTask, SgrConfig
from trailrank.models.sgr.lora_model import LoraModel
from trailrank.models.sgr.losses import compute_pretraining_losses, compute_ranking_losses
from trailrank.models.sgr.sampling import EdgePredictionExample, sample_edge_prediction, sample_ranking_list

METRIC_NAMES: dict[PretrainingTask, str] = {
    "link": "link accuracy",
    "node": "node perplexity",
    "contrast": "share that history helps",
}
"""The keys of `TrainingState.pretraining_metrics`, which are stored in bundle manifests."""
RANDOM_GUESS_LOSS = math.log(2)
"""A binary prediction is correct if its loss is below this value."""


class SeededExample(NamedTuple):
    """An example with a separate generator, so that its samples do not depend on sharding or on resuming a run."""

    example: Example
    rng: Random


type Batch = Sequence[SeededExample]


class BatchLoss(NamedTuple):
    total: Tensor
    """The sum of the searches' losses."""
    search_count: int
    """The number of searches that `total` covers."""


class RankingValidation(NamedTuple):
    """The ranking loss on validation batches, summed over all processes."""

    batch_losses: Tensor
    search_count: int


class Objectives:
    """Computes losses on this process's shard of a batch. Every process must call the `validate_` methods together."""

    def __init__(self, model: LoraModel, config: SgrConfig, group: ProcessGroup) -> None:
        self._model = model
        self._config = config
        self._group = group

    def compute_ranking_loss(self, batch: Batch) -> BatchLoss:
        """Return the loss of the searches in `batch` that have both a clicked and an unclicked candidate."""
        samples = [sample_ranking_list(example, self._config, rng) for example, rng in batch]
        ranking_lists = [sample for sample in samples if sample.positives and sample.negatives]
        losses = compute_ranking_losses(self._model, ranking_lists, self._config.prompt)
        return BatchLoss(losses.sum(), len(losses))

    def compute_pretraining_loss(self, batch: Batch) -> BatchLoss:
        """Return the loss of `batch`, summed over the configured pre-training tasks."""
        losses_by_task = compute_pretraining_losses(self._model, _sample_edges(batch), self._config.pretraining)
        total = torch.zeros(())
        for losses in losses_by_task.values():
            total = total + losses.mean(dim=1).sum()
        return BatchLoss(total, len(batch) if losses_by_task else 0)

    @torch.no_grad()
    def validate_ranking(self, batches: Iterable[Batch]) -> RankingValidation:
        local_losses: list[float] = []
        local_search_count = 0
        for batch in batches:
            loss = self.compute_ranking_loss(batch)
            local_losses.append(loss.total.item())
            local_search_count += loss.search_count
        search_count, *batch_losses = self._group.all_reduce_sum(local_search_count, *local_losses)
        return RankingValidation(torch.tensor(batch_losses), round(search_count))

    @torch.no_grad()
    def validate_pretraining(self, batches: Iterable[Batch]) -> dict[str, float]:
        """Return the metric of every pre-training task by name, including the tasks that were not trained."""
        tasks: tuple[PretrainingTask, ...] = get_args(PretrainingTask)
        local_totals = dict.fromkeys(tasks, 0.0)
        local_counts = Counter[PretrainingTask]()
        for batch in batches:
            for task, losses in compute_pretraining_losses(self._model, _sample_edges(batch), tasks).items():
                if task == "node":
                    local_totals[task] += losses.sum().item()
                else:
                    local_totals[task] += torch.count_nonzero(losses < RANDOM_GUESS_LOSS).item()
                local_counts[task] += losses.numel()

        metrics: dict[str, float] = {}
        for task in tasks:
            total, count = self._group.all_reduce_sum(local_totals[task], local_counts[task])
            if count:
                mean = total / count
                metrics[METRIC_NAMES[task]] = math.exp(mean) if task == "node" else mean
        return metrics


def _sample_edges(batch: Batch) -> list[EdgePredictionExample]:
    """Sample an edge for each example. Its negative query is the previous example's, or for the first, the last's."""
    edge_examples: list[EdgePredictionExample] = []
    for index, (example, rng) in enumerate(batch):
        negative_query = batch[index - 1].example.context.query
        edge_examples.append(sample_edge_prediction(example, negative_query, rng))
    return edge_examples
