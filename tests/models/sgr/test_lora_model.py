from typing import NamedTuple

import pytest
import torch

from tests.support.sgr_examples import train_lora_model


class TrainingOutcome(NamedTuple):
    weights: torch.Tensor
    saved_element_count: int
    """The total size of the tensors that autograd saved for backward passes."""


def train_in_bf16(backbone_name, gradient_checkpointing):
    element_counts = []

    def record_saved_tensor(tensor):
        element_counts.append(tensor.numel())
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(record_saved_tensor, lambda tensor: tensor):
        model = train_lora_model(backbone_name, dtype=torch.bfloat16, gradient_checkpointing=gradient_checkpointing)
    return TrainingOutcome(model.weights, sum(element_counts))


@pytest.fixture(scope="module")
def baseline(tiny_llm):
    return train_in_bf16(tiny_llm, gradient_checkpointing=False)


@pytest.fixture(scope="module")
def checkpointed(tiny_llm):
    return train_in_bf16(tiny_llm, gradient_checkpointing=True)


def test_gradient_checkpointing_saves_fewer_activations(baseline, checkpointed):
    assert checkpointed.saved_element_count < baseline.saved_element_count / 5


def test_gradient_checkpointing_trains_same_weights(baseline, checkpointed):
    torch.testing.assert_close(checkpointed.weights, baseline.weights, atol=1e-3, rtol=0)
