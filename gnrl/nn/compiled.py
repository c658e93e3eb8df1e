"""Compilation of any graph network to a native kernel."""

from typing import Any

import torch
from torch import Tensor, nn

from gnrl.compiler import Stage, Values, get_weights, scan
from gnrl.graph import Graph

FEATURES = ("nodes", "edges", "globals")
"""The `Graph` fields that have batch axes."""
INDICES = ("senders", "receivers", "node_graph", "edge_graph")
"""The `Graph` fields that the whole batch shares."""
OUTPUT = "next_"
"""The prefix that tells a result from the input of the same name."""
MIN_BATCH_SIZE = 16
"""A kernel runs one sample in each SIMD lane, so a smaller batch would leave lanes idle."""
MAX_SAMPLE_SIZE = 512
"""Feature values per sample. The products of larger graphs are as fast in torch, which needs no build."""


class CompiledGN(nn.Module):
    """Runs `network` as a native kernel, compiled once per set of shapes. Weights and topology may change.

    The kernel serves CPU batches of small graphs. Single or large graphs, weight gradients and bfloat16
    are faster in torch, and run there.

    Args:
        network: A module from `Graph` to `Graph`. It must preserve the topology, process samples
            independently, modify no buffer and draw no random numbers.
        bfloat16: Whether matrix products run in bfloat16. None enables it if the CPU supports it.
    """

    def __init__(self, network: nn.Module, bfloat16: bool | None = None) -> None:
        super().__init__()
        self.network = network
        self.use_bfloat16 = has_bfloat16() if bfloat16 is None else bfloat16
        self._kernels: dict[object, dict[Any, Any]] = {}

    def __getstate__(self) -> dict[str, object]:
        return super().__getstate__() | {"_kernels": {}}

    def forward(self, graph: Graph) -> Graph:
        """Return `network(graph)`."""
        features = _get_fields(graph, FEATURES)
        batch_shape = graph.nodes.shape[:-2]
        batch_size = batch_shape.numel()
        value_count = sum(values.numel() for values in features.values())
        is_suitable = batch_size >= MIN_BATCH_SIZE and value_count <= MAX_SAMPLE_SIZE * batch_size
        if torch.is_grad_enabled() and any(weight.requires_grad for weight in self.parameters()):
            is_suitable = False
        if self.use_bfloat16 or not is_suitable or not graph.nodes.is_cpu:
            with torch.autocast(graph.nodes.device.type, torch.bfloat16, self.use_bfloat16):
                results = _get_fields(self.network(graph), FEATURES)
            return graph.replace(**{name: values.to(graph.nodes.dtype) for name, values in results.items()})

        # A kernel identifies a tensor by its memory, which these fields may share.
        indices = {name: values.clone() for name, values in _get_fields(graph, INDICES).items()}

        def apply_network(values: Values) -> Values:
            results = _get_fields(self.network(graph.replace(**values, **indices)), FEATURES)
            return {OUTPUT + name: result for name, result in results.items()}

        key = (*indices, graph.graph_count, self.training)
        kernels = self._kernels.setdefault(key, {})
        stage = Stage(apply_network, FEATURES, get_weights(self.network) | indices, kernels)
        sequences = {
            name: values.reshape(batch_size, 1, *values.shape[len(batch_shape) :])
            for name, values in features.items()
        }
        results = scan([stage], {}, sequences, [OUTPUT + name for name in FEATURES])
        return graph.replace(
            **{
                name.removeprefix(OUTPUT): values.view(*batch_shape, *values.shape[2:])
                for name, values in results.items()
            }
        )


def _get_fields(graph: Graph, names: tuple[str, ...]) -> dict[str, Tensor]:
    """Return the fields of `graph` in `names` that are not None."""
    return {name: values for name in names if (values := getattr(graph, name)) is not None}


def has_bfloat16() -> bool:
    """Return whether the CPU has native bfloat16 instructions."""
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
