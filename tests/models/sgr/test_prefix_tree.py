from random import Random

import pytest
import torch

from tests.support.sgr_examples import CPU
from trailrank.models.sgr.prefix_tree import BLOCK_SIZE, PrefixTree


@pytest.fixture(params=range(20))
def prompts(request):
    """Random prompts of two distinct tokens, so that many have a common prefix. Token 0 is left for padding."""
    rng = Random(request.param)
    return [rng.choices([1, 2], k=rng.randrange(1, 12)) for _ in range(rng.randrange(1, 30))]


def test_block_mask_limits_last_token_to_its_prompt(prompts):
    tree = PrefixTree.from_prompts(prompts, CPU)

    mask = tree.build_block_mask(torch.arange(len(tree.token_ids)).view(-1, BLOCK_SIZE))

    for prompt, last_index in zip(prompts, tree.last_token_indices.tolist(), strict=True):
        block, offset = divmod(last_index, BLOCK_SIZE)
        attended_indices = mask.key_indices[block][mask.is_attended[block, offset]]
        assert tree.token_ids[attended_indices].tolist() == prompt
        assert tree.positions[attended_indices].tolist() == list(range(len(prompt)))


def test_prefix_tree_stores_one_token_per_distinct_prefix(prompts):
    distinct_prefixes = set()
    for prompt in prompts:
        distinct_prefixes.update(tuple(prompt[:length]) for length in range(1, len(prompt) + 1))

    tree = PrefixTree.from_prompts(prompts, CPU)

    assert tree.token_ids.count_nonzero() == len(distinct_prefixes)
