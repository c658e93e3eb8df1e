"""Export of one model step as an ONNX file."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from gnrl.compiler import solve_positive_definite
from gnrl.exporting.onnx_files import require_onnx_extra, run_onnx, write_onnx
from gnrl.files import replacing
from gnrl.models.base import Context
from gnrl.models.force.identification.prior import ContextEstimate, IdentificationMode
from gnrl.models.learned import LearnedModel
from gnrl.robot import Robot, State
from gnrl.robot.reference import get_reference_qpos

RELATIVE_TOLERANCE = 0.01
"""The allowed difference between onnxruntime and torch, as a fraction of the change in a step."""
ABSOLUTE_TOLERANCE = 1e-5
"""The difference that is allowed in addition, for a field that a step barely changes."""


class EliminationMode(TorchFunctionMode):
    """Replaces linear solves, which ONNX lacks, by Gauss-Jordan elimination."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is not solve_positive_definite:
            return function(*args, **kwargs or {})
        matrix, right_side = args
        table = torch.cat([matrix, right_side], 2)
        # Each round drops a column and moves its row to the end.
        for _ in range(matrix.shape[-1]):
            pivot_row = table[:, :1, 1:] / table[:, :1, :1]
            table = torch.cat([table[:, 1:, 1:] - table[:, 1:, :1] * pivot_row, pivot_row], 1)
        return table


def export_onnx(
    model: LearnedModel, path: str | Path, robot: Robot | None = None, batch: int = 1
) -> dict[str, list[int]]:
    """Write `model.step` for `batch` samples of `robot` as an ONNX file.

    The inputs are `action` and each field of the state. Each field has an output with the prefix `next_`.
    A model that infers a context for each episode also has an input for each of `Context.tensors()`.
    The file is written only if onnxruntime reproduces torch's results with it.

    Args:
        model: Any trained model but the `paper` baseline.
        path: The ONNX file to write.
        robot: By default the model's only robot.
        batch: The fixed length of every input's first axis.

    Returns:
        The shape of each input, by name.

    Raises:
        ValueError: If the `onnx` extra is missing, the model cannot be exported, `robot` is ambiguous, or
            onnxruntime's results differ from torch's.
    """
    require_onnx_extra()
    from torch.fx.experimental.proxy_tensor import make_fx

    if model.config.kind == "paper":
        raise ValueError("The paper's model starts with no memory, which ONNX cannot hold. Export another.")
    if robot is None:
        if len(model.robots) > 1:
            names = ", ".join(known.name for known in model.robots)
            raise ValueError(f"The model knows {names}. Choose one robot.")
        robot = model.robots[0]

    def compute_step(*values: Tensor) -> list[Tensor]:
        inputs = dict(zip(trace_inputs, values, strict=True))
        action = inputs.pop("action")
        state = State(**{name: inputs.pop(name) for name in state_names})
        next_state = model.step(robot, state, action, Context(None, **inputs))
        return [getattr(next_state, name) for name in state_names]

    with model.tuned("none", compile=False):
        trace_inputs = _sample_step_inputs(model, robot, batch, seed=0)
        test_inputs = _sample_step_inputs(model, robot, batch, seed=1)
        state_names = [name for name in trace_inputs if name != "action"]
        trace_inputs |= _sample_context(model, robot, batch, seed=0).tensors()
        test_inputs |= _sample_context(model, robot, batch, seed=1).tensors()
        expected = dict(zip(state_names, compute_step(*test_inputs.values()), strict=True))
        with EliminationMode():
            graph = make_fx(compute_step)(*trace_inputs.values())
    with replacing(Path(path)) as temporary:
        write_onnx(graph, trace_inputs, [f"next_{name}" for name in state_names], temporary)
        _validate_onnx(temporary, test_inputs, expected)
    return {name: list(values.shape) for name, values in trace_inputs.items()}


def _sample_step_inputs(model: LearnedModel, robot: Robot, batch: int, seed: int) -> dict[str, Tensor]:
    """Return a random action, and the fields of the state after a random step from the reference pose."""
    topology = robot.topology
    generator = torch.Generator().manual_seed(seed)
    first_action, action = (2 * torch.rand(2, batch, topology.nu, generator=generator) - 1).to(model.device)
    qpos = get_reference_qpos(robot, action).expand(batch, -1)
    qvel = action.new_zeros(batch, topology.nv)
    act = action.new_zeros(batch, topology.na) if topology.na else None
    state = model.step(robot, State(qpos, qvel, act), first_action).map(Tensor.contiguous)
    return {"action": action} | {name: values for name, values in vars(state).items() if values is not None}


def _sample_context(model: LearnedModel, robot: Robot, batch: int, seed: int) -> Context:
    """Return a random context with the shapes of `model.identify`, or an empty one if it infers none."""
    if model.identifier is None:
        return Context()
    prior = model.identifier.get_prior(robot)
    if prior.mode != IdentificationMode.VARIES:
        return Context()
    generator = torch.Generator().manual_seed(seed)
    factors = torch.randn(batch, *prior.factors.shape, generator=generator).to(model.device) * prior.spread
    strengths = torch.rand(batch, *prior.strengths.shape, generator=generator).to(model.device)
    context = prior.make_context(ContextEstimate(factors, strengths))
    return context.map(lambda values: values.detach().contiguous())


def _validate_onnx(path: Path, inputs: dict[str, Tensor], expected: dict[str, Tensor]) -> None:
    """Raise ValueError unless onnxruntime computes the `expected` state fields from `inputs`."""
    for name, actual in zip(expected, run_onnx(path, inputs), strict=True):
        step_change = float((expected[name] - inputs[name]).norm())
        error = np.linalg.norm(actual - expected[name].numpy(force=True))
        if not error <= RELATIVE_TOLERANCE * step_change + ABSOLUTE_TOLERANCE:
            raise ValueError(f"onnxruntime's {name} differs from torch's, so no file was written.")
