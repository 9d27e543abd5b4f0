"""A pretrained cross-encoder, which scores the relevance of a text to a query from both together."""

import math
import time
from collections.abc import Sequence
from itertools import batched
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from trailrank.core.errors import UnavailableError
from trailrank.models.encoders.bert import UnpaddedEncoder, is_standard_bert
from trailrank.models.pretrained import load_model, load_pretrained

PAIRS_PER_BATCH = 32
MAX_CHARACTERS_PER_TOKEN = 20
"""Texts are truncated to this many characters for each allowed token, which bounds the cost of tokenizing them."""

type Pair = tuple[str, str]
"""A query and a document's text."""


class CrossEncoder:
    def __init__(self, name: str, device: torch.device, dtype: torch.dtype, max_tokens: int) -> None:
        """Load the model `name`. Each pair is truncated to `max_tokens` in total."""
        self._tokenizer = load_pretrained(AutoTokenizer, name)
        self._max_tokens = max_tokens
        self.model: Any = load_model(AutoModelForSequenceClassification, name, device, dtype)
        # The classifier runs in fp32, because close scores would tie in bf16.
        self.model.classifier.float().register_forward_pre_hook(_cast_inputs_to_float)
        self._fused_encoder: UnpaddedEncoder | None = None

    def fuse(self) -> None:
        """Switch a BERT model to the faster, inference-only forward pass. Call this once the weights are final."""
        if is_standard_bert(self.model):
            self._fused_encoder = UnpaddedEncoder(self.model.bert)

    def score(self, query: str, texts: Sequence[str]) -> list[float]:
        return self.score_pairs([(query, text) for text in texts])

    @torch.inference_mode()
    def score_pairs(self, pairs: Sequence[Pair], deadline: float = math.inf) -> list[float]:
        """Return each pair's score. Raises `UnavailableError` once `time.monotonic()` passes `deadline`."""
        scores: list[float] = []
        for batch in batched(pairs, PAIRS_PER_BATCH):
            if time.monotonic() > deadline:
                raise UnavailableError(
                    f"The cross-encoder passed its deadline after {len(scores)} of {len(pairs)} pairs; "
                    "raise deadline_ms or lower llm_depth."
                )
            scores += self.compute_logits(batch).tolist()
        return scores

    def compute_logits(self, pairs: Sequence[Pair]) -> Tensor:
        """Return the logit of the last class for each of `pairs`. It is differentiable unless the model is fused."""
        if self._fused_encoder is None:
            inputs = self._tokenize_pairs(pairs, padding=True, return_tensors="pt").to(self.model.device)
            return self.model(**inputs).logits[:, -1]

        buckets = list(self._fused_encoder.iter_hidden_states(self._tokenize_pairs(pairs).encodings))
        cls_states = torch.cat([bucket.hidden_states[:, :1] for bucket in buckets])
        input_order = np.argsort(np.concatenate([bucket.text_indices for bucket in buckets])).tolist()
        return self.model.classifier(self.model.bert.pooler(cls_states[input_order]))[:, -1]

    def _tokenize_pairs(self, pairs: Sequence[Pair], **options: Any) -> Any:
        max_characters = MAX_CHARACTERS_PER_TOKEN * self._max_tokens
        truncated_pairs = [(query, text[:max_characters]) for query, text in pairs]
        return self._tokenizer(truncated_pairs, truncation=True, max_length=self._max_tokens, **options)


def _cast_inputs_to_float(_module: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return tuple(tensor.float() for tensor in inputs)
