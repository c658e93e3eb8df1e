"""Arrays of scalar ids, with broadcasting arithmetic that adds nodes to their graph."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import starmap

import numpy as np

from gnrl.compiler.scalar_graph import ONE, ScalarGraph

type Operand = Symbolic | float


@dataclass(frozen=True, eq=False)
class Symbolic:
    """A tensor whose elements are values in `graph`."""

    graph: ScalarGraph
    ids: np.ndarray

    @classmethod
    def from_values(cls, graph: ScalarGraph, values: np.ndarray | float) -> Symbolic:
        unique, inverse = np.unique(np.asarray(values, float), return_inverse=True)
        ids = np.array([graph.add_constant(value) for value in unique.tolist()], np.int64)
        return cls(graph, np.asarray(ids[inverse]).reshape(np.shape(values)))

    def with_ids(self, ids: object) -> Symbolic:
        return Symbolic(self.graph, np.asarray(ids, np.int64))

    def convert(self, operand: Operand) -> Symbolic:
        return operand if isinstance(operand, Symbolic) else self.with_ids(self.graph.add_constant(operand))

    def get_constant_indices(self) -> np.ndarray | None:
        """Return the values as integers if all are constants, and None otherwise."""
        values = [self.graph.constants.get(value) for value in self.ids.ravel().tolist()]
        return None if None in values else np.array(values, np.int64).reshape(self.ids.shape)

    def map(self, function: Callable[..., int], *others: Operand) -> Symbolic:
        """Apply a function of ids to each element of this array and of `others`."""
        arrays = np.broadcast_arrays(self.ids, *(self.convert(other).ids for other in others))
        results = list(starmap(function, zip(*(array.ravel().tolist() for array in arrays), strict=True)))
        return self.with_ids(np.array(results, np.int64).reshape(arrays[0].shape))

    def apply(self, opcode: str, *others: Operand) -> Symbolic:
        return self.map(partial(self.graph.apply, opcode), *others)

    def select(self, if_true: Operand, if_false: Operand) -> Symbolic:
        return self.map(self.graph.select, if_true, if_false)

    def __neg__(self) -> Symbolic:
        return self.with_ids(-self.ids)

    def __abs__(self) -> Symbolic:
        return self.apply("abs")

    def __add__(self, other: Operand) -> Symbolic:
        return self.map(self.graph.add, other)

    def __sub__(self, other: Operand) -> Symbolic:
        return self + -other

    def __rsub__(self, other: float) -> Symbolic:
        return -self + other

    def __mul__(self, other: Operand) -> Symbolic:
        return self.map(self.graph.multiply, other)

    def __truediv__(self, other: Operand) -> Symbolic:
        divisor = self.convert(other)
        # A division costs about 20 multiplications, so a repeated divisor is inverted once.
        if np.unique(divisor.ids).size < np.broadcast(self.ids, divisor.ids).size:
            return self * (1 / divisor)
        return self.apply("div", divisor)

    def __rtruediv__(self, other: float) -> Symbolic:
        return self.with_ids(ONE).apply("div", self) * other

    def __lt__(self, other: Operand) -> Symbolic:
        return self.apply("lt", other)

    def __le__(self, other: Operand) -> Symbolic:
        return self.apply("le", other)

    def __gt__(self, other: Operand) -> Symbolic:
        return self.convert(other) < self

    def __ge__(self, other: Operand) -> Symbolic:
        return self.convert(other) <= self

    __radd__ = __add__
    __rmul__ = __mul__
