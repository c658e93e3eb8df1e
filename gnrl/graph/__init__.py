"""Graphs as immutable values, and the functions that batch and aggregate them."""

from gnrl.graph.aggregation import (
    Aggregation,
    aggregate_groups,
    aggregate_incoming,
    aggregate_outgoing,
    broadcast_to_nodes,
    pool_edges,
    pool_nodes,
)
from gnrl.graph.batching import batch_graphs, from_padded, unbatch_graphs
from gnrl.graph.connectivity import all_pairs
from gnrl.graph.geometric import from_pyg, to_pyg
from gnrl.graph.graph import Graph

__all__ = [
    "Aggregation",
    "Graph",
    "aggregate_groups",
    "aggregate_incoming",
    "aggregate_outgoing",
    "all_pairs",
    "batch_graphs",
    "broadcast_to_nodes",
    "from_padded",
    "from_pyg",
    "pool_edges",
    "pool_nodes",
    "to_pyg",
    "unbatch_graphs",
]
