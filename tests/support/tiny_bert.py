"""A small BERT model with random weights and a minimal vocabulary, which needs no download."""

import torch
from transformers import BertConfig, BertTokenizer

from tests.support.tiny_llm import perturb_parameters

TEXTS = ["a b", "The 美洲豹 is a big cat of the Americas", "", "red sofa", "c d", "blue rug"]
"""Texts of several lengths, in no order of length."""

_SPECIAL_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]


def save_tiny_bert(output_directory, model_class):
    """Save a `model_class` whose vocabulary is the words of `TEXTS`, and return its path."""
    tokens = _SPECIAL_TOKENS + sorted(set(" ".join(TEXTS).lower().split()))
    tokenizer = BertTokenizer(vocab={token: token_id for token_id, token in enumerate(tokens)})
    config = BertConfig(
        vocab_size=len(tokens),
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_labels=1,
    )
    torch.manual_seed(0)
    model = model_class(config)
    perturb_parameters(model)
    model.save_pretrained(output_directory)
    tokenizer.save_pretrained(output_directory)
    return str(output_directory)
