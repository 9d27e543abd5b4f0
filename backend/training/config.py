"""The options of a training run, and the allocation of its time. This module does not import torch."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from trailrank.models.sgr.config import SgrConfig
from trailrank.models.specs import LLM_RERANKER, ModelSpec, Stage, list_rankers, select_specs

MIN_ALLOCATION_SECONDS = 1e-3


@dataclass(frozen=True)
class TrainingConfig:
    budget_seconds: float
    """The time for the whole run. The dataset and the first stage always finish; the rerankers get what remains."""
    sgr_config: SgrConfig = field(default_factory=SgrConfig)
    """SGR's hyperparameters. Its `seed` also seeds every other model."""
    models: tuple[str, ...] = field(default_factory=lambda: list_rankers("required", "optional"))
    """The names of the rankers to train."""
    max_searches: int = 50_000
    until_ms: int | None = None
    """The run sees no search from this time on. By default, the latest searches are withheld for evaluation."""
    only_shown: bool = False
    """Whether the candidates come from the logged lists alone."""
    continue_from_active: bool = False
    """Whether SGR starts from the active bundle's adapter."""
    bundle_name: str | None = None
    """If set, the bundle is saved under this name and not activated."""

    @property
    def trains_llm(self) -> bool:
        return LLM_RERANKER in self.models

    @cached_property
    def needs_residual_examples(self) -> bool:
        return any(spec.is_residual for spec in self.select_trained_specs("second"))

    def select_trained_specs(self, stage: Stage) -> list[ModelSpec]:
        """Return the models of `stage` to train. One that belongs to no ranker is trained with any that does."""
        specs = [spec for spec in select_specs(self.models, stage) if spec.weights_file]
        return specs if any(spec.ranker for spec in specs) else []


class TimeBudget:
    """Divides the time until a deadline among named steps. Time that a step leaves unused goes to the later ones."""

    def __init__(self, deadline: float, shares: Mapping[str, float]) -> None:
        """`deadline` is a value of `time.monotonic()`, and `shares` has each step's relative share."""
        self._deadline = deadline
        self._remaining_shares = dict(shares)

    def allocate_seconds(self, step_name: str) -> float:
        """Return the time that the step may take from now. Each step can be allocated once."""
        total_share = sum(self._remaining_shares.values())
        fraction = self._remaining_shares.pop(step_name) / total_share
        return max(fraction * (self._deadline - time.monotonic()), MIN_ALLOCATION_SECONDS)
