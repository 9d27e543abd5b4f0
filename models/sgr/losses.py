"""SGR's ranking loss and its three pre-training losses.

A batch takes one forward pass, in which the text of each session is computed once.
"""

from collections.abc import Collection, Sequence
from itertools import batched, chain
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softplus

from trailrank.models.sgr.backbone import PromptTokenizer
from trailrank.models.sgr.config import PretrainingTask, PromptStyle
from trailrank.models.sgr.lora_model import LoraModel
from trailrank.models.sgr.prompts import (
    Completion,
    Prompts,
    build_completion,
    build_link_prompts,
    build_ranking_prompts,
)
from trailrank.models.sgr.sampling import EdgePredictionExample, RankingList


class _TokenizedCompletions(NamedTuple):
    prompts: list[list[int]]
    """For each token of each target, the tokens that precede it. The prefix tree stores their overlap once."""
    targets: list[list[int]]


def compute_listwise_loss(positive_scores: Tensor, negative_scores: Tensor) -> Tensor:
    """Return the mean negative log-likelihood of each positive in a softmax with all negatives."""
    return softplus(negative_scores.logsumexp(dim=0) - positive_scores).mean()


def compute_ranking_losses(model: LoraModel, ranking_lists: Sequence[RankingList], style: PromptStyle) -> Tensor:
    """Return the listwise loss of each of `ranking_lists`, which must all have a positive and a negative."""
    if not ranking_lists:
        return torch.zeros(0, device=model.device)
    prompts: list[list[int]] = []
    group_sizes: list[int] = []
    for context, positives, negatives in ranking_lists:
        prompts += model.tokenizer.encode_prompts(build_ranking_prompts(context, positives + negatives, style))
        group_sizes += [len(positives), len(negatives)]
    scores = model.compute_token_logits(model.compute_hidden_states(prompts), model.tokenizer.yes_token_id)
    losses = [
        compute_listwise_loss(positive_scores, negative_scores)
        for positive_scores, negative_scores in batched(scores.split(group_sizes), 2)
    ]
    return torch.stack(losses)


def compute_pretraining_losses(
    model: LoraModel, examples: Sequence[EdgePredictionExample], tasks: Collection[PretrainingTask]
) -> dict[PretrainingTask, Tensor]:
    """Return the losses of each of `tasks`, with one row for each example that the task applies to.

    - `link` has two columns: the binary cross-entropy of the true edge and that of the negative edge.
    - `node` has one column: the mean negative log-likelihood of the target node's tokens.
    - `contrast` has one column: the Bradley-Terry loss that prefers that likelihood with the session's history to the
      likelihood without it.
    """
    link_prompts = _encode_link_prompts(model.tokenizer, examples) if "link" in tasks else []

    # `node` and `contrast` share the completions with history. Those without history follow them.
    completions: list[Completion] = []
    completions_without_history: list[Completion] = []
    contrast_rows: list[int] = []
    for example in examples:
        has_contrast = "contrast" in tasks and bool(example.history_edges)
        if has_contrast:
            contrast_rows.append(len(completions))
            completions_without_history.append(build_completion([], example.edge))
        if has_contrast or "node" in tasks:
            completions.append(build_completion(example.history_edges, example.edge))
    completion_prompts, targets = _encode_completions(model.tokenizer, completions + completions_without_history)

    losses: dict[PretrainingTask, Tensor] = {}
    if not link_prompts and not targets:
        return losses
    hidden_states = model.compute_hidden_states(link_prompts + completion_prompts)
    link_states, completion_states = hidden_states.split([len(link_prompts), len(completion_prompts)])
    if link_prompts:
        losses["link"] = _compute_link_losses(model, link_states)
    if targets:
        target_nll = _compute_target_nll(model, completion_states, targets)
        if "node" in tasks:
            losses["node"] = target_nll[: len(completions)]
        if contrast_rows:
            # Without `detach`, the model could lower this loss by making its predictions without history worse.
            nll_without_history = target_nll[len(completions) :].detach()
            losses["contrast"] = softplus(target_nll[contrast_rows] - nll_without_history)
    return losses


def _encode_link_prompts(tokenizer: PromptTokenizer, examples: Sequence[EdgePredictionExample]) -> list[list[int]]:
    """Return the prompts of the true edge and of the negative edge, for each example that has a negative edge."""
    prompts: list[list[int]] = []
    for history_edges, edge, negative_edge in examples:
        if negative_edge is not None:
            prompts += tokenizer.encode_prompts(build_link_prompts(history_edges, [edge, negative_edge]))
    return prompts


def _encode_completions(tokenizer: PromptTokenizer, completions: Sequence[Completion]) -> _TokenizedCompletions:
    prompts: list[list[int]] = []
    targets: list[list[int]] = []
    for completion in completions:
        prompt, (target,) = tokenizer.encode_parts(Prompts(completion.prompt, [completion.target]))
        prompts += [prompt + target[:length] for length in range(len(target))]
        targets.append(target)
    return _TokenizedCompletions(prompts, targets)


def _compute_link_losses(model: LoraModel, hidden_states: Tensor) -> Tensor:
    yes_logits = model.compute_token_logits(hidden_states, model.tokenizer.yes_token_id)
    no_logits = model.compute_token_logits(hidden_states, model.tokenizer.no_token_id)
    margins = (yes_logits - no_logits).view(-1, 2)
    # The margin should be positive for the true edge, in the first column, and negative for the negative edge.
    return softplus(margins * margins.new_tensor([-1, 1]))


def _compute_target_nll(model: LoraModel, hidden_states: Tensor, targets: Sequence[list[int]]) -> Tensor:
    """Return the mean negative log-likelihood of each target's tokens, with shape [targets, 1]."""
    token_nll = model.compute_token_nll(hidden_states, list(chain.from_iterable(targets)))
    token_nll_by_target = token_nll.split([len(target) for target in targets])
    return torch.stack([nll.mean() for nll in token_nll_by_target])[:, None]
