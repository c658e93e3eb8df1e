"""The code for one record of each template. A record is a sequence of 32-bit words in the operand table.

A *slot* word is the byte offset of a vector in scratch memory. Each method returns the next record's address.
"""

import math
import operator
from collections.abc import Callable
from functools import reduce
from itertools import product
from typing import Any

import numpy as np

from gnrl.compiler.codegen.builder import LONG, WORD, WORD_BYTES, Builder, Vector
from gnrl.compiler.codegen.functions import FUNCTIONS
from gnrl.compiler.fusion import CONSTANT, VARIABLE, Template

COMPARISONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}
OPERATIONS: dict[str, Callable[..., Vector]] = FUNCTIONS | {
    "copy": lambda value: value,
    "add": lambda *terms: reduce(operator.add, terms),
    "mul": operator.mul,
    "div": operator.truediv,
    "abs": abs,
    "sqrt": lambda value: value.builder.call_intrinsic("sqrt", value),
    "floor": lambda value: value.builder.call_intrinsic("floor", value),
    "round": lambda value: value.builder.call_intrinsic("rint", value),
    "max": lambda value, bound: value.builder.choose(value < bound, bound, value),
    "min": lambda value, bound: value.builder.choose(value > bound, bound, value),
    "select": lambda test, *choices: test.builder.choose(test.compare("!=", 0), *choices),
}


class RecordEmitter:
    """`scratch` points to the slots, and `argument` to the kernel argument that the run reads or writes."""

    def __init__(self, builder: Builder, scratch: Any, argument: Any) -> None:
        self.builder = builder
        self.scratch = scratch
        self.argument = argument

    def emit(self, template: Template, record: Any) -> Any:
        if template[0] in OPERATIONS or template[0] in COMPARISONS:
            return self.emit_expression(template, record)
        return getattr(self, f"emit_{template[0]}")(record, *template[1:])

    def locate_slot(self, record: Any, index: int) -> Any:
        return self.builder.advance(self.scratch, self.builder.read_word(record, index))

    def read_slot(self, record: Any, index: int) -> Vector:
        return self.builder.read_vector(self.locate_slot(record, index))

    def write_slot(self, record: Any, index: int, value: Vector) -> None:
        self.builder.write_vector(self.locate_slot(record, index), value)

    def locate_element(self, record: Any, index: int = 0) -> Any:
        return self.builder.advance(self.argument, self.builder.read_word(record, index))

    def skip_words(self, record: Any, word_count: int) -> Any:
        return self.builder.advance(record, WORD_BYTES * word_count)

    def read_list(self, record: Any) -> tuple[Any, Any]:
        """Return the start and end of a list that is preceded by its length in words."""
        start = self.skip_words(record, 1)
        byte_count = self.builder.mul(self.builder.read_word(record, 0), LONG(WORD_BYTES))
        return start, self.builder.advance(start, byte_count)

    def declare_vectors(self, count: int, value: float = 0) -> list[Any]:
        return [self.builder.declare_variable(self.builder.convert(value).value) for _ in range(count)]

    def get_vector(self, variable: Any) -> Vector:
        return Vector(self.builder, self.builder.load(variable))

    def write_results(self, record: Any, variables: list[Any]) -> Any:
        for index, variable in enumerate(variables):
            self.write_slot(record, index, self.get_vector(variable))
        return self.skip_words(record, len(variables))

    def emit_expression(self, template: Template, record: Any) -> Any:
        """Record: a slot or a constant for each leaf, then the result's slot."""
        word_index = 0

        def evaluate(node: Template) -> Vector:
            nonlocal word_index
            if node == VARIABLE:
                word_index += 1
                return self.read_slot(record, word_index - 1)
            if node == CONSTANT:
                address = self.skip_words(record, word_index)
                word_index += self.builder.target.dtype.itemsize // WORD_BYTES
                return self.builder.broadcast(address)
            operands = [-evaluate(child) if is_negated else evaluate(child) for is_negated, child in node[1:]]
            if node[0] in COMPARISONS:
                return self.builder.choose(operands[0].compare(COMPARISONS[node[0]], operands[1]), 1, 0)
            return OPERATIONS[node[0]](*operands)

        result = evaluate(template)
        self.write_slot(record, word_index, result)
        return self.skip_words(record, word_index + 1)

    def emit_load(self, record: Any) -> Any:
        """Record: the byte offset in the argument, then a slot. The three transfers below have the same."""
        self.write_slot(record, 1, self.builder.read_vector(self.locate_element(record)))
        return self.skip_words(record, 2)

    def emit_weight(self, record: Any) -> Any:
        self.write_slot(record, 1, self.builder.broadcast(self.locate_element(record)))
        return self.skip_words(record, 2)

    def emit_store(self, record: Any) -> Any:
        self.builder.write_vector(self.locate_element(record), self.read_slot(record, 1))
        return self.skip_words(record, 2)

    def emit_accumulate(self, record: Any) -> Any:
        element = self.locate_element(record)
        self.builder.write_vector(element, self.builder.read_vector(element) + self.read_slot(record, 1))
        return self.skip_words(record, 2)

    def emit_linear(self, record: Any, row_count: int) -> Any:
        """Multiply `row_count` rows by a weight matrix.

        Record: lists of (weight row offset, input slots) and of (weight column offset, result slots).
        """
        builder = self.builder
        stride = row_count + 1
        column_count = builder.target.get_linear_columns(row_count)
        terms = self.read_list(record)
        columns = self.read_list(terms[1])
        with builder.iterate(*columns, WORD_BYTES * stride * column_count) as tile:
            weights = [self.locate_element(tile, column * stride) for column in range(column_count)]
            totals = [self.declare_vectors(row_count) for _ in weights]
            with builder.iterate(*terms, WORD_BYTES * stride) as term:
                row_offset = builder.read_word(term, 0)
                inputs = [self.read_slot(term, 1 + row) for row in range(row_count)]
                for address, variables in zip(weights, totals, strict=True):
                    weight = builder.broadcast(builder.advance(address, row_offset))
                    for value, variable in zip(inputs, variables, strict=True):
                        builder.store((self.get_vector(variable) + value * weight).value, variable)
            for column, variables in enumerate(totals):
                self.write_results(self.skip_words(tile, column * stride + 1), variables)
        return columns[1]

    def emit_product(self, record: Any, shape: tuple[int, int]) -> Any:
        """Sum outer products. Record: a list of (row slots, column slots), then the result slots."""
        builder = self.builder
        terms = self.read_list(record)
        totals = self.declare_vectors(math.prod(shape))
        with builder.iterate(*terms, WORD_BYTES * sum(shape)) as term:
            operands = [self.read_slot(term, index) for index in range(sum(shape))]
            pairs = product(operands[: shape[0]], operands[shape[0] :])
            for variable, (row, column) in zip(totals, pairs, strict=True):
                builder.store((self.get_vector(variable) + row * column).value, variable)
        return self.write_results(terms[1], totals)

    def emit_match(self, record: Any, shape: tuple[int, int]) -> Any:
        """For each key, sum the rows whose label equals it.

        Record: a list of the key slots and then (label slot, value slots), then the result slots.
        """
        builder = self.builder
        start, stop = self.read_list(record)
        keys = [self.read_slot(start, index) for index in range(shape[0])]
        totals = self.declare_vectors(math.prod(shape))
        with builder.iterate(self.skip_words(start, shape[0]), stop, WORD_BYTES * (1 + shape[1])) as term:
            label, *values = (self.read_slot(term, index) for index in range(1 + shape[1]))
            masks = [key.compare("==", label) for key in keys]
            for variable, (mask, value) in zip(totals, product(masks, values), strict=True):
                total = self.get_vector(variable)
                builder.store(builder.choose(mask, total + value, total).value, variable)
        return self.write_results(stop, totals)

    def emit_lookup(self, record: Any) -> Any:
        """Index a list in each lane. Record: lists of candidate slots and of (index, result) slots."""
        builder = self.builder
        candidates, stop = self.read_list(record)
        pairs = self.read_list(stop)
        last = builder.sitofp(builder.sub(builder.read_word(record, 0), LONG(1)), builder.scalar_type)
        limit = builder.splat(last)
        with builder.iterate(*pairs, 2 * WORD_BYTES) as pair:
            # An index that is NaN or out of range must not read outside the list.
            indices = self.read_slot(pair, 0)
            results = self.locate_slot(pair, 1)
            indices = builder.choose(indices > 0, indices, 0)
            integers = builder.fptosi(
                builder.choose(indices < limit, indices, limit).value, builder.integer_type
            )
            for lane in range(builder.target.lane_count):
                lane_offset = lane * builder.target.dtype.itemsize
                index = builder.zext(builder.extract_element(integers, WORD(lane)), LONG)
                slot = self.locate_slot(builder.advance(candidates, builder.mul(index, LONG(WORD_BYTES))), 0)
                element = builder.load(builder.advance(slot, lane_offset), typ=builder.scalar_type)
                builder.store(element, builder.advance(results, lane_offset))
        return pairs[1]

    def emit_argsort(self, record: Any, count: int) -> Any:
        """Find the indices of the `count` smallest values. Record: a list of slots, then the results."""
        builder = self.builder
        largest = float(np.finfo(builder.target.dtype).max)
        candidates = self.read_list(record)
        values = self.declare_vectors(count, math.inf)
        indices = self.declare_vectors(count)
        (counter,) = self.declare_vectors(1)
        with builder.iterate(*candidates, WORD_BYTES) as candidate:
            value = self.read_slot(candidate, 0)
            index = self.get_vector(counter)
            value = builder.choose(value < largest, value, largest)
            masks = [value < self.get_vector(variable) for variable in values]
            for rank in reversed(range(count)):
                for variables, new in ((values, value), (indices, index)):
                    if rank:
                        new = builder.choose(masks[rank - 1], self.get_vector(variables[rank - 1]), new)
                    builder.store(
                        builder.choose(masks[rank], new, self.get_vector(variables[rank])).value,
                        variables[rank],
                    )
            builder.store((index + 1).value, counter)
        return self.write_results(candidates[1], indices)
