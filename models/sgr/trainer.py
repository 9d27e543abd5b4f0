"""SGR's training loop: symbolic pre-training, then the ranking stage.

The seed and the two step counts determine the trained weights.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import batched
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from trailrank.core.context import Example
from trailrank.core.errors import InputError
from trailrank.models.distributed import ProcessGroup
from trailrank.models.lifecycle import RerankerDatasets
from trailrank.models.sgr.checkpoint import Checkpoint, load_checkpoint, save_checkpoint
from trailrank.models.sgr.config import MetricChange, SgrConfig, StageState, TrainingState
from trailrank.models.sgr.lora_model import LoraModel
from trailrank.models.sgr.objectives import Batch, BatchLoss, Objectives, SeededExample

ADAM_BETAS = (0.9, 0.98)
MAX_GRADIENT_NORM = 1.0

PRETRAINING_BUDGET_FRACTION = 0.25
"""The fraction of the time budget that determines the number of pre-training steps, unless that is configured."""
MAX_PRETRAINING_BUDGET_FRACTION = 0.6
"""The fraction of the time budget that pre-training may use if its number of steps is configured."""
RANKING_STEPS_PER_PRETRAINING_STEP = 3

# The number of validation batches for each training step of a stage. Validation takes a few percent of the time.
PRETRAINING_VALIDATION_RATIO = 0.2
RANKING_VALIDATION_RATIO = 0.05
MIN_VALIDATION_SEARCHES = 10
MAX_REGRESSION_STANDARD_ERRORS = 2

CHECKPOINTS_PER_BUDGET = 60
MIN_CHECKPOINT_INTERVAL_SECONDS = 5
MAX_CHECKPOINT_INTERVAL_SECONDS = 600


class TrainingProgress(NamedTuple):
    stage_name: str
    search_count: int
    """The number of searches that the current stage has trained on."""
    average_loss: float
    elapsed_seconds: float
    """The time of all steps so far, in both stages."""
    remaining_seconds: float


type ProgressReporter = Callable[[TrainingProgress], None]


class SgrTrainer:
    def __init__(
        self, model: LoraModel, config: SgrConfig, datasets: RerankerDatasets, checkpoint_path: Path | None = None
    ) -> None:
        """Prepare a run that saves checkpoints to `checkpoint_path`, and resumes from that file if it exists."""
        self._model = model
        self._config = config
        self._datasets = datasets
        self._checkpoint_path = checkpoint_path
        self._group = ProcessGroup(model.device)
        self._objectives = Objectives(model, config, self._group)
        self._optimizer = torch.optim.AdamW([model.weights], betas=ADAM_BETAS, fused=True)
        self._best_weights = model.weights.clone()
        self._best_losses = torch.zeros(0)
        self.state = _create_initial_state(config, len(datasets.training))
        if checkpoint_path and checkpoint_path.exists():
            self._restore_checkpoint(load_checkpoint(checkpoint_path))

    def fit(self, budget_seconds: float, report_progress: ProgressReporter) -> TrainingState:
        """Run both stages, and leave the model with the weights that validation selected.

        `budget_seconds` covers all optimizer steps, including those before the checkpoint of a resumed run.
        """
        self._run_pretraining_stage(budget_seconds, report_progress)
        self._run_ranking_stage(budget_seconds, report_progress)
        if not self.state.ranking.search_count:
            raise InputError(
                "No training search has both a clicked and an unclicked candidate, so the LLM cannot be trained; "
                "check that the clicked documents are indexed, or ingest more searches."
            )
        self._model.weights.copy_(self._best_weights)
        return self.state

    def _run_pretraining_stage(self, budget_seconds: float, report_progress: ProgressReporter) -> None:
        stage = self.state.pretraining
        if _resolve_pretraining_steps(self._config):
            stage_seconds = budget_seconds * MAX_PRETRAINING_BUDGET_FRACTION
        else:
            stage_seconds = budget_seconds * PRETRAINING_BUDGET_FRACTION
        for _ in self._iter_steps(stage, self._objectives.compute_pretraining_loss, stage_seconds, budget_seconds):
            remaining_step_count = stage.remaining_step_count + self.state.ranking.planned_step_count
            report_progress(self._build_progress("Pre-training", stage, remaining_step_count, budget_seconds))
            if stage.is_finished:
                self._validate_pretraining()

    def _run_ranking_stage(self, budget_seconds: float, report_progress: ProgressReporter) -> None:
        stage = self.state.ranking
        stage_seconds = budget_seconds - self.state.pretraining.elapsed_seconds
        for _ in self._iter_steps(stage, self._objectives.compute_ranking_loss, stage_seconds, budget_seconds):
            report_progress(self._build_progress("Training", stage, stage.remaining_step_count, budget_seconds))
            if stage.is_validation_due:
                self._validate_ranking()

    def _build_progress(
        self, stage_name: str, stage: StageState, remaining_step_count: int, budget_seconds: float
    ) -> TrainingProgress:
        elapsed_seconds = self.state.elapsed_seconds
        estimated_seconds = remaining_step_count * stage.elapsed_seconds / stage.step
        remaining_seconds = max(min(estimated_seconds, budget_seconds - elapsed_seconds), 0)
        return TrainingProgress(stage_name, stage.search_count, stage.average_loss, elapsed_seconds, remaining_seconds)

    def _iter_steps(
        self,
        stage: StageState,
        compute_loss: Callable[[Batch], BatchLoss],
        stage_seconds: float,
        budget_seconds: float,
    ) -> Iterator[None]:
        """Run the remaining steps of `stage`, whose part of the run's `budget_seconds` is `stage_seconds`.

        Yields after each step and before its checkpoint, so that the checkpoint includes the caller's validation.
        """
        checkpoint_interval_seconds = _compute_checkpoint_interval_seconds(budget_seconds)
        last_checkpoint_seconds = stage.elapsed_seconds
        while not stage.is_finished:
            self._run_step(stage, compute_loss, stage_seconds)
            yield
            seconds_since_checkpoint = stage.elapsed_seconds - last_checkpoint_seconds
            if stage.is_validation_due or seconds_since_checkpoint >= checkpoint_interval_seconds:
                self._save_checkpoint()
                last_checkpoint_seconds = stage.elapsed_seconds

    def _run_step(self, stage: StageState, compute_loss: Callable[[Batch], BatchLoss], stage_seconds: float) -> None:
        start_time = time.monotonic()
        gradient = self._model.gradient
        gradient.zero_()
        local_loss = compute_loss(self._build_training_batch())
        if local_loss.search_count:
            self._model.backward(local_loss.total)
        self._group.all_reduce_in_place(gradient)
        total_loss, search_count = self._group.all_reduce_sum(local_loss.total.item(), local_loss.search_count)
        if not math.isfinite(total_loss):
            raise InputError(
                f"The training loss is {total_loss}; train again with a --learning-rate below "
                f"{self._config.learning_rate}."
            )
        if search_count:
            gradient /= search_count
            torch.nn.utils.clip_grad_norm_(self._model.weights, MAX_GRADIENT_NORM)
            self._optimizer.param_groups[0]["lr"] = self._config.learning_rate * stage.learning_rate_factor
            self._optimizer.step()
        # All processes must record the same duration, or they would stop at different steps.
        step_seconds = self._group.broadcast_from_main(time.monotonic() - start_time)
        stage.record_step(round(search_count), total_loss, step_seconds, stage_seconds)

    def _build_training_batch(self) -> Batch:
        """Return this process's shard of the next batch.

        Both stages consume one continuous sequence of epochs, and each epoch is shuffled differently.
        """
        examples = self._datasets.training
        seed = self._config.seed
        batch_size = self._config.batch_size
        start_offset = (self.state.pretraining.step + self.state.ranking.step) * batch_size
        batch: list[SeededExample] = []
        for offset in self._group.shard_items(range(start_offset, start_offset + batch_size)):
            epoch, index = divmod(offset, len(examples))
            permutation = _build_permutation(seed, epoch, len(examples))
            batch.append(SeededExample(examples[permutation[index]], Random(f"{seed} {epoch} {index}")))
        return batch

    def _validate_ranking(self) -> None:
        """Record the validation loss, and select the current weights unless they are significantly worse."""
        stage = self.state.ranking
        batch_count = RANKING_VALIDATION_RATIO * min(stage.planned_step_count, 2 * stage.step)
        batches = self._iter_validation_batches(self._datasets.validation, batch_count)
        batch_losses, search_count = self._objectives.validate_ranking(batches)
        if search_count:
            self.state.validation_losses[stage.step] = batch_losses.sum().item() / search_count
        if not _is_significantly_worse(batch_losses, self._best_losses):
            self.state.best_step = stage.step
            self._best_losses = batch_losses
            self._best_weights.copy_(self._model.weights)

    def _validate_pretraining(self) -> None:
        """Record the metrics of the pre-training tasks without and with the adapter."""
        examples = self._datasets.unseen_session_examples
        batch_count = PRETRAINING_VALIDATION_RATIO * self.state.pretraining.step
        with self._model.disable_adapter():
            before = self._objectives.validate_pretraining(self._iter_validation_batches(examples, batch_count))
        after = self._objectives.validate_pretraining(self._iter_validation_batches(examples, batch_count))
        self.state.pretraining_metrics = {name: MetricChange(before[name], after[name]) for name in after}

    def _iter_validation_batches(self, examples: Sequence[Example], batch_count: float) -> Iterator[Batch]:
        """Yield batches of the first `examples`, with fixed seeds so that the validations of a stage are comparable."""
        batch_size = self._config.batch_size
        search_count = max(round(batch_count * batch_size), MIN_VALIDATION_SEARCHES)
        for indices in batched(range(min(search_count, len(examples))), batch_size):
            yield [SeededExample(examples[index], Random(index)) for index in self._group.shard_items(indices)]

    def _save_checkpoint(self) -> None:
        if not self._checkpoint_path or not self._group.is_main_process:
            return
        checkpoint = Checkpoint(
            state=self.state,
            weights=self._model.weights,
            best_weights=self._best_weights,
            best_losses=self._best_losses,
            optimizer_state=self._optimizer.state[self._model.weights],
        )
        save_checkpoint(self._checkpoint_path, checkpoint)

    def _restore_checkpoint(self, checkpoint: Checkpoint) -> None:
        self.state = checkpoint.state
        self._model.weights.copy_(checkpoint.weights)
        self._best_weights.copy_(checkpoint.best_weights)
        self._best_losses = checkpoint.best_losses
        if checkpoint.optimizer_state:
            state_dict = self._optimizer.state_dict()
            # The state is keyed by parameter index, and the flat weight vector is the only parameter.
            state_dict["state"] = {0: checkpoint.optimizer_state}
            self._optimizer.load_state_dict(state_dict)


def _create_initial_state(config: SgrConfig, example_count: int) -> TrainingState:
    steps_per_epoch = math.ceil(example_count / config.batch_size)
    pretraining_steps = _resolve_pretraining_steps(config)
    pretraining = StageState(
        planned_step_count=pretraining_steps or steps_per_epoch,
        is_open_ended=not pretraining_steps,
        is_finished=not config.pretraining,
    )
    ranking = StageState(
        planned_step_count=config.steps or config.epochs * steps_per_epoch,
        is_open_ended=not config.steps,
    )
    return TrainingState(pretraining, ranking)


def _resolve_pretraining_steps(config: SgrConfig) -> int | None:
    """Return the number of pre-training steps that `config` sets, or None if the time budget determines it."""
    if config.pretraining_steps:
        return config.pretraining_steps
    if config.steps:
        return math.ceil(config.steps / RANKING_STEPS_PER_PRETRAINING_STEP)
    return None


def _compute_checkpoint_interval_seconds(budget_seconds: float) -> float:
    interval_seconds = max(budget_seconds / CHECKPOINTS_PER_BUDGET, MIN_CHECKPOINT_INTERVAL_SECONDS)
    return min(interval_seconds, MAX_CHECKPOINT_INTERVAL_SECONDS)


def _is_significantly_worse(batch_losses: Tensor, best_losses: Tensor) -> bool:
    """Return whether `batch_losses` exceed `best_losses` in a paired test. Without enough batches, they do not.

    If the difference is within noise, the weights that were trained for longer are more likely to be better.
    """
    if len(best_losses) == 0:
        return False
    differences = batch_losses - best_losses
    if len(differences) < 2:
        return False
    standard_error = differences.std() / len(differences) ** 0.5
    return bool(differences.mean() > MAX_REGRESSION_STANDARD_ERRORS * standard_error)


@lru_cache(maxsize=2)  # A batch can span the end of one epoch and the start of the next.
def _build_permutation(seed: int, epoch: int, example_count: int) -> list[int]:
    return np.random.default_rng([seed, epoch]).permutation(example_count).tolist()
