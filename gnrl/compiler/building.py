"""The pipeline from a trace to object code and operand tables."""

import gc
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain

import numpy as np

from gnrl.compiler.checkpointing import select_saved_nodes
from gnrl.compiler.codegen import generate_kernel, generate_loops
from gnrl.compiler.differentiation import GRADIENT
from gnrl.compiler.fusion import Template, fuse_nodes
from gnrl.compiler.lowering import lower_trace
from gnrl.compiler.progress import make_progress_bar
from gnrl.compiler.scheduling import schedule_instructions
from gnrl.compiler.target import LLVM_LOCK, Target, compile_module
from gnrl.compiler.tracing import Trace

FORWARD = "forward"
BACKWARD = "backward"
# The prefix that tells a stage's output from its input of the same name.
OUTPUT = "output:"
# The argument through which the forward program passes values to the backward program.
SAVED = "saved:"
# The object file of each loop that this process has compiled. Kernels of one model share most of their loops.
LOOP_OBJECTS: dict[tuple[Target, Template], bytes] = {}


@dataclass(frozen=True)
class Binary:
    """A built kernel. The dicts have an entry for `FORWARD`, and one for `BACKWARD` if it has gradients."""

    objects: list[bytes]
    """Object files: those with the loops, and last the one with the entry points."""
    tables: dict[str, np.ndarray]
    arguments: dict[str, list[str]]
    slot_count: int
    saved_count: int


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Collections over millions of acyclic nodes would double the time of a build."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def compile_loops(templates: Collection[Template], target: Target) -> list[bytes]:
    """Return object files that together define the loop of each of `templates`."""
    with LLVM_LOCK:
        if missing := [template for template in templates if (target, template) not in LOOP_OBJECTS]:
            object_code = compile_module(generate_loops(missing, target), target)
            LOOP_OBJECTS.update({(target, template): object_code for template in missing})
    return list(dict.fromkeys(LOOP_OBJECTS[target, template] for template in templates))


@pause_garbage_collection()
def build_binary(trace: Trace, target: Target) -> Binary:
    """Compile `trace`, whose outputs may include gradients.

    Raises:
        UnsupportedOperationError: An operation cannot be lowered.
    """
    with make_progress_bar(4) as bar:
        graph, results = lower_trace(trace, target.tile_rows)
        bar.update()
        gradients = {name: ids for name, ids in results.items() if name.startswith(GRADIENT)}
        outputs = {OUTPUT + name: ids for name, ids in results.items() if name not in gradients}
        instructions = {}
        saved = []
        if gradients:
            output_ids = list(chain.from_iterable(outputs.values()))
            saved = select_saved_nodes(graph, output_ids, chain.from_iterable(gradients.values()))
            loaded = {node: (SAVED, offset) for offset, node in enumerate(saved)}
            first_root = max(map(abs, output_ids))
            instructions[BACKWARD] = fuse_nodes(
                graph, gradients, accumulate=True, inputs=loaded, first_root=first_root
            )
        instructions[FORWARD] = fuse_nodes(graph, outputs | {SAVED: saved}, accumulate=False, inputs={})
        bar.update()
        programs = {name: schedule_instructions(graph, items, target) for name, items in instructions.items()}
        bar.update()
        templates = dict.fromkeys(run.template for program in programs.values() for run in program.runs)
        objects = [
            *compile_loops(templates, target),
            compile_module(generate_kernel(programs, target), target),
        ]
    return Binary(
        objects,
        {name: program.table for name, program in programs.items()},
        {name: program.arguments for name, program in programs.items()},
        max(program.slot_count for program in programs.values()),
        len(saved),
    )
