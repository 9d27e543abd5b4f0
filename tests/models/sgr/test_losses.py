"""Compares SGR's losses and their gradients with those of the reference implementation."""

from random import Random

import pytest
import torch

from tests.support.reference_scorer import ReferenceScorer
from tests.support.sgr_examples import (
    ALL_TASKS,
    CANDIDATES,
    CONTEXT,
    DEVICES,
    DOCUMENTS,
    EXAMPLE_WITHOUT_HISTORY,
    EXAMPLES,
    train_lora_model,
)
from trailrank.core.context import Example
from trailrank.models.sgr.config import SgrConfig
from trailrank.models.sgr.losses import compute_listwise_loss, compute_pretraining_losses, compute_ranking_losses
from trailrank.models.sgr.sampling import sample_edge_prediction, sample_ranking_list


@pytest.fixture(scope="module", params=DEVICES, ids=str)
def model(request, tiny_llm):
    return train_lora_model(tiny_llm, device=request.param)


@pytest.fixture(scope="module")
def edge_examples():
    """Examples of all three kinds of edge, with and without a session history."""
    two_click_example = Example(CONTEXT, CANDIDATES, clicks=(DOCUMENTS[2], DOCUMENTS[5]))
    examples = []
    for seed in range(6):
        examples.append(sample_edge_prediction(two_click_example, "unrelated", Random(seed)))
        examples.append(sample_edge_prediction(EXAMPLE_WITHOUT_HISTORY, "unrelated", Random(seed)))
    assert len({example.edge.kind for example in examples}) == 3
    return examples


def compute_reference_loss(reference, task, edge_examples):
    losses = []
    for history_edges, edge, negative_edge in edge_examples:
        if task == "link":
            losses.append(reference.compute_link_loss(history_edges, edge, negative_edge))
        elif task == "node":
            losses.append(reference.compute_node_loss(history_edges, edge))
        elif history_edges:
            losses.append(reference.compute_contrast_loss(history_edges, edge))
    return torch.stack(losses).mean()


def assert_same_loss_and_gradient(model, loss, reference, expected_loss):
    model.gradient.zero_()
    model.backward(loss)
    expected_loss.backward()
    expected_gradient = reference.get_gradient()

    assert loss.item() == pytest.approx(expected_loss.item(), abs=1e-4)
    assert expected_gradient.norm() > 0.01
    torch.testing.assert_close(model.gradient.cpu(), expected_gradient, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("device", DEVICES, ids=str)
@pytest.mark.parametrize("gradient_checkpointing", [False, True])
def test_ranking_loss_matches_reference(tiny_llm, tmp_path, device, gradient_checkpointing):
    model = train_lora_model(tiny_llm, tmp_path, device, gradient_checkpointing=gradient_checkpointing)
    reference = ReferenceScorer(tiny_llm, tmp_path, is_trainable=True)
    logits = [reference.compute_ranking_logits(example.context, example.candidates) for example in EXAMPLES]
    clicked_indices = [DOCUMENTS.index(example.clicks[0]) for example in EXAMPLES]
    expected_loss = torch.nn.functional.cross_entropy(torch.stack(logits), torch.tensor(clicked_indices))

    ranking_lists = [sample_ranking_list(example, SgrConfig(), Random(0)) for example in EXAMPLES]
    loss = compute_ranking_losses(model, ranking_lists, "graph").mean()

    assert_same_loss_and_gradient(model, loss, reference, expected_loss)


@pytest.mark.parametrize("task", ALL_TASKS)
def test_pretraining_loss_matches_reference(tiny_llm, tmp_path, model, edge_examples, task):
    model.save(tmp_path)
    reference = ReferenceScorer(tiny_llm, tmp_path, is_trainable=True)

    loss = compute_pretraining_losses(model, edge_examples, ALL_TASKS)[task].mean()

    assert_same_loss_and_gradient(model, loss, reference, compute_reference_loss(reference, task, edge_examples))


@pytest.mark.parametrize("task", ALL_TASKS)
def test_pretraining_loss_is_independent_of_remaining_tasks(model, edge_examples, task):
    single_task_losses = compute_pretraining_losses(model, edge_examples, [task])
    all_task_losses = compute_pretraining_losses(model, edge_examples, ALL_TASKS)

    assert list(single_task_losses) == [task]
    torch.testing.assert_close(single_task_losses[task], all_task_losses[task], atol=1e-4, rtol=0)


def test_listwise_loss_compares_each_positive_only_with_negatives():
    positive_scores = [2.0, 1.0]
    negative_scores = [0.5, -1.0]
    expected_losses = [-torch.tensor([score, *negative_scores]).log_softmax(0)[0] for score in positive_scores]

    loss = compute_listwise_loss(torch.tensor(positive_scores), torch.tensor(negative_scores))

    assert loss == pytest.approx(sum(expected_losses) / 2)
