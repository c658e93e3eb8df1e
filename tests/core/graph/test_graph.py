from dataclasses import FrozenInstanceError

import pytest
import torch
from torch.testing import assert_close

from gnrl.graph import aggregate_groups, batch_graphs, unbatch_graphs
from gnrl.nn import Widths


def test_replace_does_not_modify_original(random_graph):
    graph = random_graph()
    changed = graph.replace(globals=None)
    assert changed.globals is None and graph.globals is not None
    assert changed.nodes is graph.nodes
    with pytest.raises(FrozenInstanceError):
        graph.globals = None


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"nodes": torch.zeros(5)}, "same batch axes"),
        ({"nodes": torch.zeros(2, 5, 3)}, "same batch axes"),
        ({"senders": torch.zeros(8, dtype=torch.long)}, "each list the 9 edges"),
        ({"globals": torch.zeros(1, 4)}, "globals must have"),
        ({"node_graph": torch.zeros(5, dtype=torch.long)}, "needs both"),
        ({"graph_count": 2}, "needs both"),
        ({"node_graph": torch.zeros(4), "edge_graph": torch.zeros(9)}, "the 5 nodes and 9 edges"),
    ],
)
def test_graph_rejects_inconsistent_shapes(random_graph, fields, message):
    with pytest.raises(ValueError, match=message):
        random_graph().replace(**fields)


@pytest.mark.parametrize("batch", [(), (2, 3)])
@pytest.mark.parametrize("widths", [Widths(3, 2, 4), Widths(3, 2)])
def test_unbatch_inverts_batch(random_graph, batch):
    graphs = [random_graph(nodes, edges, batch) for nodes, edges in [(3, 4), (1, 0), (6, 7), (2, 0)]]
    for part, graph in zip(unbatch_graphs(batch_graphs(graphs)), graphs, strict=True):
        assert_close(vars(part), vars(graph))


def test_unbatch_splits_interleaved_union(random_graph):
    membership = {
        "node_graph": torch.tensor([1, 0, 1, 0]),
        "edge_graph": torch.tensor([1, 0]),
        "graph_count": 3,
    }
    endpoints = {"senders": torch.tensor([2, 1]), "receivers": torch.tensor([0, 3])}
    union = random_graph(4, 2).replace(globals=None, **membership, **endpoints)
    first, second, empty = unbatch_graphs(union.to("cpu"))
    assert_close(
        [first.nodes, second.edges, empty.nodes], [union.nodes[1::2], union.edges[:1], union.nodes[:0]]
    )
    assert [(int(part.senders), int(part.receivers)) for part in (first, second)] == [(0, 1), (1, 0)]


def test_batch_rejects_incompatible_graphs(random_graph):
    graph = random_graph()
    with pytest.raises(ValueError, match="at least one"):
        batch_graphs([])
    with pytest.raises(ValueError, match="Cannot batch graph 1"):
        batch_graphs([graph, graph.replace(globals=None)])
    with pytest.raises(ValueError, match="already a union"):
        batch_graphs([graph, batch_graphs([graph])])


@pytest.mark.parametrize(
    ("aggregation", "expected", "gradient"),
    [
        ("sum", [-4.0, 0.0, -2.0], [1.0, 1.0, 1.0, 1.0]),
        ("mean", [-2.0, 0.0, -1.0], [0.5, 0.5, 0.5, 0.5]),
        ("max", [-1.0, 0.0, 0.0], [1.0, 1.0, 0.0, 0.0]),
    ],
)
@pytest.mark.parametrize("index_type", [torch.int32, torch.int64])
def test_aggregate_groups_handles_negative_zero_and_empty_groups(aggregation, expected, gradient, index_type):
    values = torch.tensor([-1.0, 0.0, -3.0, -2.0], requires_grad=True)
    result = aggregate_groups(values[:, None], torch.tensor([0, 2, 0, 2], dtype=index_type), 3, aggregation)
    result.sum().backward()
    assert result.flatten().tolist() == expected
    assert values.grad.tolist() == gradient
