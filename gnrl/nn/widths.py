"""The feature widths of a graph network's input or output."""

from dataclasses import dataclass

from gnrl.graph import Graph


@dataclass(frozen=True)
class Widths:
    """Number of features per node, per edge and per graph. A negative width raises `ValueError`."""

    node: int
    edge: int
    globals: int = 0

    def __post_init__(self) -> None:
        if min(self.node, self.edge, self.globals) < 0:
            raise ValueError(f"Widths cannot be negative: {self}.")

    def to_dict(self) -> dict[str, int]:
        """Return the widths keyed by `Graph` field name."""
        return {"nodes": self.node, "edges": self.edge, "globals": self.globals}

    def with_outputs(self, outputs: Widths) -> Widths:
        """Return the widths after a layer with `outputs`, where 0 leaves a width unchanged."""
        return Widths(outputs.node or self.node, outputs.edge or self.edge, outputs.globals or self.globals)

    def check(self, graph: Graph) -> None:
        """Raise `ValueError` unless `graph` has these widths."""
        global_width = 0 if graph.globals is None else graph.globals.shape[-1]
        actual = (graph.nodes.shape[-1], graph.edges.shape[-1], global_width)
        if actual != (self.node, self.edge, self.globals):
            raise ValueError(f"The network was built for {self}, but the graph has {Widths(*actual)}.")
