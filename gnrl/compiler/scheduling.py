"""Order instructions into runs that share a loop, assign memory slots, and encode the operand table."""

import heapq
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gnrl.compiler.fusion import BLOCKS, Instruction, Template
from gnrl.compiler.scalar_graph import ScalarGraph
from gnrl.compiler.target import Target

# How many instructions ahead a run may reach. More gives longer runs, and more live values.
WINDOW = 2000
# The slot that receives block results which nothing reads.
DISCARD_SLOT = 0


class Run(NamedTuple):
    """Consecutive instructions with the same template and kernel argument."""

    template: Template
    argument: str
    start: int
    """The first word of its records in the table."""
    stop: int


@dataclass(frozen=True)
class Program:
    runs: list[Run]
    table: np.ndarray
    """int32 records of byte offsets, counts and constants. `codegen` documents each template's record."""
    slot_count: int
    arguments: list[str]
    """The names of the arrays that it reads or writes, in the order of its call record."""


def group_runs(instructions: list[Instruction]) -> Iterator[list[Instruction]]:
    """Yield the first unscheduled instruction, with all that are ready and share its loop."""
    producers = {value: index for index, each in enumerate(instructions) for value in each.results}
    consumers: list[list[int]] = [[] for _ in instructions]
    blockers = []
    queues: dict[tuple[int, str], list[int]] = defaultdict(list)
    # Equal templates of expressions are one object, whose id is quicker to hash than its tree.
    templates: dict[Template, int] = {}
    numbers: dict[int, int] = {}
    queue_of = []
    for index, instruction in enumerate(instructions):
        if id(instruction.template) not in numbers:
            numbers[id(instruction.template)] = templates.setdefault(instruction.template, len(templates))
        queue_of.append(queues[numbers[id(instruction.template)], instruction.argument])
        sources = {producers[operand] for operand in instruction.operands if operand in producers}
        for source in sources:
            consumers[source].append(index)
        blockers.append(len(sources))
        if not sources:
            queue_of[index].append(index)
    for first, queue in enumerate(queue_of):
        run: list[Instruction] = []
        while blockers[first] >= 0 or (run and queue and queue[0] < first + WINDOW):
            index = heapq.heappop(queue)
            blockers[index] = -1
            run.append(instructions[index])
            for consumer in consumers[index]:
                blockers[consumer] -= 1
                if not blockers[consumer]:
                    heapq.heappush(queue_of[consumer], consumer)
        if run:
            yield run


class Encoder:
    """Appends records to `table`. A slot is reused once its last reader has run, most recent first."""

    def __init__(self, graph: ScalarGraph, instructions: list[Instruction], target: Target) -> None:
        self.target = target
        self.table = array("i")
        self.remaining_uses = Counter(operand for each in instructions for operand in each.operands)
        self.offsets: dict[int | None, int] = {None: DISCARD_SLOT}
        self.free_offsets: list[int] = []
        self.slot_count = DISCARD_SLOT + 1
        with np.errstate(over="ignore"):
            words = np.array(list(graph.constants.values()), target.dtype)[:, None].view(np.int32).tolist()
        self.constant_words = dict(zip(graph.constants, words, strict=True))

    def allocate(self, results: list[int | None]) -> list[int]:
        for value in results:
            if value is None:
                continue
            if not self.free_offsets:
                self.free_offsets.append(self.slot_count * self.target.vector_bytes)
                self.slot_count += 1
            self.offsets[value] = self.free_offsets.pop()
        return [self.offsets[value] for value in results]

    def read(self, operands: list[int]) -> list[int]:
        words = []
        for operand in operands:
            if operand in self.constant_words:
                words += self.constant_words[operand]
                continue
            words.append(self.offsets[operand])
            self.remaining_uses[operand] -= 1
            if not self.remaining_uses[operand]:
                self.free_offsets.append(self.offsets.pop(operand))
        return words

    def encode(self, instruction: Instruction) -> None:
        opcode = instruction.template[0]
        if opcode in BLOCKS:
            # A block may write a result before it has read all operands, so they cannot share a slot.
            results = self.allocate(instruction.results)
            self.table.extend(self.encode_block(instruction, self.read(instruction.operands), results))
            return
        if instruction.argument:
            element_bytes = self.target.dtype.itemsize if opcode == "weight" else self.target.vector_bytes
            self.table.append(instruction.attribute * element_bytes)
        self.table.extend(self.read(instruction.operands))
        self.table.extend(self.allocate(instruction.results))

    def encode_block(self, instruction: Instruction, operands: list[int], results: list[int]) -> list[int]:
        match instruction.template:
            case ("linear", row_count):
                return self.encode_linear(row_count, operands, results, *instruction.attribute)
            case ("lookup",):
                keys = operands[: instruction.attribute]
                candidates = operands[instruction.attribute :]
                pairs = [word for pair in zip(keys, results, strict=False) if pair[1] for word in pair]
                return [len(candidates), *candidates, len(pairs), *pairs]
            case ("argsort", result_count):
                pass
            case (_, (row_count, column_count)):
                result_count = row_count * column_count
        return [len(operands), *operands, *results, *[DISCARD_SLOT] * (result_count - len(results))]

    def encode_linear(
        self,
        row_count: int,
        operands: list[int],
        results: list[int],
        row_offsets: tuple[int, ...],
        column_offsets: tuple[int, ...],
    ) -> list[int]:
        itemsize = self.target.dtype.itemsize
        terms = np.column_stack([np.multiply(row_offsets, itemsize), np.reshape(operands, (-1, row_count))])
        slots = np.pad(results, (0, len(column_offsets) * row_count - len(results))).reshape(-1, row_count)
        columns = np.column_stack([np.multiply(column_offsets, itemsize), slots])[slots.any(1)]
        padding = -len(columns) % self.target.get_linear_columns(row_count)
        columns = np.pad(columns, ((0, padding), (0, 0)))
        columns[len(columns) - padding :, 0] = columns[0, 0]
        return [terms.size, *terms.ravel().tolist(), columns.size, *columns.ravel().tolist()]


def schedule_instructions(graph: ScalarGraph, instructions: list[Instruction], target: Target) -> Program:
    """Return the program that executes `instructions`."""
    encoder = Encoder(graph, instructions, target)
    runs = []
    for run in group_runs(instructions):
        start = len(encoder.table)
        for instruction in run:
            encoder.encode(instruction)
        runs.append(Run(run[0].template, run[0].argument, start, len(encoder.table)))
    arguments = sorted({run.argument for run in runs if run.argument})
    return Program(runs, np.array(encoder.table, np.int32), encoder.slot_count, arguments)
