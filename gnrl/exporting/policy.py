"""Export of a policy as an ONNX file that maps an observation to an action."""

import json
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from gnrl.exporting.onnx_files import require_onnx_extra, run_onnx, write_onnx
from gnrl.files import replacing
from gnrl.objectives.action_transform import ActionTransform
from gnrl.policy import Policy
from gnrl.robot import State
from gnrl.robot.cache import KinematicTree
from gnrl.robot.coordinates import integrate_positions
from gnrl.robot.reference import get_reference_qpos
from gnrl.robot.servos import compute_holding_action
from gnrl.task_state import TaskState

OUTPUT_NAMES = ("action", "control")
"""The action in [-1, 1], and the same command in the actuators' own units."""
FEEDBACK_NAMES = ("previous_action", "episode_start")
"""The inputs of a gradual task's policy that are not part of the observation."""
ACTION_TOLERANCE = 1e-3
"""The allowed difference between onnxruntime and torch, as a fraction of half an actuator's range."""
TEST_BATCH_COUNT = 8
"""The number of random batches on which onnxruntime is compared with torch."""
SAMPLE_STD = 0.3
"""The standard deviation of the random joint offsets, velocities and task parameters of those batches."""


@torch.no_grad()
def export_policy_onnx(policy: Policy, path: str | Path, batch: int = 1) -> dict[str, list[int]]:
    """Write the actor of `policy` as an ONNX file, with its input normalization and output scaling.

    The inputs are the entries of an observation: `qpos`, `qvel`, any `act`, `time` and the task's parameters.
    The policy of a gradual task also takes `previous_action`, and the boolean `episode_start`, which replaces
    `previous_action` by the action that holds the current pose. The outputs are `action` in [-1, 1], and
    `control` in the actuators' units. The file is written only if onnxruntime reproduces torch's results.

    Args:
        policy: A policy from `learn` or `load_policy`.
        path: The ONNX file to write.
        batch: The fixed length of every input's first axis.

    Returns:
        The shape of each input, by name.

    Raises:
        ValueError: If the `onnx` extra is missing, a task parameter has the name of another input or output,
            or onnxruntime's results differ from torch's.
    """
    require_onnx_extra()
    from torch.fx.experimental.proxy_tensor import make_fx

    if conflicts := policy.config.shapes.keys() & {*OUTPUT_NAMES, *FEEDBACK_NAMES}:
        raise ValueError(f"The ONNX file reserves the name {min(conflicts)!r}. Rename that task parameter.")
    trace_inputs, *test_batches = (
        _sample_inputs(policy, batch, seed) for seed in range(TEST_BATCH_COUNT + 1)
    )
    # These eager calls also build the robot's caches, which tracing then treats as constants.
    expected_outputs = [_compute_outputs(policy, inputs) for inputs in test_batches]
    graph = make_fx(lambda *values: _compute_outputs(policy, dict(zip(trace_inputs, values, strict=True))))(
        *trace_inputs.values()
    )
    topology = policy.robot.topology
    metadata = {
        "task": policy.config.task,
        "step_seconds": str(policy.step_timing.dt),
        "joints": json.dumps(topology.joints),
        "actuators": json.dumps(topology.actuators),
    }
    half_range = policy.robot.control_range.diff().abs().numpy(force=True)[:, 0] / 2
    with replacing(Path(path)) as temporary:
        write_onnx(graph, trace_inputs, OUTPUT_NAMES, temporary, metadata)
        for inputs, expected in zip(test_batches, expected_outputs, strict=True):
            outputs = zip(OUTPUT_NAMES, run_onnx(temporary, inputs), expected, (1, half_range), strict=True)
            for name, actual, values, scale in outputs:
                if not np.all(np.abs(actual - values.numpy(force=True)) <= ACTION_TOLERANCE * scale):
                    raise ValueError(f"onnxruntime's {name} differs from torch's, so no file was written.")
    return {name: list(values.shape) for name, values in trace_inputs.items()}


def _compute_outputs(policy: Policy, inputs: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
    """Return the [batch, actuator] action and control for the ONNX `inputs`."""
    robot = policy.robot
    state = State(inputs["qpos"], inputs["qvel"], inputs.get("act"))
    if policy.config.gradual:
        holding_action = compute_holding_action(robot, state.qpos)
        previous_action = torch.where(inputs["episode_start"], holding_action, inputs["previous_action"])
    else:
        previous_action = state.qpos.new_zeros(len(state.qpos), robot.topology.nu)
    params = {name: inputs[name] for name in policy.config.shapes}
    moves = policy(TaskState(state, params, inputs["time"][:, 0], previous_action))
    transform = ActionTransform(robot, policy.step_timing.dt, policy.config.gradual)
    action = transform(previous_action, moves[:, None])[:, 0]
    return action, robot.controls(action)


def _sample_inputs(policy: Policy, batch: int, seed: int) -> dict[str, Tensor]:
    """Return random values of the ONNX inputs, with poses around the robot's reference pose."""
    robot = policy.robot
    topology = robot.topology
    generator = torch.Generator().manual_seed(seed)

    def sample_values(*shape: int) -> Tensor:
        return SAMPLE_STD * torch.randn(batch, *shape, generator=generator).to(policy.level)

    offsets = sample_values(topology.nv)
    reference_qpos = get_reference_qpos(robot, offsets).expand(batch, -1)
    inputs = {
        "qpos": integrate_positions(KinematicTree.get_or_build(robot, offsets), reference_qpos, offsets),
        "qvel": sample_values(topology.nv),
    }
    if topology.na:
        inputs["act"] = sample_values(topology.na)
    inputs["time"] = sample_values(1).abs()
    inputs |= {name: sample_values(*shape) for name, shape in policy.config.shapes.items()}
    if policy.config.gradual:
        inputs["previous_action"] = sample_values(topology.nu).clamp(-1, 1)
        inputs["episode_start"] = (torch.arange(batch, device=offsets.device)[:, None] + seed) % 2 == 0
    return inputs
