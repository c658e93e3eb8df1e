"""Conversion of a robot environment's observations to a `TaskState`."""

from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import ArrayLike

from gnrl import Robot, State, Task
from gnrl.task_state import TaskState

MAX_FLOAT32 = float(np.finfo(np.float32).max)
"""Larger values are infinite in the precision of a model."""


def get_observation_shapes(robot: Robot, task: Task) -> dict[str, tuple[int, ...]]:
    """Return the shape of each entry of an unbatched observation."""
    topology = robot.topology
    shapes: dict[str, tuple[int, ...]] = {"qpos": (topology.nq,), "qvel": (topology.nv,), "time": (1,)}
    if topology.na:
        shapes["act"] = (topology.na,)
    return shapes | {name: tuple(value.shape) for name, value in task.params.items()}


def read_observation(
    observation: Mapping[str, ArrayLike],
    shapes: Mapping[str, tuple[int, ...]],
    task_name: str,
    batch_shape: tuple[int, ...] = (),
) -> dict[str, np.ndarray]:
    """Return float64 copies of the entries of `observation` that `shapes` names.

    Raises:
        ValueError: If a key is missing, a shape is wrong or a value is not finite in float32.
    """
    if not isinstance(observation, Mapping) or shapes.keys() - observation.keys():
        raise ValueError(f"The observation must be a dict with {', '.join(shapes)}, as from gnrl_envs.make.")
    arrays = {name: np.asarray(observation[name]).astype(float) for name in shapes}
    for name, values in arrays.items():
        if values.shape != (*batch_shape, *shapes[name]):
            raise ValueError(
                f"{task_name} needs {name} of shape {(*batch_shape, *shapes[name])}, but the observation has "
                f"{values.shape}. Is it from another env?"
            )
        if not (np.abs(values) <= MAX_FLOAT32).all():
            raise ValueError(
                f"The observation's {name} is NaN or infinite, so nothing can be predicted from it."
            )
    return arrays


def read_task_state(
    robot: Robot, task: Task, observation: Mapping[str, ArrayLike], device: torch.device
) -> TaskState:
    """Validate an observation and convert it to tensors.

    Args:
        robot: The robot, which sets the shapes of `qpos`, `qvel` and `act`.
        task: The task, whose parameters the observation must hold.
        observation: Arrays by name, for one environment or a batch.
        device: The device of the result.

    Returns:
        A float32 batch whose `previous_action` is zero.

    Raises:
        ValueError: If a key is missing, a shape is wrong or a value is not finite.
    """
    batch_shape = np.shape(observation.get("qpos", ()))[:-1][:1] if isinstance(observation, Mapping) else ()
    arrays = read_observation(observation, get_observation_shapes(robot, task), task.name, batch_shape)
    tensors = {
        name: torch.tensor(values if batch_shape else values[None], dtype=torch.float32, device=device)
        for name, values in arrays.items()
    }
    time = tensors["time"][:, 0]
    params = {name: tensors[name] for name in task.params}
    state = State(tensors["qpos"], tensors["qvel"], tensors.get("act"))
    return TaskState(state, params, time, time.new_zeros(len(time), robot.topology.nu))
