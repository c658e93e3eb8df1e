"""Writing a traced function as an ONNX file, and running that file in onnxruntime."""

import importlib.util
import logging
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor


def require_onnx_extra() -> None:
    """Raise ValueError with the install command if a package of the `onnx` extra is missing."""
    for package in ("onnxscript", "onnxruntime"):
        if importlib.util.find_spec(package) is None:
            raise ValueError(f"Exporting needs {package}. Install gnrl with its extra: pip install '.[onnx]'")


def run_onnx(path: Path, inputs: Mapping[str, Tensor]) -> list[np.ndarray]:
    """Return the outputs that onnxruntime computes from `inputs` with the file at `path`."""
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return session.run(None, {name: values.numpy(force=True) for name, values in inputs.items()})


def write_onnx(
    graph: torch.fx.GraphModule,
    inputs: Mapping[str, Tensor],
    output_names: Sequence[str],
    path: Path,
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Convert a traced function to one self-contained ONNX file.

    Args:
        graph: The function, traced by `make_fx`.
        inputs: A value for each of its arguments, in order, by the name of the ONNX input.
        output_names: The name of each of its results.
        path: The file to write.
        metadata: Entries of the file's `metadata_props`.
    """
    from onnxscript import ir, optimizer

    for node in graph.graph.nodes:
        node.meta.clear()
    # The exporter warns of each optional package that is missing.
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    try:
        logger.setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                graph.eval(),
                tuple(inputs.values()),
                input_names=list(inputs),
                output_names=output_names,
                verbose=False,
                optimize=False,
            )
    finally:
        logger.setLevel(level)
    assert program is not None
    # The exporter's own optimizer also rewrites patterns, in time that grows with the square of the graph.
    optimizer.fold_constants(program.model)
    optimizer.remove_unused_nodes(program.model)
    ir.passes.common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(program.model)
    ir.passes.common.DeduplicateInitializersPass()(program.model)
    # The exporter's metadata holds stack traces with local paths.
    for onnx_node in program.model.graph:
        onnx_node.metadata_props.clear()
    program.model.metadata_props.update(metadata or {})
    program.save(path, external_data=False)
