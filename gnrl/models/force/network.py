"""The graph network that maps a substep's features to the coefficients of its impulse laws."""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

from gnrl.graph import Graph
from gnrl.models.force.features import CONTACT_FEATURES, JOINT_FEATURES, NODE_FEATURES, GraphFeatures
from gnrl.models.force.layout import FREE_OUTPUTS, STOP_OUTPUTS
from gnrl.models.force.memory import MEMORY_WIDTH
from gnrl.nn import GNBlock, Widths
from gnrl.nn.layers import PartialLinear

DECODER_INIT_SCALE = 0.05
"""Small initial outputs keep an untrained model close to the rigid-body terms with default stops."""


@dataclass(frozen=True)
class NetworkOutputs:
    """The unbounded coefficients of the impulse laws."""

    free: Float[Tensor, "batch free_output free_row"]
    stops: Float[Tensor, "batch stop_output edge"]
    messages: Float[Tensor, "batch edge width"]
    """The edge latents after the last GN block."""


class ImpulseNetwork(nn.Module):
    """An encode-process-decode network whose weights are independent of the robot's topology.

    Args:
        width: The size of each node and edge latent.
        rounds: The number of GN blocks.
    """

    def __init__(self, width: int, rounds: int) -> None:
        super().__init__()
        self.encode_nodes = nn.Linear(NODE_FEATURES, width)
        self.encode_joints = nn.Linear(JOINT_FEATURES, width)
        self.encode_hidden = PartialLinear(MEMORY_WIDTH, width, JOINT_FEATURES)
        self.encode_contacts = nn.Linear(CONTACT_FEATURES, width)
        latent = Widths(width, width)
        self.blocks = nn.Sequential(
            *(GNBlock(latent, latent, [width], outgoing=True, residual=True) for _ in range(rounds))
        )
        self.decode_nodes = _make_decoder(width, 6 * FREE_OUTPUTS)
        self.decode_joints = _make_decoder(width, FREE_OUTPUTS + STOP_OUTPUTS)
        self.decode_contacts = _make_decoder(width, STOP_OUTPUTS)

    def forward(
        self, features: GraphFeatures, hidden: Float[Tensor, "batch dof memory"] | None
    ) -> NetworkOutputs:
        """Run the network on `features`. `hidden` is the sum of each dof's GRU state and learned code."""
        batch_size, coordinate_count = features.joints.shape[:2]
        # The last node is the world, whose latent starts at zero.
        nodes = functional.pad(self.encode_nodes(features.bodies), (0, 0, 0, 1))
        edges = self.encode_joints(features.joints)
        if hidden is not None:
            coupling_count = coordinate_count - hidden.shape[1]
            edges = edges + functional.pad(self.encode_hidden(hidden), (0, 0, 0, coupling_count))
        if features.contacts is not None:
            edges = torch.cat([edges, self.encode_contacts(features.contacts)], 1)

        # Each sample has different contacts, so the batch is one disjoint union of graphs.
        node_offsets = nodes.shape[1] * torch.arange(batch_size, device=nodes.device)
        senders, receivers = (features.endpoints + node_offsets[:, None, None]).flatten(0, 1).T.contiguous()
        graph = self.blocks(Graph(nodes.flatten(0, 1), edges.flatten(0, 1), senders, receivers))

        nodes = functional.silu(graph.nodes).view_as(nodes)
        messages = graph.edges.view_as(edges)
        joint_latents, contact_latents = map(functional.silu, messages.tensor_split([coordinate_count], 1))
        body_outputs = self.decode_nodes(nodes)[:, :-1].reshape(batch_size, -1, FREE_OUTPUTS)
        joint_outputs, stop_outputs = self.decode_joints(joint_latents).split(
            [FREE_OUTPUTS, STOP_OUTPUTS], -1
        )
        if features.contacts is not None:
            stop_outputs = torch.cat([stop_outputs, self.decode_contacts(contact_latents)], 1)
        free_outputs = torch.cat([body_outputs.mT, joint_outputs.mT], 2)
        return NetworkOutputs(free_outputs, stop_outputs.mT.contiguous(), messages)


def _make_decoder(width: int, output_count: int) -> nn.Linear:
    layer = nn.Linear(width, output_count)
    with torch.no_grad():
        layer.weight.mul_(DECODER_INIT_SCALE)
        layer.bias.zero_()
    return layer
