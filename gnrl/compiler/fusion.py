"""Remove dead nodes, and fuse the rest into instructions.

A scalar node with a single consumer is computed inside that consumer, so its value stays in a register.
The structure of the resulting expression tree is its *template*. All instructions with one template share
one loop of machine code, and differ only in the operands that a table lists for them.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from gnrl.compiler.scalar_graph import Node, ScalarGraph

# An expression template is VARIABLE, CONSTANT, or an opcode followed by (is_negated, template) pairs.
type Template = tuple[Any, ...]
VARIABLE: Template = ("variable",)
CONSTANT: Template = ("constant",)
SCALED: Template = ("mul", (False, VARIABLE), (False, CONSTANT))
BLOCKS = frozenset({"linear", "product", "match", "lookup", "argsort"})
# Nodes that always have a memory slot of their own.
UNFUSED = BLOCKS | {"result", "load", "weight"}
# Larger expressions save few loads, and multiply the number of templates.
MAX_OPERANDS = 17
# A rarer template is split into common ones, since its code would take longer to compile than it saves.
MIN_TEMPLATE_USES = 6


@dataclass(slots=True, eq=False)
class Instruction:
    """One expression, transfer or block."""

    template: Template
    operands: list[int]
    """Ids of the values that it reads. Those of constants are signed."""
    results: list[int | None]
    """Ids of the values that it writes. None marks a block result that nothing reads."""
    argument: str = ""
    """The name of the kernel argument that it reads or writes, if any."""
    attribute: Any = None


def count_uses(graph: ScalarGraph, roots: Iterable[int], inputs: Mapping[int, Any]) -> list[int]:
    """Return the number of live consumers of each node. The arguments of `inputs` are not followed."""
    uses = [0] * len(graph.nodes)
    for root in roots:
        uses[abs(root)] += 2
    for index in range(len(uses) - 1, 0, -1):
        if uses[index] and index not in inputs:
            opcode, arguments, _ = graph.nodes[index]
            # Counting twice prevents fusion into a block.
            count = 2 if opcode in BLOCKS else 1
            for argument in arguments:
                uses[abs(argument)] += count
    return uses


def fuse_nodes(
    graph: ScalarGraph,
    outputs: Mapping[str, list[int]],
    *,
    accumulate: bool,
    inputs: Mapping[int, tuple[str, int]],
    first_root: int = 0,
) -> list[Instruction]:
    """Return the instructions that compute `outputs`, in an order that respects their dependencies.

    Args:
        graph: The scalar graph.
        outputs: The ids of the elements of each output argument.
        accumulate: Whether to add the outputs to the contents of their arguments, or to replace those.
        inputs: Nodes that are loaded instead of computed, with the argument and element that hold each.
        first_root: Earlier nodes are computed just before their first use, which keeps few slots in use.
    """
    stores: dict[int, list[Instruction]] = {}
    for name, ids in outputs.items():
        opcode = "accumulate" if accumulate else "store"
        for offset, value in enumerate(ids):
            if value or opcode == "store":
                stored = graph.materialize(value)
                stores.setdefault(stored, []).append(Instruction((opcode,), [stored], [], name, offset))
    uses = count_uses(graph, stores, inputs)
    live = [index for index, count in enumerate(uses) if count and index not in graph.constants]
    expressions = build_expressions(graph, live, uses, inputs)
    producers: dict[int, Instruction] = {}
    roots: list[Instruction] = []
    for index in live:
        opcode, arguments, attribute = (
            Node("load", (), inputs[index]) if index in inputs else graph.nodes[index]
        )
        if opcode in ("load", "weight"):
            producers[index] = Instruction((opcode,), [], [index], *attribute)
        elif opcode == "result":
            producers[index] = producers[arguments[0]]
            results = producers[index].results
            results += [None] * (attribute - len(results)) + [index]
        elif opcode in BLOCKS:
            producers[index] = build_block(opcode, list(arguments), attribute)
        elif index in expressions:
            producers[index] = Instruction(*expressions[index], [index])
        if index in producers and opcode not in ("load", "weight") and index >= first_root:
            roots.append(producers[index])
        roots += stores.get(index, [])
    return order_instructions(roots, producers)


def order_instructions(roots: list[Instruction], producers: Mapping[int, Instruction]) -> list[Instruction]:
    """Return `roots` in order, with each other instruction just before its first use."""
    ordered: dict[Instruction, None] = {}
    stack = roots[::-1]
    while stack:
        instruction = stack[-1]
        if instruction not in ordered:
            sources = [producers[operand] for operand in instruction.operands if operand in producers]
            if pending := [source for source in reversed(sources) if source not in ordered]:
                stack += pending
                continue
            ordered[instruction] = None
        stack.pop()
    return list(ordered)


def build_block(opcode: str, operands: list[int], attribute: Any) -> Instruction:
    if opcode == "linear":
        row_count, name, *offsets = attribute
        return Instruction((opcode, row_count), operands, [], name, offsets)
    if opcode == "lookup":
        return Instruction((opcode,), operands, [], attribute=attribute)
    return Instruction((opcode, attribute), operands, [])


def build_expressions(
    graph: ScalarGraph, live: list[int], uses: list[int], inputs: Mapping[int, Any]
) -> dict[int, tuple[Template, list[int]]]:
    """Return the template and operands of each scalar node that is not fused into another."""
    nodes = graph.nodes
    constants = graph.constants
    # Templates are numbered, so that comparing them takes constant time.
    templates = [VARIABLE, CONSTANT]
    numbers: dict[tuple[Any, ...], int] = {}
    counts = [0, 0]
    expressions: dict[int, tuple[int, list[int]]] = {}

    def fuse(index: int, is_fusable: Any) -> None:
        opcode, arguments, _ = nodes[index]
        children = []
        operand_count = len(arguments)
        for argument in arguments:
            child = abs(argument)
            if argument in constants:
                children.append((1, False, [argument]))
                continue
            number, operands = expressions.get(child, (0, []))
            if (
                number
                and uses[child] == 1
                and operand_count + len(operands) <= MAX_OPERANDS
                and is_fusable(index, child)
            ):
                operand_count += len(operands) - 1
                is_negated = argument < 0
                if is_negated and templates[number] == SCALED:
                    # A sign that moves into the constant needs no template of its own.
                    is_negated = False
                    operands = [operands[0], -operands[1]]
                children.append((number, is_negated, operands))
                del expressions[child]
            else:
                children.append((0, argument < 0, [child]))
        if opcode in ("add", "mul"):
            children.sort()
        key: tuple[Any, ...] = (opcode, *[child[:2] for child in children])
        if key not in numbers:
            numbers[key] = len(templates)
            templates.append((opcode, *[(is_negated, templates[number]) for number, is_negated in key[1:]]))
            counts.append(0)
        counts[numbers[key]] += 1
        expressions[index] = (numbers[key], [operand for child in children for operand in child[2]])

    scalars = [index for index in live if nodes[index].opcode not in UNFUSED and index not in inputs]
    first_numbers = {}
    for index in scalars:
        fuse(index, lambda index, child: True)
        first_numbers[index] = expressions[index][0]
    is_common = [count >= MIN_TEMPLATE_USES for count in counts]
    expressions.clear()

    def is_fusable(index: int, child: int) -> bool:
        is_product_term = nodes[index].opcode == "add" and nodes[child].opcode == "mul"
        return is_common[first_numbers[index]] or (is_product_term and len(expressions[child][1]) == 2)

    for index in scalars:
        fuse(index, is_fusable)
    return {index: (templates[number], operands) for index, (number, operands) in expressions.items()}
