"""A reference implementation of SGR that runs one complete prompt at a time through unmodified transformers."""

import torch
from peft import PeftModel
from torch.nn import functional
from transformers import AutoModelForCausalLM, AutoTokenizer

from trailrank.models.sgr.prompts import build_completion, build_link_prompts, build_ranking_prompts

IGNORED_LABEL = -100
"""transformers excludes the tokens with this label from the loss."""


class ReferenceScorer:
    def __init__(self, backbone_name, adapter_directory=None, is_trainable=False):
        self._tokenizer = AutoTokenizer.from_pretrained(backbone_name, split_special_tokens=True)
        self.model = AutoModelForCausalLM.from_pretrained(backbone_name, dtype=torch.float32)
        if adapter_directory:
            self.model = PeftModel.from_pretrained(self.model, adapter_directory, is_trainable=is_trainable)
        (self._yes_token_id,) = self._tokenizer(" yes", add_special_tokens=False).input_ids
        (self._no_token_id,) = self._tokenizer(" no", add_special_tokens=False).input_ids

    @torch.no_grad()
    def score(self, context, candidates, style="graph"):
        return self.compute_ranking_logits(context, candidates, style).tolist()

    def compute_ranking_logits(self, context, candidates, style="graph"):
        documents = [candidate.document for candidate in candidates]
        logits = self._compute_next_token_logits(build_ranking_prompts(context, documents, style))
        return logits[:, self._yes_token_id]

    def compute_link_loss(self, history_edges, edge, negative_edge):
        logits = self._compute_next_token_logits(build_link_prompts(history_edges, [edge, negative_edge]))
        answer_logits = logits[:, [self._yes_token_id, self._no_token_id]]
        return functional.cross_entropy(answer_logits, torch.tensor([0, 1]))

    def compute_node_loss(self, history_edges, edge):
        prompt, target = build_completion(history_edges, edge)
        token_ids = self._tokenizer(prompt + target, return_tensors="pt").input_ids
        prompt_length = len(self._tokenizer(prompt).input_ids)
        labels = token_ids.clone()
        labels[:, :prompt_length] = IGNORED_LABEL
        return self.model(token_ids, labels=labels).loss

    def compute_contrast_loss(self, history_edges, edge):
        loss_without_history = self.compute_node_loss([], edge).detach()
        loss_with_history = self.compute_node_loss(history_edges, edge)
        return -(loss_without_history - loss_with_history).sigmoid().log()

    def get_gradient(self):
        """Return the gradients of the adapter's parameters as one vector."""
        return torch.cat([parameter.grad.flatten() for parameter in self.model.parameters() if parameter.requires_grad])

    def _compute_next_token_logits(self, prompts):
        rows = []
        for suffix in prompts.suffixes:
            token_ids = self._tokenizer(prompts.prefix + suffix, return_tensors="pt").input_ids
            rows.append(self.model(token_ids, logits_to_keep=1).logits.flatten())
        return torch.stack(rows)
