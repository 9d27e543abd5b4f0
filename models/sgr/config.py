"""SGR's hyperparameters and training state. This module does not import torch.

Both are stored as JSON in bundle manifests, and the state also in checkpoints, so their keys must not change.
"""

import math
from dataclasses import dataclass, field
from typing import Annotated, Literal, NamedTuple

from pydantic import Field, with_config

from trailrank.core.errors import InputError
from trailrank.core.serialization import USE_ALIASES

PromptStyle = Literal["graph", "flat", "query"]
"""How a prompt presents the session: as a symbolic graph, as a plain list of queries and clicks, or not at all."""
PretrainingTask = Literal["link", "node", "contrast"]
"""Link prediction, node content generation, and generative contrastive learning."""

WARMUP_STEP_COUNT = 10
MAX_BUDGET_RATIO = 1.08
"""A stage stops early once it has used this multiple of its time budget."""
MIN_LOSS_UPDATE_WEIGHT = 0.02
"""The minimum weight of the latest step in the moving average of the loss."""


@dataclass(frozen=True)
class SgrConfig:
    """The hyperparameters of pre-training and of the ranking stage."""

    prompt: PromptStyle = "graph"
    pretraining: tuple[PretrainingTask, ...] = ()
    """The tasks of the pre-training stage, which is skipped if there are none."""
    seed: int = 0
    steps: int | None = None
    """The number of optimizer steps of the ranking stage. By default, the time budget determines it."""
    pretraining_steps: int | None = None
    """By default, a third of `steps` if that is set; otherwise the time budget determines it."""
    epochs: int = 2
    """The maximum number of epochs of the ranking stage, unless `steps` is set."""
    batch_size: int = 5
    """The number of searches in an optimizer step, summed over all processes."""
    learning_rate: float = 1e-3
    positives: int = 2
    """The maximum number of clicked candidates that are sampled for a search."""
    negatives: int = 7
    """The maximum number of unclicked candidates that are sampled for a search."""
    shown_negatives: int = 4
    """How many of the negatives are taken from the logged result page first, if the log records it."""
    lora_rank: int = 16
    gradient_checkpointing: bool = False

    def __post_init__(self) -> None:
        if self.pretraining and self.prompt != "graph":
            raise InputError(
                f"Pre-training uses graph prompts, so it cannot go with --prompt {self.prompt}; "
                "use --prompt graph or omit --pretrain."
            )


@with_config(USE_ALIASES)
@dataclass
class StageState:
    """The progress and the learning-rate schedule of one training stage.

    After warmup, the learning rate is constant for the first half of the steps and decays linearly over the second.
    The number of steps can therefore remain undecided until half of the time budget is used.
    """

    planned_step_count: Annotated[int, Field(alias="planned")]
    is_open_ended: Annotated[bool, Field(alias="open_ended")]
    """Whether `planned_step_count` is still an upper bound, which the time budget may lower."""
    step: int = 0
    """The number of completed steps."""
    elapsed_seconds: Annotated[float, Field(alias="seconds")] = 0.0
    search_count: Annotated[int, Field(alias="searches")] = 0
    average_loss: Annotated[float, Field(alias="loss")] = 0.0
    """A moving average of the training loss per search."""
    is_finished: Annotated[bool, Field(alias="over")] = False

    @property
    def learning_rate_factor(self) -> float:
        """The next step's learning rate, as a fraction of `SgrConfig.learning_rate`."""
        warmup_factor = (self.step + 1) / WARMUP_STEP_COUNT
        decay_factor = 2 * (1 - self.step / self.planned_step_count)
        return min(warmup_factor, decay_factor, 1)

    @property
    def is_validation_due(self) -> bool:
        """Whether the stage has just completed half, three quarters or all of its steps."""
        half_step = math.ceil(self.planned_step_count / 2)
        three_quarters_step = math.ceil(3 * self.planned_step_count / 4)
        return self.is_finished or self.step in (half_step, three_quarters_step)

    @property
    def remaining_step_count(self) -> int:
        return self.planned_step_count - self.step

    @property
    def is_truncated(self) -> bool:
        """Whether the stage started, but did not complete its planned steps."""
        return 0 < self.step < self.planned_step_count

    def record_step(self, search_count: int, total_loss: float, step_seconds: float, budget_seconds: float) -> None:
        """Count one completed step, and update the planned length from the stage's `budget_seconds`."""
        self.step += 1
        self.search_count += search_count
        self.elapsed_seconds += step_seconds
        if search_count:
            update_weight = max(search_count / self.search_count, MIN_LOSS_UPDATE_WEIGHT)
            self.average_loss += (total_loss / search_count - self.average_loss) * update_weight
        if self.is_open_ended and self.elapsed_seconds >= budget_seconds / 2:
            self.planned_step_count = min(self.planned_step_count, 2 * self.step)
            self.is_open_ended = False
        is_over_budget = self.elapsed_seconds >= MAX_BUDGET_RATIO * budget_seconds
        self.is_finished = self.step >= self.planned_step_count or is_over_budget


class MetricChange(NamedTuple):
    """A validation metric before and after pre-training."""

    before: float
    after: float


@with_config(USE_ALIASES)
@dataclass
class TrainingState:
    """The progress and the validation results of a training run."""

    pretraining: StageState
    ranking: StageState
    pretraining_metrics: Annotated[dict[str, MetricChange], Field(alias="tasks")] = field(default_factory=dict)
    """Each pre-training task's metric, by name, on sessions that have no training example."""
    validation_losses: Annotated[dict[int, float], Field(alias="checks")] = field(default_factory=dict)
    """The mean ranking loss on validation searches, by step."""
    best_step: int | None = None
    """The step of the ranking stage whose weights were selected."""

    @property
    def elapsed_seconds(self) -> float:
        return self.pretraining.elapsed_seconds + self.ranking.elapsed_seconds


def describe_training(config: SgrConfig, state: TrainingState) -> list[str]:
    """Return the lines of a training run's summary, with the command-line options that reproduce the run."""
    lines: list[str] = []
    options = f"--seed {config.seed} --steps {state.ranking.planned_step_count}"
    if config.pretraining:
        lines.append(f"The LLM was pre-trained on {state.pretraining.search_count} searches. On validation sessions:")
        for name, metric in state.pretraining_metrics.items():
            lines.append(f"  {name} {metric.before:.3f} before, {metric.after:.3f} after")
        options += f" --pretraining-steps {state.pretraining.planned_step_count}"

    lines.append(
        f"The LLM was trained to rank on {state.ranking.search_count} searches. Selected step {state.best_step}."
    )
    for step, loss in state.validation_losses.items():
        lines.append(f"  validation loss {loss:.3f} at step {step}")
    if state.pretraining.is_truncated or state.ranking.is_truncated:
        lines.append("  The time budget ended before its planned steps were completed.")
    else:
        lines.append(f"  To repeat its run: {options}")
    return lines
