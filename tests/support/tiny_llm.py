"""A language model with a real architecture and random weights, small enough to train in seconds."""

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from trailrank.core.settings import Settings

DEFAULT_LLM = Settings.model_fields["llm"].default


def save_tiny_llm(output_directory, architecture="llama"):
    """Save the model with the default LLM's tokenizer, and return its path for use as the `llm` setting."""
    tokenizer = AutoTokenizer.from_pretrained(DEFAULT_LLM)
    config = AutoConfig.for_model(
        architecture,
        vocab_size=len(tokenizer),
        hidden_size=64,
        intermediate_size=96,
        num_hidden_layers=2,
        head_dim=16,
        num_attention_heads=4,
        num_key_value_heads=2,
    )
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config)
    perturb_parameters(model)
    model.save_pretrained(output_directory)
    tokenizer.save_pretrained(output_directory)
    return str(output_directory)


@torch.no_grad()
def perturb_parameters(model):
    """Add noise to all parameters. Norm weights start at 1 and biases at 0, which would hide code that ignores them."""
    for parameter in model.parameters():
        parameter.add_(0.1 * torch.randn_like(parameter))
