"""The two threads that run the models, so that a slow reranker does not delay the first stage."""

from concurrent.futures import ThreadPoolExecutor

import torch

from trailrank.backend.inference.batching import DynamicBatcher
from trailrank.models.specs import is_reranker

MAX_FIRST_STAGE_BATCH_CANDIDATES = 1000
MAX_SECOND_STAGE_BATCH_CANDIDATES = 256
SECOND_STAGE_COOLDOWN_FACTOR = 15
"""A reranker uses every core, so while all its batches time out, running them only starves the first stage."""


class ModelThreads:
    """No model is thread-safe, so each is used only on the thread of its stage.

    The first-stage thread also owns the encoder and the embedding cache.
    """

    def __init__(self) -> None:
        core_count = torch.get_num_threads()
        # The first stage's matrices are small enough to be multiplied faster on one core than on several.
        first_stage_executor = _create_torch_executor("first-stage", core_count=1)
        second_stage_executor = _create_torch_executor("second-stage", core_count)
        self.first_stage = DynamicBatcher(first_stage_executor, MAX_FIRST_STAGE_BATCH_CANDIDATES)
        self.second_stage = DynamicBatcher(
            second_stage_executor, MAX_SECOND_STAGE_BATCH_CANDIDATES, SECOND_STAGE_COOLDOWN_FACTOR
        )

    def get_batcher(self, model_name: str) -> DynamicBatcher:
        return self.second_stage if is_reranker(model_name) else self.first_stage

    def close(self) -> None:
        self.first_stage.close()
        self.second_stage.close()


def _create_torch_executor(thread_name: str, core_count: int) -> ThreadPoolExecutor:
    """Return an executor with one thread, on which torch uses `core_count` cores.

    `torch.set_num_threads` also sets the default of threads that start later, so the last call should use all cores.
    """

    def set_core_count() -> None:
        # A thread's first use of torch resets its thread count, so that use must come before the setter.
        torch.get_num_threads()
        torch.set_num_threads(core_count)

    executor = ThreadPoolExecutor(max_workers=1, thread_name_prefix=thread_name)
    executor.submit(set_core_count).result()
    return executor
