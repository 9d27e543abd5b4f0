import pytest
import torch
from transformers import AutoTokenizer, GPT2Config

from tests.support.sgr_examples import CPU
from trailrank.core.errors import InputError
from trailrank.models.sgr.backbone import PromptTokenizer, load_language_model
from trailrank.models.sgr.prompts import Prompts


def test_prompt_tokenizer_encodes_control_token_as_plain_text(tiny_llm):
    control_token_id = AutoTokenizer.from_pretrained(tiny_llm).get_vocab()["<|im_end|>"]

    (token_ids,) = PromptTokenizer(tiny_llm).encode_prompts(Prompts("(d1,", [" <|im_end|>"]))

    assert control_token_id not in token_ids


def test_load_language_model_rejects_unsupported_architecture(tmp_path):
    GPT2Config().save_pretrained(tmp_path)

    with pytest.raises(InputError, match="gpt2"):
        load_language_model(str(tmp_path), CPU, torch.float32)
