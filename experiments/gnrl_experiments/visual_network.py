"""A Visual Interaction Network, after Watters et al. (2017), sized for a CPU.

Positions are in frame widths, from 0 to 1.
"""

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

from gnrl.graph import Graph, all_pairs
from gnrl.nn import ImageCells, InteractionNetwork, Slots, Widths, mlp

OBSERVED_FRAME_COUNT = 6
"""The frames from which the initial state is estimated."""
MEMORY_SIZE = 12
"""The latent features of an object's state."""
WIDTH = 64
"""The width of the hidden layers."""
VELOCITY_SCALE = 0.02
"""A typical speed in frame widths per frame, which is the networks' unit of velocity."""
POSITION_SCALE = 0.2
"""A typical distance from the frame's centre in frame widths, which is the networks' unit of position."""
Positions = Float[Tensor, "scene frame object 2"]


class Locator(nn.Module):
    """The convolutional encoder, which estimates the positions of `visible_count` objects in each frame."""

    def __init__(self, visible_count: int) -> None:
        super().__init__()
        cells = ImageCells([16, 32])
        slots = Slots(cells.features, visible_count)
        self.layers = nn.Sequential(cells, slots, mlp([cells.features, WIDTH, 2]))

    def forward(self, frames: Float[Tensor, "scene frame row column 3"]) -> Positions:
        """Return the positions of the visible objects in the RGB `frames`."""
        return 0.5 + POSITION_SCALE * self.layers(frames.flatten(0, 1)).unflatten(0, frames.shape[:2])


class Dynamics(nn.Module):
    """A state encoder and a transition model, each an Interaction Network.

    An object's state is its position, its velocity and a latent memory.

    Args:
        object_count: The objects in a scene. Invisible objects have the last indices, and also have states.
        relations: Whether all pairs of objects exchange messages. Otherwise the graph has no edges.
    """

    def __init__(self, object_count: int, relations: bool) -> None:
        super().__init__()
        self.object_count = object_count
        self.links = all_pairs(object_count if relations else 0)
        self.encoder = _make_interaction_network(4 * OBSERVED_FRAME_COUNT - 2 + object_count)
        self.core = _make_interaction_network(4 + MEMORY_SIZE)

    def build_graph(self, position: Tensor, velocity: Tensor, *node_features: Tensor) -> Graph:
        """Return the input graph for [scene, object, 2] `position` and scaled `velocity`."""
        state = torch.cat([(position - 0.5) / POSITION_SCALE, velocity], -1)
        senders, receivers = self.links
        relative_state = state.index_select(1, senders) - state.index_select(1, receivers)
        offsets, relative_velocity = relative_state.chunk(2, -1)
        lengths = (offsets.square().sum(-1, keepdim=True) + 1e-4).sqrt()
        directions = offsets / lengths
        radial_speed = (relative_velocity * directions).sum(-1, keepdim=True)
        edge_features = [
            directions,
            lengths - 2,
            (4 * (lengths - 1)).tanh(),
            radial_speed,
            radial_speed * directions,
            radial_speed.abs(),
        ]
        return Graph(torch.cat([state, *node_features], -1), torch.cat(edge_features, -1), senders, receivers)

    def encode_state(self, observed: Positions) -> tuple[Tensor, Tensor, Tensor]:
        """Return the position, scaled velocity and memory of every object in the last `observed` frame."""
        visible_count = observed.shape[2]
        is_visible = torch.arange(self.object_count) < visible_count
        position_uncertainty = torch.where(is_visible, VELOCITY_SCALE / 4, POSITION_SCALE)[:, None]
        observed = functional.pad(observed, (0, 0, 0, self.object_count - visible_count), value=0.5)
        velocities = observed.diff(dim=1) / VELOCITY_SCALE
        history = torch.cat([velocities, 4 * velocities.diff(dim=1)], 1).transpose(1, 2).flatten(2)
        object_ids = torch.eye(self.object_count).expand(len(observed), -1, -1)
        output = self.encoder(self.build_graph(observed[:, -1], velocities[:, -1], history, object_ids))
        position_delta, velocity_delta, memory = output.split([2, 2, MEMORY_SIZE], -1)
        position = observed[:, -1] + position_uncertainty * position_delta
        return position, velocities[:, -1] + 0.3 * velocity_delta, memory

    def forward(self, observed: Positions, steps: int) -> Positions:
        """Predict the positions of all objects.

        Args:
            observed: The positions of the visible objects in `OBSERVED_FRAME_COUNT` frames.
            steps: The number of frames to predict.

        Returns:
            The positions in the last observed frame and in the next `steps` frames.
        """
        position, velocity, memory = self.encode_state(observed)
        positions = [position]
        for _ in range(steps):
            output = 0.3 * self.core(self.build_graph(position, velocity, memory))
            position_delta, velocity_delta, memory_delta = output.split([2, 2, MEMORY_SIZE], -1)
            position = position + VELOCITY_SCALE * (velocity + velocity_delta / 2 + position_delta)
            velocity = velocity + velocity_delta
            memory = memory + memory_delta
            positions.append(position)
        return torch.stack(positions, 1)


def _make_interaction_network(node_width: int) -> InteractionNetwork:
    return InteractionNetwork(
        Widths(node_width, 8),
        4 + MEMORY_SIZE,
        effect=32,
        relation_hidden=[WIDTH] * 2,
        object_hidden=[WIDTH] * 2,
    )
