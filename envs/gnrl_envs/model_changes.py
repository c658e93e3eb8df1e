"""Detecting changes to a MuJoCo model after its `Robot` was read."""

from dataclasses import is_dataclass, replace
from operator import attrgetter
from typing import Any

import mujoco
import numpy as np
import torch

from gnrl.robot import Robot
from gnrl.task import Task
from gnrl_envs.description.source import DATA_FIELDS

# The tensors of `Robot` that change when a body, geom or site is moved.
POSE_TENSORS = ("frame_pose", "geom_pose", "body_pose", "anchor", "axis", "span_points", "span_axis")
# The tensors of `Robot` from which MuJoCo derives constants in `mj_setConst`.
INERTIAL_TENSORS = ("mass", "inertia", "armature")
# The prefixes of the arrays of `MjModel` that a description is read from.
ARRAY_PREFIXES = (
    *("body_", "jnt_", "dof_", "geom_", "site_", "pair_", "exclude_", "eq_", "tendon_", "wrap_"),
    *("actuator_", "hfield_", "qpos"),
)
# The suffixes of those arrays that only affect rendering.
VISUAL_SUFFIXES = ("_rgba", "_matid")
# The fields of `MjOption` that a description is read from.
OPTION_FIELDS = (
    *("timestep", "gravity", "wind", "density", "viscosity", "o_margin", "integrator"),
    *("disableflags", "enableflags", "disableactuator"),
)

_get_model_arrays = attrgetter(
    *(
        name
        for name in dir(mujoco.MjModel)
        if name.startswith(ARRAY_PREFIXES) and not name.endswith(VISUAL_SUFFIXES)
    )
)
_get_data_arrays = attrgetter(*DATA_FIELDS)
_get_options = attrgetter(*OPTION_FIELDS)


def take_snapshot(model: mujoco.MjModel, data: mujoco.MjData) -> bytes:
    """Return the inputs of `robot_from_mujoco` as bytes, which are much faster to compare than robots."""
    options = map(np.asarray, _get_options(model.opt))
    return b"".join([*_get_model_arrays(model), *_get_data_arrays(data), *options])


def find_changed_tensors(before: Robot, after: Robot, names: tuple[str, ...]) -> tuple[str, ...]:
    """Return the tensor `names` that differ by more than rounding between two robots of one topology."""
    return tuple(
        name
        for name in names
        if not torch.allclose(getattr(before, name), getattr(after, name), rtol=0, atol=1e-9)
    )


def find_moved_tensors(nominal: Robot, current: Robot) -> tuple[str, ...]:
    """Return the `POSE_TENSORS` that an env's own reset or step has changed from `nominal` to `current`.

    Raises:
        ValueError: If the topology has changed, which no task parameter can express.
    """
    if current.topology != nominal.topology:
        couplings = sorted(set(current.topology.couplings) ^ set(nominal.topology.couplings))
        changed = f"the constraints {', '.join(couplings)}" if couplings else "which geoms can collide"
        raise ValueError(
            f"The reset or step of {nominal.name} changes {changed}, but a robot's topology is fixed. "
            "Keep eq_active, contype and conaffinity constant."
        )
    return find_changed_tensors(nominal, current, POSE_TENSORS)


def check_moves_declared(nominal: Robot, current: Robot, varies: tuple[str, ...]) -> None:
    """Raise a `ValueError` that names what moved, unless `varies` has every pose tensor that changed."""
    undeclared = tuple(name for name in find_moved_tensors(nominal, current) if name not in varies)
    if not undeclared:
        return
    has_moved = (current.frame_pose - nominal.frame_pose).abs().amax((1, 2)) > 1e-9
    frames = dict.fromkeys(repr(nominal.topology.frames[index][1]) for index in has_moved.nonzero()[:, 0])
    raise ValueError(
        f"{nominal.name} moved {', '.join(frames) or 'a part'}, which its first resets left in place, so "
        f"observations do not carry the new pose. Pass varies={varies + undeclared!r} to gnrl_envs.wrap."
    )


def rebind_task(task: Task, old_default: Task, new_default: Task, robot: Robot) -> Task:
    """Bind the functions of `task` to `robot`.

    Args:
        task: The env's task, in which a user may have replaced functions.
        old_default: The env's own task for the previous robot.
        new_default: The env's own task for `robot`.
        robot: The new description.

    Returns:
        `task`, with the env's own functions from `new_default` and the user's rewards on `robot`.
    """
    functions: dict[str, Any] = {}
    for name in ("reward", "smooth_reward", "terminated"):
        function: Any = getattr(task, name)
        if function is getattr(old_default, name):
            functions[name] = getattr(new_default, name)
        elif hasattr(function, "robot") and is_dataclass(type(function)):
            functions[name] = replace(function, robot=robot)
    return replace(task, **functions)
