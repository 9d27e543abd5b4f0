"""The base class of HEXA's graph branches and the hierarchical RNN: small networks over frozen text embeddings."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from random import Random
from typing import ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from trailrank.models.embeddings.cache import EmbeddingCache
from trailrank.models.fusion.prior import Scores
from trailrank.models.inputs import LabeledInput, ModelInput


class NeuralRanker(nn.Module):
    """A subclass's `forward` takes a sequence of `ModelInput`, and returns their candidates' scores, concatenated.

    It is served on the CPU, because one search is too little work to send to a GPU.
    """

    STORED_NAMES: ClassVar[Mapping[str, str]] = {}
    """The name in a weights file of each attribute, at any depth, whose name differs there."""

    def __init__(self, embeddings: EmbeddingCache) -> None:
        super().__init__()
        self._embeddings = embeddings
        self._device = torch.device("cpu")
        # Unit vectors times this have components of variance 1.
        self._embedding_scale = embeddings.encoder.dimension**0.5

    @torch.inference_mode()
    def score(self, inputs: Sequence[ModelInput], deadline: float = math.inf) -> Scores:
        return self(inputs).cpu().numpy().astype(np.float64)

    def move_to(self, device: torch.device) -> Self:
        self._device = device
        return self.to(device)

    def to_tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._device)

    def get_query_embeddings(self, rows: np.ndarray) -> Tensor:
        return self.to_tensor(self._embeddings.queries.index[rows]).mul_(self._embedding_scale)

    def get_document_embeddings(self, rows: np.ndarray) -> Tensor:
        return self.to_tensor(self._embeddings.documents.index[rows]).mul_(self._embedding_scale)

    def fit_statistics(self, training: Sequence[LabeledInput]) -> None:
        """Set the buffers that are computed from `training` rather than learned. By default there are none."""

    def sample_candidates(self, labeled: LabeledInput, rng: Random) -> tuple[LabeledInput, NDArray[np.float32]]:
        """Return the candidates for one training step, and the log of the number that each represents.

        By default every candidate is used.
        """
        return labeled, np.zeros(len(labeled.is_clicked), dtype=np.float32)

    def save(self, path: Path) -> None:
        stored_tensors = {
            self._get_stored_key(key): self.convert_to_stored(key, tensor).contiguous()
            for key, tensor in self.state_dict().items()
        }
        save_file(stored_tensors, path)

    def load(self, path: Path) -> Self:
        stored_tensors = load_file(path)
        self.load_state_dict(
            {key: self.convert_from_stored(key, stored_tensors[self._get_stored_key(key)]) for key in self.state_dict()}
        )
        return self.eval()

    def convert_to_stored(self, key: str, tensor: Tensor) -> Tensor:
        """Return the state dict entry `key` in the layout of a weights file. By default the two are the same."""
        return tensor

    def convert_from_stored(self, key: str, tensor: Tensor) -> Tensor:
        """Invert `convert_to_stored`."""
        return tensor

    def _get_stored_key(self, key: str) -> str:
        return ".".join(self.STORED_NAMES.get(name, name) for name in key.split("."))


def build_input_indices(inputs: Sequence[ModelInput]) -> NDArray[np.intp]:
    """Return, for each candidate of the concatenated `inputs`, the index of the input that it belongs to."""
    return np.repeat(np.arange(len(inputs)), [len(model_input.candidates) for model_input in inputs])


def pad_sequences(rows: Tensor, lengths: Sequence[int], padding_value: float = 0) -> tuple[Tensor, Tensor]:
    """Split `rows` into sequences of `lengths`, and pad them to the shape [sequences, max length, ...].

    Also returns a mask that is false at the padding.
    """
    mask = torch.from_numpy(np.arange(max(lengths)) < np.array(lengths)[:, None]).to(rows.device)
    if len(lengths) == 1:
        return rows[None], mask
    padded = rows.new_full((*mask.shape, *rows.shape[1:]), padding_value)
    return padded.index_put((mask,), rows), mask
