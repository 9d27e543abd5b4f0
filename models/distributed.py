"""Collective operations for data-parallel training."""

from collections.abc import Sequence
from datetime import timedelta
from typing import cast

import torch
from accelerate import PartialState
from accelerate.utils import reduce
from torch import Tensor

COLLECTIVE_TIMEOUT = timedelta(hours=6)
"""Long enough for the main process to replay the log and embed the catalog while the rest wait at a barrier."""


class ProcessGroup:
    """The processes that `accelerate launch` started, or the current process alone.

    Every method except `shard_items` blocks until all processes have called it.
    """

    def __init__(self, device: torch.device) -> None:
        self._state = PartialState(cpu=device.type == "cpu", timeout=COLLECTIVE_TIMEOUT)
        self._device = device
        self.process_count: int = self._state.num_processes
        self.is_main_process: bool = self._state.is_main_process

    def shard_items[T](self, items: Sequence[T]) -> Sequence[T]:
        """Return the subset of `items` that is assigned to this process, round-robin."""
        return items[self._state.process_index :: self.process_count]

    def all_reduce_sum(self, *values: float) -> list[float]:
        """Return each of `values` summed over all processes."""
        tensor = torch.tensor(values, dtype=torch.float64, device=self._device)
        return cast(Tensor, reduce(tensor, "sum")).tolist()

    def all_reduce_in_place(self, tensor: Tensor) -> None:
        """Replace `tensor` with its sum over all processes."""
        if self.process_count > 1:
            tensor.copy_(cast(Tensor, reduce(tensor, "sum")))

    def barrier(self) -> None:
        self.all_reduce_sum(0)

    def broadcast_from_main(self, value: float) -> float:
        """Return the main process's `value` on every process."""
        (main_value,) = self.all_reduce_sum(value if self.is_main_process else 0)
        return main_value
