"""Vector arithmetic, memory access and loops on top of llvmlite's IR builder."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from llvmlite import ir

from gnrl.compiler.target import Target

BYTE = ir.IntType(8)
WORD = ir.IntType(32)
LONG = ir.IntType(64)
POINTER = ir.PointerType()
WORD_BYTES = 4
# Allows fused multiply-add, and no assumption about NaN or infinity.
CONTRACT = ("contract",)

type Operand = Vector | float


class Splat(ir.Constant):
    """A constant with one value in every lane, in LLVM's short notation."""

    def __init__(self, vector_type: ir.VectorType, value: float) -> None:
        self.type = vector_type
        self.constant = vector_type.element(value)

    def get_reference(self) -> str:
        return f"splat ({self.constant})"


@dataclass(frozen=True, eq=False)
class Vector:
    """One floating-point value in each lane. Comparisons return LLVM masks."""

    builder: Builder
    value: Any

    def combine(self, opcode: str, other: Operand) -> Vector:
        operand = self.builder.convert(other).value
        return Vector(self.builder, getattr(self.builder, opcode)(self.value, operand, flags=CONTRACT))

    def compare(self, predicate: str, other: Operand) -> Any:
        compare = self.builder.fcmp_unordered if predicate == "!=" else self.builder.fcmp_ordered
        return compare(predicate, self.value, self.builder.convert(other).value)

    def __add__(self, other: Operand) -> Vector:
        return self.combine("fadd", other)

    def __sub__(self, other: Operand) -> Vector:
        return self.combine("fsub", other)

    def __mul__(self, other: Operand) -> Vector:
        return self.combine("fmul", other)

    def __truediv__(self, other: Operand) -> Vector:
        return self.combine("fdiv", other)

    def __neg__(self) -> Vector:
        return Vector(self.builder, self.builder.fneg(self.value, flags=CONTRACT))

    def __abs__(self) -> Vector:
        return self.builder.call_intrinsic("fabs", self)

    def __lt__(self, other: Operand) -> Any:
        return self.compare("<", other)

    def __gt__(self, other: Operand) -> Any:
        return self.compare(">", other)


class Builder(ir.IRBuilder):
    """Builds the body of one function."""

    def __init__(self, function: ir.Function, target: Target) -> None:
        super().__init__(function.append_basic_block())
        self.target = target
        self.bit_count = 8 * target.dtype.itemsize
        self.scalar_type = ir.DoubleType() if self.bit_count == 64 else ir.FloatType()
        self.vector_type = ir.VectorType(self.scalar_type, target.lane_count)
        self.integer_type = ir.VectorType(ir.IntType(self.bit_count), target.lane_count)

    def convert(self, operand: Operand) -> Vector:
        if isinstance(operand, Vector):
            return operand
        return Vector(self, Splat(self.vector_type, operand))

    def make_integers(self, value: int) -> Any:
        return Splat(self.integer_type, value)

    def choose(self, mask: Any, if_true: Operand, if_false: Operand) -> Vector:
        return Vector(self, self.select(mask, self.convert(if_true).value, self.convert(if_false).value))

    def call_intrinsic(self, name: str, operand: Vector) -> Vector:
        name = f"llvm.{name}.v{self.target.lane_count}f{self.bit_count}"
        if name not in self.module.globals:
            ir.Function(self.module, ir.FunctionType(self.vector_type, [self.vector_type]), name)
        return Vector(self, self.call(self.module.globals[name], [operand.value]))

    def advance(self, pointer: Any, byte_count: Any) -> Any:
        """Return `pointer` plus `byte_count`, a Python or LLVM integer."""
        offset = LONG(byte_count) if isinstance(byte_count, int) else byte_count
        return self.gep(pointer, [offset], inbounds=True, source_etype=BYTE)

    def read_word(self, record: Any, index: int) -> Any:
        return self.sext(self.load(self.advance(record, WORD_BYTES * index), typ=WORD), LONG)

    def read_vector(self, pointer: Any) -> Vector:
        return Vector(self, self.load(pointer, typ=self.vector_type, align=self.target.dtype.itemsize))

    def write_vector(self, pointer: Any, vector: Vector) -> None:
        self.store(vector.value, pointer, align=self.target.dtype.itemsize)

    def splat(self, scalar: Any) -> Vector:
        """Return `scalar` in every lane."""
        undefined = self.vector_type(ir.Undefined)
        first_lane = self.insert_element(undefined, scalar, WORD(0))
        lanes = ir.VectorType(WORD, self.target.lane_count)(None)
        return Vector(self, self.shuffle_vector(first_lane, undefined, lanes))

    def broadcast(self, pointer: Any) -> Vector:
        """Return the scalar at `pointer` in every lane."""
        return self.splat(self.load(pointer, typ=self.scalar_type, align=WORD_BYTES))

    def declare_variable(self, initial: Any) -> Any:
        """Return the address of a new mutable variable, which the optimizer moves to a register."""
        with self.goto_entry_block():
            address = self.alloca(initial.type)
        self.store(initial, address)
        return address

    @contextmanager
    def repeat_until(self, cursor: Any, stop: Any) -> Iterator[Any]:
        """Yield the variable `cursor` at least once, until the body has moved it to `stop`."""
        body = self.append_basic_block()
        after = self.append_basic_block()
        self.branch(body)
        self.position_at_end(body)
        yield self.load(cursor)
        self.cbranch(self.icmp_unsigned("!=", self.load(cursor), stop), body, after)
        self.position_at_end(after)

    @contextmanager
    def iterate(self, start: Any, stop: Any, stride: Any) -> Iterator[Any]:
        """Yield each pointer from `start` to `stop`, `stride` bytes apart. The range must not be empty."""
        cursor = self.declare_variable(start)
        with self.repeat_until(cursor, stop) as pointer:
            yield pointer
            self.store(self.advance(pointer, stride), cursor)
