"""Workloads for graphs, networks and tracked points."""

from functools import partial
from pathlib import Path

import torch

from gnrl import graph as graphs
from gnrl import nn, plot
from gnrl.nn.relations import make_sparse_prior
from gnrl.relations import NRI, NRIConfig, pivot_misfit, refine
from gnrl.tracks import fit_tracks, read_motion, read_skeleton, read_tracks, relate
from gnrl_envs.particles import Balls, Bodies, Chain, String, simulate, spring_sheet
from gnrl_experiments.harness.workloads import TimedCalls
from gnrl_experiments.harness.workloads.inputs import write_motion_files, write_tracks_file

WIDTH = 24
"""The width of all features and hidden layers."""
WIDTHS = nn.Widths(WIDTH, WIDTH, WIDTH)
"""The WIDTHS of a graph's nodes, edges and globals."""


def make_random_graph(node_count: int) -> graphs.Graph:
    """Return a graph with random features and three random edges per node."""
    senders, receivers = torch.randint(node_count, (2, 3 * node_count))
    nodes = torch.randn(node_count, WIDTH)
    edges = torch.randn(3 * node_count, WIDTH)
    return graphs.Graph(nodes, edges, senders, receivers, torch.randn(WIDTH))


def networks(scale: int, directory: Path) -> TimedCalls:
    """Yield calls of the graph operations and of the networks' forward passes."""
    components = [make_random_graph(10 + index % 20) for index in range(300 * scale)]
    yield "batch_graphs", partial(graphs.batch_graphs, components)
    union = graphs.batch_graphs(components)
    yield "unbatch_graphs", partial(graphs.unbatch_graphs, union)
    nodes = torch.randn(300 * scale, 12, WIDTH)
    present = torch.rand(300 * scale, 12) < 0.8
    yield "from_padded", partial(graphs.from_padded, nodes, present, torch.rand(300 * scale, 12, 12) < 0.3)
    yield "to_pyg-from_pyg", lambda: graphs.from_pyg(graphs.to_pyg(union))
    for reduce in (
        graphs.aggregate_incoming,
        graphs.aggregate_outgoing,
        graphs.pool_nodes,
        graphs.pool_edges,
    ):
        yield reduce.__name__, partial(list, map(partial(reduce, union), ("sum", "mean", "max")))
    for network in (
        nn.GNBlock(WIDTHS, WIDTHS, [WIDTH]),
        nn.EncodeProcessDecode(WIDTHS, WIDTHS, WIDTHS, [WIDTH], 3),
        nn.GraphGRU(WIDTHS, WIDTHS),
        nn.RecurrentGN(WIDTHS, WIDTHS, WIDTHS, [WIDTH]),
        nn.InteractionNetwork(WIDTHS, WIDTH),
        nn.SelfAttention(WIDTH, 2),
    ):
        yield type(network).__name__, partial(network, union)
    yield "Normalizer", partial(nn.Normalizer(WIDTH).fit, union.edges)
    cells = nn.ImageCells([16, 32, 32])
    images = torch.rand(20 * scale, 48, 48, 3)
    yield "ImageCells", partial(cells, images)
    yield "RelationNetwork", partial(nn.RelationNetwork(cells.features, 10), cells(images))
    yield "Slots", partial(nn.Slots(cells.features, 6), cells(images))


def parts(scale: int, directory: Path) -> TimedCalls:
    """Yield calls of the compiled block, the relation layers, the particle simulators and a plot."""
    union = graphs.batch_graphs([make_random_graph(20) for _ in range(300 * scale)])
    yield "broadcast_to_nodes", partial(graphs.broadcast_to_nodes, union, torch.randn(300 * scale, WIDTH))
    single_graph = make_random_graph(20)
    features = {name: getattr(single_graph, name) for name in ("nodes", "edges", "globals")}
    batched_graph = single_graph.replace(
        **{name: values.expand(320 * scale, *values.shape) for name, values in features.items()}
    )
    compiled = nn.CompiledGN(nn.GNBlock(WIDTHS, WIDTHS, [WIDTH]))
    compiled(batched_graph)
    yield "CompiledGN", partial(compiled, batched_graph)
    batch_size = 20 * scale
    pairs = torch.combinations(torch.arange(8))
    encoder = nn.RelationEncoder(4, 0, WIDTH, make_sparse_prior(3, 0.1))
    yield "RelationEncoder", partial(encoder, torch.randn(batch_size, 40, 8, 4), pairs)
    pair_features = torch.randn(batch_size, 40, len(pairs), 2)
    types = torch.rand(batch_size, 40, len(pairs), 3)
    yield "TypedMessages", partial(nn.TypedMessages(2, WIDTH, 1, 3), pair_features, types)
    initial_relations = torch.rand(batch_size, len(pairs), 2) < 0.05
    yield (
        "refine",
        partial(
            refine,
            pair_features,
            pair_features[..., 0, 0],
            initial_relations,
            0.05,
            8,
            torch.ones(batch_size, 2),
        ),
    )
    for scene_type in (Bodies, Balls, String, Chain):
        yield scene_type.__name__, scene_type.draw(500 * scale, 8).step
    curves = {"case": {"gnrl": (range(500 * scale), torch.rand(5, 500 * scale).numpy())}}
    yield "plot.seed_curves", lambda: plot.save(plot.seed_curves(curves), directory / "a.png")


def tracks(scale: int, directory: Path) -> TimedCalls:
    """Yield calls that simulate, read, fit and forecast tracked points."""
    yield "simulate", partial(simulate, "charged", 50 * scale, 7)
    yield "spring_sheet", partial(spring_sheet, 36 * scale, 40)
    skeleton_path, motion_path = write_motion_files(directory, 20, 1000 * scale)
    yield "read_motion", lambda: read_motion(motion_path, read_skeleton(skeleton_path))
    yield "read_tracks", partial(read_tracks, write_tracks_file(directory, 1000 * scale))
    states = torch.as_tensor(simulate("springs", 10 * scale, 7)[0]).float()
    yield "fit_tracks", partial(fit_tracks, states, updates=20 * scale, polish=10 * scale)
    yield "NRI", partial(NRI(states, NRIConfig(width=64)).loss, states)
    for name, positions in {
        "frames": simulate("springs", 1, 7, 100 * scale)[0][..., :2],
        "objects": spring_sheet(20 * scale, 40)[0][..., :2],
    }.items():
        yield f"relate-{name}", partial(relate, positions, updates=20, polish=10)
        relations = relate(positions, updates=2, polish=0)
        yield f"forecast-{name}", partial(relations.forecast, 20)
    yield "plot.track_relations", lambda: plot.save(plot.track_relations(relations), directory / "a.png")
    body_positions = torch.randn(10 * scale, 50, 8, 3)
    rotations = torch.linalg.qr(torch.randn(10 * scale, 50, 8, 3, 3)).Q
    yield (
        "pivot_misfit",
        partial(pivot_misfit, body_positions, rotations, torch.combinations(torch.arange(8))),
    )
