"""The table of models. Training, fusion, serving and evaluation know a model only through its row.

This module does not import torch: a model's own module is imported when the model is first loaded or trained.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from trailrank.models.lifecycle import FirstStageJob, ModelSource, RerankerJob, TrainingResult
    from trailrank.models.protocol import Scorer

Stage = Literal["first", "second"]
"""A first-stage model scores every candidate. A second-stage model, a reranker, scores the first stage's top k."""

Role = Literal["required", "optional", "baseline"]
"""When a ranker is trained: always, if `--models` names it, or with `--ablations`. A baseline is never fused."""


@dataclass(frozen=True)
class ModelSpec:
    name: str
    """The name in manifests, `explain` and `degraded`."""
    stage: Stage
    module: str
    """The module that defines `load_scorer` and, if the model has weights, `train_model`."""
    weights_file: str | None
    """The file or directory in a bundle. `None` for a pretrained model that is not trained further."""
    ranker: str | None
    """The ranker that consists of this model, alone or with others. `None` if it only takes part in the fusion."""
    role: Role = "optional"
    extra_input: Literal["graphs", "history"] | None = None
    """The optional field of `ModelInput` that a first-stage model reads."""
    budget_share: float = 0.0
    """A reranker's share of the training time that the first stage leaves, relative to the other shares."""
    is_residual: bool = False
    """Whether a reranker trains on `RerankerJob.residual_examples`, which are built only if one does."""
    is_distributed: bool = False
    """Whether every process of `accelerate launch` trains it, rather than the main process alone."""

    def load(self, source: ModelSource) -> Scorer:
        return import_module(self.module).load_scorer(source)

    def train(self, job: FirstStageJob | RerankerJob) -> TrainingResult:
        return import_module(self.module).train_model(job)


TEXT_RERANKER = "text"
"""The pretrained cross-encoder, which is the only model that scores without a bundle."""

LLM_RERANKER = "sgr"
"""The model that the `llm` setting and `train --continue` apply to."""

_HRNN_MODULE = "trailrank.models.hrnn.model"
_SPECS = (
    ModelSpec("counters", "first", "trailrank.models.lambdamart", "counters.txt", ranker="counters", role="required"),
    ModelSpec("debiased", "first", "trailrank.models.click_model", "debiased.safetensors", None, role="required"),
    ModelSpec(TEXT_RERANKER, "second", "trailrank.models.text_reranker", None, ranker=None, role="required"),
    ModelSpec("sgr", "second", "trailrank.models.sgr.ranker", "sgr", ranker="sgr", budget_share=3, is_distributed=True),
    ModelSpec("hexa", "first", "trailrank.models.hexa.model", "hexa.safetensors", ranker="hexa", extra_input="graphs"),
    ModelSpec(
        "sequence",
        "second",
        "trailrank.models.hexa.sequence_branch",
        "sequence.safetensors",
        ranker="hexa",
        budget_share=6,
        is_residual=True,
    ),
    ModelSpec("hrnn", "first", _HRNN_MODULE, "hrnn.safetensors", ranker="hrnn", extra_input="history"),
    *(
        ModelSpec(name, "first", _HRNN_MODULE, f"{name}.safetensors", name, role="baseline", extra_input="history")
        for name in ("hrnn-flat", "hrnn-mean", "hrnn-none")
    ),
)
MODEL_SPECS = {spec.name: spec for spec in _SPECS}


def list_rankers(*roles: Role) -> tuple[str, ...]:
    """Return the names of the rankers that have one of `roles`, in table order."""
    return tuple(dict.fromkeys(spec.ranker for spec in MODEL_SPECS.values() if spec.ranker and spec.role in roles))


def list_served_rankers() -> tuple[str, ...]:
    """Return the values that a search request's `ranker` may have."""
    return ("auto", "fast", *list_rankers("optional"), "bm25")


def list_ablations() -> dict[str, set[str]]:
    """Return the name of each ablation of `auto`, with the names of the models that it omits."""
    omitted = {
        f"auto-without-{ranker}": {spec.name for spec in MODEL_SPECS.values() if spec.ranker == ranker}
        for ranker in sorted(list_rankers("optional"))
    }
    return omitted | {"auto-without-all": set().union(*omitted.values())}


def select_specs(rankers: Collection[str], stage: Stage) -> list[ModelSpec]:
    """Return the models of `stage` that belong to one of `rankers`, or to no ranker."""
    return [
        spec for spec in MODEL_SPECS.values() if spec.stage == stage and (spec.ranker is None or spec.ranker in rankers)
    ]


def is_reranker(model_name: str) -> bool:
    return model_name in MODEL_SPECS and MODEL_SPECS[model_name].stage == "second"


def group_model_names(model_names: Sequence[str]) -> list[tuple[str, ...]]:
    """Group the models by scoring call: each reranker alone, then the first-stage models, which share one input."""
    groups: list[tuple[str, ...]] = [(name,) for name in model_names if is_reranker(name)]
    first_stage_names = tuple(name for name in model_names if not is_reranker(name))
    if first_stage_names:
        groups.append(first_stage_names)
    return groups
