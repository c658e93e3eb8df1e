"""Edge indices of standard graph topologies."""

import torch
from jaxtyping import Int
from torch import Tensor


def all_pairs(node_count: int) -> Int[Tensor, "2 edge"]:
    """Return the senders and receivers of the complete directed graph without self-loops, sorted by sender.

    Args:
        node_count: The number of nodes. The graph has `node_count * (node_count - 1)` edges.
    """
    return (~torch.eye(node_count, dtype=torch.bool)).nonzero().T
