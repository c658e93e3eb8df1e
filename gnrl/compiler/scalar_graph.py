"""The scalar intermediate representation, simplified as it is built.

A value is an integer id: the index of its node, negated for the node's negative. Booleans and integers
are stored as floating-point numbers. Arguments always have smaller indices than the nodes that use them.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

ZERO = 0
ONE = 1
# Longer sums are split, which bounds the size of the code for one instruction.
MAX_SUM_TERMS = 8
ODD_FUNCTIONS = frozenset({"sin", "atan", "tanh"})
EVEN_FUNCTIONS = frozenset({"cos", "abs"})
# The value of each primitive, for constant folding. `max` and `min` return NaN if the first argument is NaN.
PRIMITIVES: dict[str, Callable[..., Any]] = {
    "div": np.divide,
    "max": lambda value, bound: bound if value < bound else value,
    "min": lambda value, bound: bound if value > bound else value,
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "abs": np.abs,
    "floor": np.floor,
    "round": np.rint,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "sin": np.sin,
    "cos": np.cos,
    "atan": np.arctan,
    "tanh": np.tanh,
}


class Node(NamedTuple):
    """One scalar operation, or a *block*: a loop whose values are read through `result` nodes."""

    opcode: str
    arguments: tuple[int, ...]
    attribute: Any = None


class ScalarGraph:
    """Folds constants, drops zeros and ones, and merges equal nodes."""

    def __init__(self, tile_rows: int) -> None:
        """`tile_rows` is the number of rows of a matrix product that the target keeps in registers."""
        self.tile_rows = tile_rows
        self.nodes: list[Node] = []
        self.constants: dict[int, float] = {}
        """The value of each constant id, for both signs."""
        self.indices: dict[tuple[Any, ...], int] = {}
        self.factors: dict[tuple[int, bytes], tuple[np.ndarray, np.ndarray]] = {}
        """Low-rank factorizations of matrices of ids, by row count and contents."""
        self.add_constant(0.0)
        self.add_constant(1.0)

    def add_node(self, opcode: str, arguments: tuple[int, ...], attribute: Any = None) -> int:
        """Return the id of the node, which is appended unless an equal one exists."""
        key = (opcode, arguments, attribute)
        index = self.indices.get(key)
        if index is None:
            index = self.indices[key] = len(self.nodes)
            self.nodes.append(Node(opcode, arguments, attribute))
        return index

    def add_constant(self, value: float) -> int:
        magnitude = math.nan if value != value else abs(float(value))
        index = self.add_node("constant", (), magnitude)
        self.constants[-index] = -magnitude
        self.constants[index] = magnitude
        return -index if value < 0 else index

    def add_block(self, opcode: str, arguments: Iterable[int], attribute: Any, count: int) -> list[int]:
        """Return the ids of the `count` results of a block."""
        block = self.add_node(opcode, tuple(map(self.materialize, arguments)), attribute)
        return [self.add_node("result", (block,), position) for position in range(count)]

    def materialize(self, value: int) -> int:
        """Return an equal value that has a memory slot, which constants and negatives do not."""
        return self.add_node("copy", (value,)) if value < 0 or value in self.constants else value

    def multiply(self, first: int, second: int) -> int:
        if not first or not second:
            return ZERO
        if first in (ONE, -ONE) or second in (ONE, -ONE):
            return first * second
        if first in self.constants and second in self.constants:
            return self.add_constant(self.constants[first] * self.constants[second])
        is_negative = (first < 0) != (second < 0)
        first = abs(first)
        second = abs(second)
        product = self.add_node("mul", (first, second) if first < second else (second, first))
        return -product if is_negative else product

    def add(self, *values: int) -> int:
        terms = [value for value in values if value]
        if len(terms) < 2:
            return terms[0] if terms else ZERO
        constants = [self.constants[term] for term in terms if term in self.constants]
        if len(constants) > 1:
            variables = [term for term in terms if term not in self.constants]
            return self.add(self.add_constant(sum(constants)), *variables)
        terms.sort(key=abs)
        while len(terms) > MAX_SUM_TERMS:
            terms[:MAX_SUM_TERMS] = [self.add(*terms[:MAX_SUM_TERMS])]
        if terms[0] < 0:
            return -self.add_node("add", tuple([-term for term in terms]))
        return self.add_node("add", tuple(terms))

    def multiply_pairs(self, first: Iterable[int], second: Iterable[int]) -> list[int]:
        return [self.multiply(left, right) for left, right in zip(first, second, strict=True)]

    def select(self, condition: int, if_true: int, if_false: int) -> int:
        if condition in self.constants:
            return if_true if condition else if_false
        return if_true if if_true == if_false else self.add_node("select", (condition, if_true, if_false))

    def apply(self, opcode: str, *arguments: int) -> int:
        """Return the id of one of `PRIMITIVES` applied to `arguments`."""
        constants = self.constants
        first = arguments[0]
        last = arguments[-1]
        if first in constants and last in constants:
            with np.errstate(all="ignore"):
                return self.add_constant(float(PRIMITIVES[opcode](*(constants[each] for each in arguments))))
        if opcode == "div" and first == ZERO:
            return ZERO
        if opcode in ("max", "min") and (
            first == last or constants.get(last) == (-math.inf if opcode == "max" else math.inf)
        ):
            return first
        if first < 0 and (opcode == "div" or opcode in ODD_FUNCTIONS):
            return -self.add_node(opcode, (-first, *arguments[1:]))
        return self.add_node(opcode, (abs(first),) if opcode in EVEN_FUNCTIONS else arguments)
