"""The Q-network of the construction agent."""

from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn
from torch.nn import functional

from gnrl.graph import Graph, from_padded, pool_nodes
from gnrl.nn import GNBlock, Widths, mlp
from gnrl_envs.construction import Box, Kind, Scene, make_block, make_relative_block
from gnrl_envs.construction.scene import (
    BLOCK_HEIGHT,
    BLOCK_WIDTHS,
    CLEARANCE,
    FLOOR_HALF_WIDTH,
    OFFSETS,
    get_layer_y,
)

EncodedScene = Float[np.ndarray, "row 8"]
"""The columns are kind, x, y, width, height, angle, stickiness, and the number of copies."""

UNIQUE_WIDTHS = sorted(set(BLOCK_WIDTHS))
"""The block widths that an action chooses from."""
GRID_COLUMNS = 113
"""The number of x positions of absolute actions."""
GRID_LAYERS = 8
"""The number of y positions of absolute actions."""
MAX_EDGE_GAP = 2.2
"""Two boxes exchange messages only if the horizontal gap between them is below this."""
NODE_FEATURE_COUNT = len(Kind) + 8
"""The width of the input nodes."""
EDGE_FEATURE_COUNT = 14
"""The width of the input edges."""


def encode_scene(scene: Scene) -> EncodedScene:
    """Return one row per width in `UNIQUE_WIDTHS`, with its available count, and then one row per box."""
    available_rows = [
        (Kind.AVAILABLE, 0, 0, width, BLOCK_HEIGHT, 0, 0, scene.available_widths.count(width))
        for width in UNIQUE_WIDTHS
    ]
    box_rows = [
        (box.kind, box.x, box.y, box.width, box.height, box.angle, box.sticky, 1) for box in scene.boxes
    ]
    return np.array(available_rows + box_rows, np.float32)


def compute_edge_features(
    senders: Float[Tensor, "edge 8"], receivers: Float[Tensor, "edge 8"]
) -> Float[Tensor, "edge 14"]:
    """Return the offsets between two boxes' centers and between their sides, at coarse and fine scales."""
    dx, dy = (senders - receivers)[:, 1:3].unbind(1)
    half_sum = (senders[:, 3] + receivers[:, 3]) / 2
    half_difference = (senders[:, 3] - receivers[:, 3]) / 2
    offsets = torch.stack(
        [dx, dy, dx + half_sum, dx - half_sum, dx + half_difference, dx - half_difference], 1
    )
    separations = torch.stack([dx.abs() - half_sum, dy.abs() - BLOCK_HEIGHT / 2], 1)
    return torch.cat([(offsets / 2).clamp(-2, 2), (4 * offsets).tanh(), (6 * separations).tanh()], 1)


class Builder(nn.Module):
    """The Q-network: a graph network that gives a Q-value to every block placement in a scene.

    Args:
        relative: If true, the edge between each box and each available block has a Q-value per offset and
            stickiness. Otherwise each available block's node gives Q-values on a grid of positions, as the
            sum of a column term, a layer term and a stickiness term.
        width: The width of the latent nodes.
        rounds: The number of message-passing rounds.
    """

    def __init__(self, relative: bool = True, width: int = 64, rounds: int = 2) -> None:
        super().__init__()
        self.relative = relative
        self.norm = nn.RMSNorm(width)
        self.embed = mlp([NODE_FEATURE_COUNT, width, width])
        # Computes the head's globals from the pooled nodes.
        self.overview = mlp([width, width, width // 2])
        self.rounds = nn.ModuleList(
            GNBlock(Widths(width, EDGE_FEATURE_COUNT), Widths(width, width // 2), [width])
            for _ in range(rounds)
        )
        output_widths = (
            Widths(0, 2 * len(OFFSETS)) if relative else Widths(GRID_COLUMNS + GRID_LAYERS + 2, width)
        )
        self.head = GNBlock(Widths(width, 1, width // 2), output_widths, [width, width])

    def forward(self, scenes: Sequence[EncodedScene]) -> Float[Tensor, "scene action"]:
        """Return the Q-values, with -inf for invalid actions. Action indices do not depend on the batch."""
        rows = nn.utils.rnn.pad_sequence([torch.from_numpy(scene) for scene in scenes], batch_first=True)
        present = rows[..., -1] > 0
        is_available = rows[..., 0] == Kind.AVAILABLE
        graph = self._pass_messages(rows, present, is_available)

        # The box axis is the outer one, so that the actions of padding rows have the highest indices.
        action_edges = (present & ~is_available)[..., None] & (present & is_available)[:, None]
        action_graph = from_padded(rows, present, action_edges, self.overview(pool_nodes(graph) / 8))
        widths = action_graph.nodes[:, 3:4]
        width_mismatch = (widths[action_graph.senders] - widths[action_graph.receivers]).abs().clamp(max=1)
        output = self.head(action_graph.replace(nodes=graph.nodes, edges=2 * width_mismatch))
        if self.relative:
            return _scatter_q_values(output.edges, action_edges[..., : len(UNIQUE_WIDTHS)]).flatten(1)
        terms = _scatter_q_values(output.nodes[is_available[present]], present[:, : len(UNIQUE_WIDTHS)])
        column, layer, sticky = terms.split([GRID_COLUMNS, GRID_LAYERS, 2], -1)
        return (column[..., None, None] + layer[..., None, :, None] + sticky[..., None, None, :]).flatten(1)

    def decode_action(self, scene: Scene, action: int) -> Box:
        """Return the block that `action`, an index into the Q-values of `scene`, places."""
        placement, sticky = divmod(action, 2)
        width_count = len(UNIQUE_WIDTHS)
        if self.relative:
            shape = (width_count + len(scene.boxes), width_count, len(OFFSETS))
            row, width_index, offset_index = np.unravel_index(placement, shape)
            reference = scene.boxes[row - width_count]
            return make_relative_block(UNIQUE_WIDTHS[width_index], reference, int(offset_index), bool(sticky))
        width_index, column, layer = np.unravel_index(placement, (width_count, GRID_COLUMNS, GRID_LAYERS))
        x = FLOOR_HALF_WIDTH * (2 * int(column) / (GRID_COLUMNS - 1) - 1)
        return make_block(UNIQUE_WIDTHS[width_index], x, get_layer_y(int(layer)) + CLEARANCE, bool(sticky))

    def _pass_messages(
        self,
        rows: Float[Tensor, "scene row 8"],
        present: Bool[Tensor, "scene row"],
        is_available: Bool[Tensor, "scene row"],
    ) -> Graph:
        """Embed the present rows as nodes, and pass messages between nearby boxes of each scene."""
        kind, x, y, width, height, angle, sticky, copies = rows.unbind(-1)
        gaps = (x[:, None] - x[..., None]).abs() - (width[:, None] + width[..., None]) / 2
        is_distinct = ~torch.eye(rows.shape[1], dtype=torch.bool)
        adjacency = (gaps < MAX_EDGE_GAP) & is_distinct & ~is_available[:, None] & ~is_available[..., None]
        graph = from_padded(rows, present, adjacency)
        scaled = [
            x / 4,
            y / 2,
            width.clamp(max=4) - 2,
            3 * height,
            angle.cos(),
            3 * angle.sin(),
            sticky,
            copies,
        ]
        features = torch.cat([2 * functional.one_hot(kind.long(), len(Kind)), torch.stack(scaled, -1)], -1)
        edges = compute_edge_features(graph.nodes[graph.senders], graph.nodes[graph.receivers])
        graph = graph.replace(nodes=self.norm(self.embed(features[present])), edges=edges)
        for block in self.rounds:
            graph = graph.replace(nodes=self.norm(graph.nodes + block(graph).nodes))
        return graph


def _scatter_q_values(values: Float[Tensor, "valid value"], mask: Tensor) -> Tensor:
    """Return a [*mask.shape, value] tensor with the rows of `values` where `mask` is true, and else -inf."""
    return values.new_full((*mask.shape, values.shape[1]), -torch.inf).index_put((mask,), values)
