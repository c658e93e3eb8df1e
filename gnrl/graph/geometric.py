"""Conversion to and from PyTorch Geometric, an optional dependency that is imported lazily."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from gnrl.graph.batching import unbatch_graphs
from gnrl.graph.graph import Graph

if TYPE_CHECKING:
    from torch_geometric.data import Data


def import_pyg() -> None:
    """Import `torch_geometric` with `torch.jit.script` patched to the identity.

    Version 2.8 calls that function at import time. Torch has removed it, and nothing here depends on it.

    Raises:
        ImportError: If PyTorch Geometric is not installed.
    """
    from unittest.mock import patch

    try:
        with patch.object(torch.jit, "script", lambda original: original, create=True):
            import_module("torch_geometric")
    except ImportError as error:
        raise ImportError("This needs PyTorch Geometric. Run: pip install torch-geometric") from error


def to_pyg(graph: Graph) -> Data:
    """Convert `graph` to PyTorch Geometric.

    Returns:
        `Data` with `x`, `edge_index`, `edge_attr` and, if there are globals, `u` `[graph, global_dim]`.
        A union or a graph with batch axes becomes a `Batch`, in row-major order of `graph.graph_shape`.

    Raises:
        ImportError: If PyTorch Geometric is not installed.
    """
    if "torch_geometric" not in sys.modules:
        import_pyg()
    from torch_geometric.data import Batch, Data

    if graph.graph_shape:
        graphs = [single for sample in _split_batch_axes(graph) for single in unbatch_graphs(sample)]
        return Batch.from_data_list([to_pyg(single) for single in graphs])
    edge_index = torch.stack([graph.senders, graph.receivers])
    globals = None if graph.globals is None else graph.globals[None]
    return Data(graph.nodes, edge_index, graph.edges, u=globals)


def from_pyg(data: Data) -> Graph:
    """Convert `data` to a `Graph`. A `Batch` becomes a disjoint union, and missing features get width 0.

    Raises:
        ValueError: If `data` is heterogeneous.
    """
    if hasattr(data, "node_types"):
        raise ValueError("A Graph has one type of node and of edge. Call to_homogeneous() on the data first.")
    template = next((values for values in (data.x, data.edge_attr) if values is not None), torch.zeros(0))
    edge_index = template.new_zeros(2, 0, dtype=torch.long) if data.edge_index is None else data.edge_index
    senders, receivers = edge_index
    nodes = _to_feature_matrix(data.x, data.num_nodes, template)
    edges = _to_feature_matrix(data.edge_attr, len(senders), template)
    globals = getattr(data, "u", None)
    if data.batch is None:
        return Graph(nodes, edges, senders, receivers, None if globals is None else globals.flatten())
    if globals is not None:
        globals = globals.reshape(data.num_graphs, -1)
    return Graph(nodes, edges, senders, receivers, globals, data.batch, data.batch[senders], data.num_graphs)


def _to_feature_matrix(values: Tensor | None, row_count: int, template: Tensor) -> Tensor:
    """Return `values` as `[row, feature]`. None gives width 0, with the dtype and device of `template`."""
    if values is None:
        return template.new_zeros(row_count, 0)
    return values[:, None] if values.ndim == 1 else values


def _split_batch_axes(graph: Graph) -> list[Graph]:
    """Return one graph for each index of the batch axes, in row-major order."""
    if graph.nodes.ndim == 2:
        return [graph]
    samples = []
    for index, (nodes, edges) in enumerate(zip(graph.nodes, graph.edges, strict=True)):
        globals = None if graph.globals is None else graph.globals[index]
        samples += _split_batch_axes(graph.replace(nodes=nodes, edges=edges, globals=globals))
    return samples
