"""Choose which values the forward pass saves, and which the backward pass recomputes.

Each value that the backward pass needs is either saved at a fixed cost, or recomputed at its own cost, which
makes its arguments needed too. The cheapest choice is a minimum cut.
"""

from collections.abc import Iterable

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order, maximum_flow

from gnrl.compiler.fusion import BLOCKS, count_uses
from gnrl.compiler.scalar_graph import Node, ScalarGraph

# Costs are in cycles. This one is for writing a vector beyond the core's own cache and reading it back.
SAVE_COST = 30
COSTS = {"load": 0, "weight": 0, "result": 0, "div": 8, "sqrt": 15} | dict.fromkeys(
    ("exp", "expm1", "log", "sin", "cos", "atan", "tanh"), 16
)
INFINITE_COST = 10**9
SOURCE = 0
SINK = 1


def estimate_cost(node: Node) -> int:
    if node.opcode == "linear":
        return len(node.arguments) * len(node.attribute[3]) * 3 // 4
    if node.opcode in ("argsort", "lookup"):
        return (4 * len(node.arguments) if node.opcode == "argsort" else 40) * node.attribute
    return COSTS.get(node.opcode, 2 * len(node.arguments))


def select_saved_nodes(graph: ScalarGraph, outputs: Iterable[int], gradients: Iterable[int]) -> list[int]:
    """Return the nodes that the forward program should store for the backward program.

    Args:
        graph: The joint graph of both passes.
        outputs: The ids of the forward results.
        gradients: The ids of the backward results.
    """
    forward_uses = count_uses(graph, outputs, {})
    backward_uses = count_uses(graph, gradients, {})
    # Vertex 2 * index means "the node is available", and the next vertex "it is recomputed".
    edges: list[tuple[int, int, int]] = []
    backward_only = set()
    for index, node in enumerate(graph.nodes):
        if not backward_uses[index] or node.opcode == "constant":
            continue
        arguments = {abs(argument) for argument in node.arguments if argument not in graph.constants}
        if not forward_uses[index]:
            backward_only.add(index)
            edges += [(SOURCE, 2 * argument, INFINITE_COST) for argument in arguments - backward_only]
            continue
        edges.append((2 * index, 2 * index + 1, INFINITE_COST if node.opcode in BLOCKS else SAVE_COST))
        edges.append((2 * index + 1, SINK, estimate_cost(node)))
        edges += [(2 * index + 1, 2 * argument, INFINITE_COST) for argument in arguments]
    if not edges:
        return []
    tails, heads, capacities = np.array(list(set(edges)), np.int32).T
    network = csr_array((capacities, (tails, heads)), shape=(2 * len(graph.nodes),) * 2)
    residual = network - maximum_flow(network, SOURCE, SINK).flow
    residual.eliminate_zeros()
    is_reached = np.zeros(2 * len(graph.nodes), bool)
    is_reached[breadth_first_order(residual, SOURCE, return_predecessors=False)] = True
    is_saved = is_reached[0::2] & ~is_reached[1::2]
    return np.flatnonzero(is_saved)[1:].tolist()
