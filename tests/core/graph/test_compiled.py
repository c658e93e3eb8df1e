"""`CompiledGN` against the network that it wraps."""

import copy

import pytest
import torch
from torch.testing import assert_close

from gnrl.compiler import KernelMonitor
from gnrl.graph import Graph
from gnrl.nn import CompiledGN, GNBlock, Widths


@pytest.mark.parametrize("trains_weights", [False, True])
def test_results_and_gradients_match_on_new_topologies(trains_weights, forbid_fallback):
    widths = Widths(4, 3, 2)
    block = GNBlock(widths, widths, [8]).requires_grad_(trains_weights)
    compiled = CompiledGN(block, bfloat16=False)
    for _ in range(2):
        nodes = torch.randn(2, 9, 5, 4, requires_grad=True)
        graph = Graph(nodes, torch.randn(2, 9, 7, 3), *torch.randint(5, (2, 7)), torch.randn(2, 9, 2))
        with KernelMonitor() as monitor:
            results = [(each.nodes, each.edges, each.globals) for each in (compiled(graph), block(graph))]
        assert monitor.call_count == (not trains_weights)
        assert_close(*results)
        sources = [nodes, *(block.parameters() if trains_weights else ())]
        gradients = [torch.autograd.grad(sum(part.sum() for part in each), sources) for each in results]
        assert_close(*gradients, atol=1e-4, rtol=1e-4)
    assert monitor.build_seconds == 0
    assert_close(copy.deepcopy(compiled)(graph).nodes, results[1][0])
