"""The one module that imports torch-geometric.

Version 2.8.1 compiles a few classes with `torch.jit.script` as it is imported, and torch 2.16 has no TorchScript. The
function is replaced with the identity for the duration of the import.
"""

from unittest.mock import patch

import torch

with patch.object(torch.jit, "script", lambda scripted: scripted, create=True):
    from torch_geometric.data import Batch, Data
    from torch_geometric.nn import HeteroLinear, MessagePassing
    from torch_geometric.utils import softmax

__all__ = ["Batch", "Data", "HeteroLinear", "MessagePassing", "softmax"]
