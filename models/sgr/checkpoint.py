"""The checkpoint from which an interrupted SGR training run resumes, stored as one safetensors file."""

from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from trailrank.core.atomic_files import write_atomically
from trailrank.models.sgr.config import TrainingState

_STATE_ADAPTER = TypeAdapter(TrainingState)
_STATE_METADATA_KEY = "record"


class Checkpoint(NamedTuple):
    state: TrainingState
    weights: Tensor
    best_weights: Tensor
    """The weights at `state.best_step`."""
    best_losses: Tensor
    """The loss of each validation batch at `state.best_step`."""
    optimizer_state: dict[str, Tensor]
    """AdamW's state for `weights`. It is empty before the first optimizer step."""


def save_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    tensors = {
        "weights": checkpoint.weights,
        "best": checkpoint.best_weights,
        "best_losses": checkpoint.best_losses,
        **checkpoint.optimizer_state,
    }
    metadata = {_STATE_METADATA_KEY: _STATE_ADAPTER.dump_json(checkpoint.state).decode()}
    with write_atomically(path) as temp_path:
        save_file(tensors, temp_path, metadata)


def load_checkpoint(path: Path) -> Checkpoint:
    with safe_open(path, "pt") as file:
        state = _STATE_ADAPTER.validate_json(file.metadata()[_STATE_METADATA_KEY])
    tensors = load_file(path)
    weights = tensors.pop("weights")
    best_weights = tensors.pop("best")
    best_losses = tensors.pop("best_losses")
    return Checkpoint(state, weights, best_weights, best_losses, optimizer_state=tensors)
