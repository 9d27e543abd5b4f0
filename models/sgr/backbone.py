"""Loads SGR's pretrained language model and tokenizes its prompts."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from trailrank.core.errors import InputError
from trailrank.models.pretrained import load_model, load_pretrained
from trailrank.models.sgr.prompts import NO, YES, Prompts

ARCHITECTURES = ("llama", "mistral", "qwen2", "qwen3")
"""The values of `model_type` whose forward pass `Decoder` implements."""


def load_language_model(name: str, device: torch.device, dtype: torch.dtype) -> Any:
    """Return the causal language model `name`. Raises `InputError` if its architecture is not in `ARCHITECTURES`."""
    architecture = load_pretrained(AutoConfig, name).model_type
    if architecture not in ARCHITECTURES:
        raise InputError(
            f"The model {name} has the architecture {architecture}; "
            f"set llm to a model with one of these architectures: {', '.join(ARCHITECTURES)}."
        )
    return load_model(AutoModelForCausalLM, name, device, dtype)


class TokenizedPrompts(NamedTuple):
    """The token ids of `Prompts`."""

    prefix: list[int]
    suffixes: list[list[int]]


class PromptTokenizer:
    def __init__(self, name: str) -> None:
        # With `split_special_tokens`, a title that contains the text of a control token is tokenized as plain text.
        self._tokenizer = load_pretrained(AutoTokenizer, name, split_special_tokens=True)
        yes_token_ids, no_token_ids = self._encode_suffixes([YES, NO])
        self.yes_token_id = yes_token_ids[0]
        self.no_token_id = no_token_ids[0]

    def encode_prompts(self, prompts: Prompts) -> list[list[int]]:
        """Return the token ids of each complete prompt."""
        prefix, suffixes = self.encode_parts(prompts)
        return [prefix + suffix for suffix in suffixes]

    def encode_parts(self, prompts: Prompts) -> TokenizedPrompts:
        """Return the token ids of the prefix and of each suffix separately."""
        return TokenizedPrompts(self._tokenizer(prompts.prefix).input_ids, self._encode_suffixes(prompts.suffixes))

    def _encode_suffixes(self, suffixes: Sequence[str]) -> list[list[int]]:
        # Many tokenizers treat the start of a text specially, so tokenize after a comma and then remove the comma.
        texts = [",", *(f",{suffix}" for suffix in suffixes)]
        comma_token_ids, *suffix_token_ids = self._tokenizer(texts, add_special_tokens=False).input_ids
        return [token_ids[len(comma_token_ids) :] for token_ids in suffix_token_ids]
