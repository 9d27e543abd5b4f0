"""Sentence embeddings from a sentence-transformers model that uses mean pooling."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional
from transformers import AutoModel

from trailrank.models.encoders.bert import UnpaddedEncoder
from trailrank.models.pretrained import load_fast_tokenizer, load_model

MAX_TOKENS = 128


class BiEncoder:
    def __init__(self, name: str, device: torch.device, dtype: torch.dtype) -> None:
        self.name = name
        self._tokenizer = load_fast_tokenizer(name, MAX_TOKENS)
        model = load_model(AutoModel, name, device, dtype)
        self._encoder = UnpaddedEncoder(model)
        self.dimension: int = model.config.hidden_size

    @torch.inference_mode()
    def encode(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """Return a unit-length embedding of the first `MAX_TOKENS` tokens of each of `texts`."""
        embeddings = np.empty((len(texts), self.dimension), dtype=np.float32)
        encodings = self._tokenizer.encode_batch_fast(texts)
        for text_indices, hidden_states in self._encoder.iter_hidden_states(encodings):
            # After normalization, the sum over tokens equals their mean.
            embeddings[text_indices] = functional.normalize(hidden_states.float().sum(dim=1)).cpu().numpy()
        return embeddings
