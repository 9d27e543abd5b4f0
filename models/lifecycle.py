"""The arguments and results of `load_scorer` and `train_model`, the two functions that a model's module defines."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from trailrank.core.context import Example
from trailrank.core.errors import UnavailableError
from trailrank.core.settings import ModelSettings
from trailrank.models.embeddings.cache import EmbeddingCache
from trailrank.models.inputs import LabeledInput
from trailrank.models.sgr.config import PromptStyle, SgrConfig, TrainingState


@dataclass(frozen=True)
class ModelSource:
    """Everything that `load_scorer` may read."""

    name: str
    settings: ModelSettings
    """Its pretrained models are those that the bundle was trained with."""
    weights_path: Path | None = None
    embeddings: EmbeddingCache | None = None
    prompt_style: PromptStyle = "graph"

    def require_weights_path(self) -> Path:
        if self.weights_path is None:
            raise UnavailableError(f"There is no trained {self.name} model; run `trailrank train`.")
        return self.weights_path

    def require_embeddings(self) -> EmbeddingCache:
        if self.embeddings is None:
            raise UnavailableError(f"The {self.name} model needs the encoder {self.settings.encoder}, which failed.")
        return self.embeddings


@dataclass(frozen=True)
class FirstStageJob:
    """The input of `train_model` for a first-stage model, which trains to completion."""

    name: str
    settings: ModelSettings
    output_path: Path
    seed: int
    embeddings: EmbeddingCache
    training: Sequence[LabeledInput]
    validation: Sequence[LabeledInput]


class RerankerDatasets(NamedTuple):
    """A reranker's examples. Each has a clicked candidate."""

    training: Sequence[Example]
    validation: Sequence[Example]
    """In random order, so that any prefix is a sample."""
    unseen_session_examples: Sequence[Example]
    """The validation examples whose session has no training example."""


class ResidualExample(NamedTuple):
    """An example reduced to LambdaMART's top candidates, with the scores that a reranker learns to add to."""

    example: Example
    base_scores: list[float]


@dataclass(frozen=True)
class RerankerJob:
    """The input of `train_model` for a second-stage model, which must return within about `timeout_seconds`."""

    settings: ModelSettings
    output_path: Path
    seed: int
    timeout_seconds: float
    datasets: RerankerDatasets
    residual_examples: Sequence[ResidualExample]
    """Empty unless a model's spec sets `is_residual`."""
    sgr_config: SgrConfig
    initial_weights_path: Path | None
    """The weights to continue from, with `train --continue`."""
    checkpoint_path: Path
    """A file that survives a kill, from which the model may resume."""
    report_progress: Callable[[str, float | None], None]


@dataclass(frozen=True)
class TrainingResult:
    is_trained: bool = True
    """False if the log lacks what the model needs. It then writes no weights and is omitted from the bundle."""
    training_state: TrainingState | None = None
    feature_importance: Mapping[str, float] = field(default_factory=dict)
