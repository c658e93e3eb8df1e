"""The LLVM modules of the loops, of a kernel that calls them, and of the driver that calls kernels.

A *call record* is a row of 64-bit words: the kernel's address, its table's address, and for each argument
an address and the byte stride between lane groups.
"""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import cache
from itertools import batched

from llvmlite import ir

from gnrl.compiler.codegen.builder import LONG, POINTER, WORD, WORD_BYTES, Builder
from gnrl.compiler.codegen.templates import RecordEmitter
from gnrl.compiler.fusion import Template
from gnrl.compiler.scheduling import Program, Run
from gnrl.compiler.target import Target

DRIVER_NAME = "run_calls"
# Parameters: the call record, the index of the lane group, and scratch memory.
KERNEL_TYPE = ir.FunctionType(ir.VoidType(), [POINTER, LONG, POINTER])
# Parameters: the first record, the end of the records, scratch memory, and the kernel argument.
LOOP_TYPE = ir.FunctionType(ir.VoidType(), [POINTER] * 4)
# LLVM's time grows faster than linearly with the size of a function.
CALLS_PER_FUNCTION = 100
# The MXCSR bits that flush denormal results and operands to zero. On x86 they are 100 times slower.
FLUSH_DENORMALS = 0x8040


def define_function(module: ir.Module, signature: ir.FunctionType, name: str, target: Target) -> Builder:
    function = ir.Function(module, signature, module.get_unique_name(name))
    function.attributes.add("nounwind")
    return Builder(function, target)


@cache
def get_loop_name(template: Template) -> str:
    return f"{template[0]}_loop_{hashlib.sha256(repr(template).encode()).hexdigest()[:16]}"


def generate_loops(templates: Iterable[Template], target: Target) -> ir.Module:
    """Return a module with one function for each template, which executes a range of its records."""
    module = ir.Module()
    for template in templates:
        builder = define_function(module, LOOP_TYPE, get_loop_name(template), target)
        start, stop, scratch, argument = builder.function.args
        start.add_attribute("noalias")
        scratch.add_attribute("noalias")
        cursor = builder.declare_variable(start)
        with builder.repeat_until(cursor, stop) as record:
            builder.store(RecordEmitter(builder, scratch, argument).emit(template, record), cursor)
        builder.ret_void()
    return module


def generate_kernel(programs: Mapping[str, Program], target: Target) -> ir.Module:
    """Return a module with an entry point for each of `programs`, which calls its loops on one lane group."""
    module = ir.Module()
    for name, program in programs.items():
        entry = define_function(module, KERNEL_TYPE, name, target)
        for runs in batched(program.runs, CALLS_PER_FUNCTION, strict=False):
            builder = define_function(module, KERNEL_TYPE, "part", target)
            table = builder.load(builder.advance(builder.function.args[0], 8), typ=POINTER)
            for run in runs:
                loop_name = get_loop_name(run.template)
                loop = module.globals.get(loop_name) or ir.Function(module, LOOP_TYPE, loop_name)
                builder.call(loop, load_loop_arguments(builder, table, run, program.arguments))
            builder.ret_void()
            entry.call(builder.function, entry.function.args)
        entry.ret_void()
    return module


def load_loop_arguments(builder: Builder, table: ir.Value, run: Run, arguments: list[str]) -> list[ir.Value]:
    record, group, scratch = builder.function.args
    argument = POINTER(ir.Undefined)
    if run.argument:
        position = 16 * (1 + arguments.index(run.argument))
        address = builder.load(builder.advance(record, position), typ=POINTER)
        stride = builder.load(builder.advance(record, position + 8), typ=LONG)
        argument = builder.advance(address, builder.mul(stride, group))
    start, stop = (builder.advance(table, WORD_BYTES * word) for word in (run.start, run.stop))
    return [start, stop, scratch, argument]


def generate_driver(target: Target) -> ir.Module:
    """Return a module whose entry point runs a list of call records on each of a range of lane groups.

    Its parameters are the first record, the end of the records, the bytes in a record, the first group, the
    end of the groups, and scratch memory.
    """
    module = ir.Module()
    signature = ir.FunctionType(ir.VoidType(), [POINTER, POINTER, LONG, LONG, LONG, POINTER])
    builder = define_function(module, signature, DRIVER_NAME, target)
    start, stop, record_bytes, first_group, group_stop, scratch = builder.function.args
    with flush_denormals(builder) if "+sse" in target.features else nullcontext():
        cursor = builder.declare_variable(first_group)
        with builder.repeat_until(cursor, group_stop) as group:
            with builder.iterate(start, stop, record_bytes) as record:
                kernel = builder.load(record, typ=ir.PointerType(KERNEL_TYPE))
                builder.call(kernel, [record, group, scratch])
            builder.store(builder.add(group, LONG(1)), cursor)
    builder.ret_void()
    return module


@contextmanager
def flush_denormals(builder: Builder) -> Iterator[None]:
    """Set the x86 control register for the enclosed code, and restore it afterwards."""
    signature = ir.FunctionType(ir.VoidType(), [POINTER])
    read, write = (
        ir.Function(builder.module, signature, f"llvm.x86.sse.{name}mxcsr") for name in ("st", "ld")
    )
    original = builder.declare_variable(WORD(0))
    builder.call(read, [original])
    builder.call(
        write, [builder.declare_variable(builder.or_(builder.load(original), WORD(FLUSH_DENORMALS)))]
    )
    yield
    builder.call(write, [original])
