"""SGR's backbone with a trainable LoRA adapter."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from peft.helpers import disable_input_dtype_casting
from torch import Tensor, nn
from torch.nn import functional

from trailrank.models.sgr.backbone import PromptTokenizer, load_language_model
from trailrank.models.sgr.config import SgrConfig
from trailrank.models.sgr.decoder import Decoder
from trailrank.models.sgr.layers import TrainableLayer
from trailrank.models.sgr.prefix_tree import PrefixTree

LORA_TARGET_MODULES = ["q_proj", "k_proj", "v_proj", "o_proj", "down_proj"]


class LoraModel:
    """A frozen language model and its adapter.

    The adapter's parameters are views of the flat vector `weights`, and their gradients are views of `gradient`.
    An optimizer step, an all-reduce and a checkpoint therefore each handle a single tensor.
    """

    def __init__(
        self,
        backbone_name: str,
        device: torch.device,
        dtype: torch.dtype,
        config: SgrConfig,
        adapter_directory: Path | None = None,
    ) -> None:
        """Load the adapter in `adapter_directory` to continue its training, or initialize one from `config.seed`."""
        torch.manual_seed(config.seed)
        self.device = device
        self._dtype = dtype
        backbone = load_language_model(backbone_name, device, dtype)
        self.tokenizer = PromptTokenizer(backbone_name)
        self._head_weights: Tensor = backbone.lm_head.weight
        self._peft_model = _attach_adapter(backbone, config.lora_rank, adapter_directory)
        layers = [TrainableLayer(layer) for layer in backbone.model.layers]
        self._decoder = Decoder(backbone, layers, dtype, gradient_checkpointing=config.gradient_checkpointing)

        parameters = [parameter for parameter in self._peft_model.parameters() if parameter.requires_grad]
        self.weights = _flatten_parameters(parameters)
        self.gradient = _flatten_gradients(parameters, self.weights)

    def compute_hidden_states(self, prompts: Sequence[list[int]]) -> Tensor:
        """Return the final hidden state of each prompt's last token, which is the input of the language model head."""
        # The adapter stays in fp32, and autocast runs its matrix multiplications in the backbone's precision.
        autocast = torch.autocast(self.device.type, torch.bfloat16, enabled=self._dtype == torch.bfloat16)
        with autocast, disable_input_dtype_casting(self._peft_model):
            return self._decoder.compute_hidden_states(PrefixTree.from_prompts(prompts, self.device))

    def compute_token_logits(self, hidden_states: Tensor, token_id: int) -> Tensor:
        """Return the logit of `token_id` after each of `hidden_states`."""
        return hidden_states @ self._head_weights[token_id].float()

    def compute_token_nll(self, hidden_states: Tensor, token_ids: Sequence[int]) -> Tensor:
        """Return the negative log-likelihood of each of `token_ids` after the corresponding hidden state."""
        logits = functional.linear(hidden_states.to(self._dtype), self._head_weights).float()
        return functional.cross_entropy(logits, torch.tensor(token_ids, device=self.device), reduction="none")

    def backward(self, loss: Tensor) -> None:
        """Add the gradient of `loss` to `gradient`."""
        # Gradient checkpointing runs the layers again, and they must use the same dtypes as in the forward pass.
        with disable_input_dtype_casting(self._peft_model):
            loss.backward()

    def disable_adapter(self) -> AbstractContextManager[None]:
        """Return a context in which the model computes the outputs of the backbone alone."""
        return self._peft_model.disable_adapter()

    def save(self, output_directory: Path) -> None:
        """Write the adapter in PEFT's standard format."""
        self._peft_model.save_pretrained(str(output_directory), save_embedding_layers=False)


def _attach_adapter(backbone: Any, lora_rank: int, adapter_directory: Path | None) -> Any:
    """Inject a saved or new adapter into `backbone` in place, and return the PEFT model that wraps it."""
    if adapter_directory:
        device_name = str(backbone.device)
        return PeftModel.from_pretrained(backbone, adapter_directory, is_trainable=True, torch_device=device_name)
    config = LoraConfig(task_type="CAUSAL_LM", r=lora_rank, lora_alpha=lora_rank, target_modules=LORA_TARGET_MODULES)
    return get_peft_model(backbone, config)


def _flatten_parameters(parameters: Sequence[nn.Parameter]) -> Tensor:
    """Make `parameters` views of one vector, and return that vector."""
    weights = nn.utils.parameters_to_vector(parameters).detach()
    nn.utils.vector_to_parameters(weights, parameters)
    return weights


def _flatten_gradients(parameters: Sequence[nn.Parameter], weights: Tensor) -> Tensor:
    """Make the gradients of `parameters` views of `weights.grad`, and return that vector."""
    gradient = torch.zeros_like(weights)
    weights.grad = gradient
    segments = gradient.split([parameter.numel() for parameter in parameters])
    for parameter, segment in zip(parameters, segments, strict=True):
        parameter.grad = segment.view_as(parameter)
    return gradient
