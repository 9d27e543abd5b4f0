"""SGR as a reranker: a candidate's score is the logit of "yes" after its prompt."""

import math
from collections.abc import Sequence
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from peft import PeftModel
from torch import Tensor

from trailrank.models.fusion.prior import Scores
from trailrank.models.protocol import ScoringRequest
from trailrank.models.sgr.backbone import PromptTokenizer, load_language_model
from trailrank.models.sgr.config import PromptStyle
from trailrank.models.sgr.decoder import Decoder
from trailrank.models.sgr.kv_cache import KvCache, PromptPrefix
from trailrank.models.sgr.layers import FusedLayer
from trailrank.models.sgr.prefix_tree import PrefixTree
from trailrank.models.sgr.prompts import build_ranking_prompts

MAX_PROMPTS_PER_PASS = 128
"""Bounds the memory of a forward pass."""


class _CandidatePrompt(NamedTuple):
    session_id: str
    prefix: list[int]
    suffix: list[int]


class SgrScorer:
    def __init__(
        self,
        backbone_name: str,
        adapter_directory: Path | None,
        device: torch.device,
        dtype: torch.dtype,
        prompt_style: PromptStyle = "graph",
        cache_bytes: int = 0,
    ) -> None:
        """Load the backbone with the adapter merged into it. A `cache_bytes` of 0 disables the key-value cache."""
        self.kv_cache = KvCache(cache_bytes) if cache_bytes else None
        self._device = device
        self._prompt_style: PromptStyle = prompt_style
        model = load_language_model(backbone_name, device, dtype)
        self._tokenizer = PromptTokenizer(backbone_name)
        if adapter_directory:
            # This injects the adapter into `model` in place.
            PeftModel.from_pretrained(model, adapter_directory, torch_device=str(device))

        # Each original layer is released as soon as it is fused, so that a large model is never in memory twice.
        fused_layers: list[FusedLayer] = []
        while model.model.layers:
            fused_layers.append(FusedLayer(model.model.layers.pop(0), dtype))
        self._decoder = Decoder(model, fused_layers, dtype)
        self._yes_weights = model.lm_head.weight[self._tokenizer.yes_token_id].detach().to(torch.float32, copy=True)

    def clear_session_cache(self) -> None:
        if self.kv_cache is not None:
            self.kv_cache.clear()

    @torch.inference_mode()
    def score(self, requests: Sequence[ScoringRequest], deadline: float = math.inf) -> Scores:
        """Return the scores of all requests' candidates, in order. The requests share forward passes."""
        prompts: list[_CandidatePrompt] = []
        for context, candidates in requests:
            documents = [candidate.document for candidate in candidates]
            prompt_texts = build_ranking_prompts(context, documents, self._prompt_style)
            prefix, suffixes = self._tokenizer.encode_parts(prompt_texts)
            prompts += [_CandidatePrompt(context.session_id, prefix, suffix) for suffix in suffixes]

        scores: list[float] = []
        for batch in batched(prompts, MAX_PROMPTS_PER_PASS):
            hidden_states = self._compute_hidden_states(batch, deadline)
            scores += (hidden_states * self._yes_weights).sum(dim=-1).tolist()
        return np.array(scores)

    def _compute_hidden_states(self, prompts: Sequence[_CandidatePrompt], deadline: float) -> Tensor:
        tree = PrefixTree.from_prompts([prompt.prefix + prompt.suffix for prompt in prompts], self._device)
        prefixes = _select_session_prefixes(prompts)
        if self.kv_cache is None or not prefixes:
            return self._decoder.compute_hidden_states(tree, deadline)
        cache_view = self.kv_cache.create_view(tree, prefixes)
        hidden_states = self._decoder.compute_hidden_states(tree, deadline, cache_view)
        self.kv_cache.store_states(cache_view, prefixes)
        return hidden_states


def _select_session_prefixes(prompts: Sequence[_CandidatePrompt]) -> list[PromptPrefix]:
    """Return the prefix of each session's last prompt. Prompts without a session id are not cached."""
    prefixes_by_session: dict[str, PromptPrefix] = {}
    for index, prompt in enumerate(prompts):
        if prompt.session_id:
            prefixes_by_session[prompt.session_id] = PromptPrefix(prompt.session_id, prompt.prefix, index)
    return list(prefixes_by_session.values())
