"""Recurrent graph networks. The caller holds the hidden state, so that rollouts can branch from it."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gnrl.graph import Aggregation, Graph
from gnrl.nn.block import GNBlock
from gnrl.nn.layers import Activation
from gnrl.nn.widths import Widths


class GraphGRU(nn.Module):
    """One GRU for the nodes, one for the edges and one for the globals. It passes no messages.

    Args:
        inputs: Feature widths of the input graph.
        memory: Hidden state widths. An attribute of width 0 has no GRU, and no features in the memory graph.

    Raises:
        ValueError: If an attribute has a memory width but no input features.
    """

    def __init__(self, inputs: Widths, memory: Widths) -> None:
        super().__init__()
        self.inputs = inputs
        self.memory = memory
        self.cells = nn.ModuleDict()
        for name, width in memory.to_dict().items():
            if not width:
                continue
            input_width = inputs.to_dict()[name]
            if not input_width:
                raise ValueError(f"The {name} have no input features. Set their memory width to 0.")
            self.cells[name] = nn.GRUCell(input_width, width)

    def forward(self, graph: Graph, memory: Graph | None = None) -> Graph:
        """Return the hidden state after one step on `graph`, from `memory` or, if it is None, from zeros.

        Raises:
            ValueError: If `graph` or `memory` has the wrong widths, or their shapes differ.
        """
        self.inputs.check(graph)
        fields = {"nodes": graph.nodes[..., :0], "edges": graph.edges[..., :0], "globals": None}
        for name, cell in self.cells.items():
            features = getattr(graph, name)
            state = cell(
                features.reshape(-1, features.shape[-1]), self._flatten_state(memory, name, features)
            )
            fields[name] = state.reshape(*features.shape[:-1], state.shape[-1])
        return graph.replace(**fields)

    def over_time(self, graph: Graph, memory: Graph | None = None) -> Graph:
        """Return the hidden state after each step of `graph`, whose first axis is time.

        Equivalent to a loop over `forward`, but faster. The initial state `memory` has no time axis.
        """
        self.inputs.check(graph)
        fields = {"nodes": graph.nodes[..., :0], "edges": graph.edges[..., :0], "globals": None}
        for name, cell in self.cells.items():
            features = getattr(graph, name)
            weights = list[Tensor](cell.parameters())
            sequence = features.reshape(len(features), -1, features.shape[-1])
            state = self._flatten_state(memory, name, features[0])
            if state is None:
                state = sequence.new_zeros(sequence.shape[1], weights[1].shape[1])
            states, _ = torch.gru(sequence, state[None], weights, True, 1, 0.0, self.training, False, False)
            fields[name] = states.reshape(*features.shape[:-1], states.shape[-1])
        return graph.replace(**fields)

    def _flatten_state(self, memory: Graph | None, name: str, features: Tensor) -> Tensor | None:
        if memory is None:
            return None
        self.memory.check(memory)
        state = getattr(memory, name)
        expected_shape = features.shape[:-1]
        # Flattening for GRUCell would hide a mismatch such as [2, 3] against [3, 2].
        if state.shape[:-1] != expected_shape:
            raise ValueError(
                f"The memory holds {list(state.shape[:-1])} {name}, "
                f"but the graph has {list(expected_shape)}. "
                "Pass None to start a new memory."
            )
        return state.reshape(-1, state.shape[-1])


class RecurrentGN(nn.Module):
    """A `GraphGRU` and then a `GNBlock`, after Sanchez-Gonzalez et al. (2018).

    The block reads the new memory of each attribute that has one, and the input of the others.
    `inputs` and `memory` are as in `GraphGRU`, and the other arguments as in `GNBlock`.
    """

    def __init__(
        self,
        inputs: Widths,
        memory: Widths,
        outputs: Widths,
        hidden: Sequence[int],
        *,
        aggregate: Aggregation = "sum",
        outgoing: bool = False,
        activation: Activation = nn.SiLU,
    ) -> None:
        super().__init__()
        self.gru = GraphGRU(inputs, memory)
        self.block = GNBlock(
            inputs.with_outputs(memory),
            outputs,
            hidden,
            aggregate=aggregate,
            outgoing=outgoing,
            activation=activation,
        )

    def forward(self, graph: Graph, memory: Graph | None = None) -> tuple[Graph, Graph]:
        """Return the output graph and the next memory. A `memory` of None starts from zeros."""
        next_memory = self.gru(graph, memory)
        block_input = graph.replace(**{name: getattr(next_memory, name) for name in self.gru.cells})
        return self.block(block_input), next_memory
