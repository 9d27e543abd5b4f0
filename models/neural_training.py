"""The listwise loss and the optimizer loop of the neural first-stage models and HEXA's sequence branch."""

import copy
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import batched, groupby, islice
from operator import attrgetter
from random import Random

import numpy as np
import torch
from torch import Tensor, nn

from trailrank.models.device import resolve_device
from trailrank.models.inputs import LabeledInput
from trailrank.models.labels import POSITION_COUNT
from trailrank.models.lifecycle import FirstStageJob
from trailrank.models.neural_ranker import NeuralRanker, pad_sequences

EPOCHS = 4
MIN_STEP_COUNT = 40
WARM_UP_STEP_COUNT = 10
BATCH_SIZE = 128
LEARNING_RATE = 3e-3
POSITION_BIAS_LEARNING_RATE = 0.05
"""Higher than the network's, so that position bias is absorbed by the position offsets first."""
WEIGHT_DECAY = 0.1
MAX_GRADIENT_NORM = 5.0
TIMEOUT_DECAY_FRACTION = 0.25
"""With a timeout, the learning rate falls to zero over this last fraction of the time."""
SEARCHES_PER_USER_GROUP = 4
"""This many searches of one user stay in one batch, where they share the encodings of the user's sessions."""


def compute_click_loss(scores: Tensor, is_clicked: Tensor, list_lengths: Sequence[int]) -> Tensor:
    """Return the softmax negative log-likelihood of the clicks, averaged within each list and then over the lists."""
    padded_scores, _ = pad_sequences(scores, list_lengths, -1e9)
    labels, _ = pad_sequences(is_clicked, list_lengths)
    list_losses = -(padded_scores.log_softmax(dim=1) * labels).sum(dim=1) / labels.sum(dim=1)
    return list_losses.mean()


def run_optimizer_steps[BatchT](
    optimizer: torch.optim.Optimizer,
    compute_loss: Callable[[BatchT], Tensor],
    batches: Iterable[BatchT],
    step_count: int,
    timeout_seconds: float = math.inf,
) -> Iterator[int]:
    """Take up to `step_count` steps, and yield the number completed after each. The first step ignores the timeout.

    The learning rate warms up, and then falls linearly to zero at the last step or at the timeout.
    """
    start_time = time.monotonic()
    peak_rates = [group["lr"] for group in optimizer.param_groups]
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    for step, batch in enumerate(islice(batches, step_count)):
        remaining_fraction = 1 - (time.monotonic() - start_time) / timeout_seconds
        if step > 0 and remaining_fraction <= 0:
            return
        rate_scale = min(
            (step + 1) / WARM_UP_STEP_COUNT, 1 - step / step_count, remaining_fraction / TIMEOUT_DECAY_FRACTION
        )
        for group, peak_rate in zip(optimizer.param_groups, peak_rates, strict=True):
            group["lr"] = peak_rate * max(rate_scale, 0)
        optimizer.zero_grad()
        compute_loss(batch).backward()
        nn.utils.clip_grad_norm_(parameters, MAX_GRADIENT_NORM, foreach=True)
        optimizer.step()
        yield step + 1


def train_neural_ranker(create_ranker: Callable[[], NeuralRanker], job: FirstStageJob) -> None:
    """Train for `EPOCHS`, and save the weights of the epoch with the lowest validation loss to `job.output_path`."""
    torch.manual_seed(job.seed)
    device, _ = resolve_device(job.settings)
    ranker = create_ranker().move_to(device)
    ranker.fit_statistics(job.training)
    rng = Random(job.seed)
    objective = _PositionBiasedObjective(ranker, rng)
    parameter_groups = [
        {"params": ranker.parameters()},
        {"params": [objective.position_bias], "lr": POSITION_BIAS_LEARNING_RATE},
    ]
    optimizer = torch.optim.AdamW(parameter_groups, LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True)

    steps_per_epoch = max(math.ceil(len(job.training) / BATCH_SIZE), MIN_STEP_COUNT // EPOCHS)
    batches = _iter_batches(job.training, rng)
    best_weights = ranker.state_dict()
    best_loss = math.inf
    for step in run_optimizer_steps(optimizer, objective.compute_training_loss, batches, EPOCHS * steps_per_epoch):
        if step % steps_per_epoch == 0:
            validation_loss = objective.compute_validation_loss(job.validation)
            if validation_loss <= best_loss:
                best_weights = copy.deepcopy(ranker.state_dict())
                best_loss = validation_loss
    ranker.load_state_dict(best_weights)
    ranker.save(job.output_path)


class _PositionBiasedObjective:
    """The click loss of a ranker's scores plus a learned offset for each shown position, which serving omits."""

    def __init__(self, ranker: NeuralRanker, rng: Random) -> None:
        self._ranker = ranker
        self._rng = rng
        self.position_bias = nn.Parameter(ranker.to_tensor(np.zeros(POSITION_COUNT, dtype=np.float32)))

    def compute_training_loss(self, batch: Sequence[LabeledInput]) -> Tensor:
        samples = [self._ranker.sample_candidates(labeled, self._rng) for labeled in batch]
        corrections = np.concatenate([correction for _, correction in samples])
        return self._compute_loss([labeled for labeled, _ in samples], self._ranker.to_tensor(corrections))

    @torch.no_grad()
    def compute_validation_loss(self, validation: Sequence[LabeledInput]) -> float:
        self._ranker.eval()
        loss = sum(self._compute_loss(batch, 0).item() for batch in batched(validation, BATCH_SIZE))
        self._ranker.train()
        return loss

    def _compute_loss(self, batch: Sequence[LabeledInput], sampling_corrections: Tensor | float) -> Tensor:
        positions = self._ranker.to_tensor(np.concatenate([labeled.positions for labeled in batch]))
        is_clicked = self._ranker.to_tensor(np.concatenate([labeled.is_clicked for labeled in batch]))
        scores = self._ranker([labeled.model_input for labeled in batch])
        scores = scores + self.position_bias.index_select(0, positions) + sampling_corrections
        return compute_click_loss(scores, is_clicked, [len(labeled.is_clicked) for labeled in batch])


def _iter_batches(training: Sequence[LabeledInput], rng: Random) -> Iterator[Sequence[LabeledInput]]:
    """Yield batches without end, reshuffled for each epoch."""
    get_user_id = attrgetter("user_id")
    user_groups: list[Sequence[LabeledInput]] = []
    for _, user_searches in groupby(sorted(training, key=get_user_id), get_user_id):
        user_groups += batched(user_searches, SEARCHES_PER_USER_GROUP)
    while True:
        rng.shuffle(user_groups)
        yield from batched([labeled for group in user_groups for labeled in group], BATCH_SIZE)
