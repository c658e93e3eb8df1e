"""MuJoCo behind the `Model` interface, which separates a planner's errors from a model's."""

import copy
from collections.abc import Mapping
from itertools import pairwise

import gymnasium
import mujoco
import numpy as np
import torch
from torch import Tensor

from gnrl.models.base import Context, Model
from gnrl.robot import WORLD, Robot, State
from gnrl.robot.robot import get_parameter_shapes
from gnrl_envs.base import Array, unwrap_robot_env
from gnrl_envs.collection.open_loop import OpenLoopSimulator, pin_mocap
from gnrl_envs.description.geoms import read_geoms
from gnrl_envs.description.source import SourceModel, make_poses, matches_any_enum


class Simulator(Model):
    """The true dynamics of an env as a `Model`, at its step and repeat, with torch's thread count.

    The env's MuJoCo model is copied on construction. Only the control ranges and the tensors that the env's
    resets change are read from the robot, or from the context's robot, at each call.

    Args:
        env: An env from `make` or `wrap`.

    Raises:
        ValueError: If `env` has a delay, or if its resets change the physics in an unsupported way.
    """

    differentiable = False

    def __init__(self, env: gymnasium.Env) -> None:
        source = unwrap_robot_env(env)
        if source.randomizes_physics or source.delay:
            raise ValueError(
                "Simulator supports neither a delay nor physics that is sampled for each episode. "
                "Set delay=0 in the Variation, and fix the draw with `system`."
            )
        super().__init__(source.step_seconds, source.repeat)
        self._robot_name = source.robot.name
        self._varies = source.varies
        model = copy.copy(source.model)
        pin_mocap(model, source.data)
        self._model_writer = ModelWriter(model, source.varies)
        self._open_loop_simulator = OpenLoopSimulator(
            model, source.substeps * source.repeat, torch.get_num_threads()
        )

    def step(self, robot: Robot, state: State, action: Tensor, context: Context | None = None) -> State:
        """Return the state [batch, n] after `action` [batch, actuator]."""
        return self.rollout(robot, state, action.unsqueeze(-2), context)[:, 0]

    def rollout(self, robot: Robot, state: State, actions: Tensor, context: Context | None = None) -> State:
        """Return the states [batch, time, n] after `actions` [batch, time, actuator].

        A rollout that diverges is NaN throughout.

        Raises:
            ValueError: If `robot` is not the env's, or if `state` or `actions` has the wrong shape.
        """
        self.validate_robot(robot)
        state, actions = self.prepare_inputs(robot, state, actions)
        fields = {"qpos": state.qpos, "qvel": state.qvel} | ({} if state.act is None else {"act": state.act})
        initial_state = {key: _detach_to_float64(values).numpy() for key, values in fields.items()}
        controls = robot.controls(_detach_to_float64(actions)).numpy()
        sample_robot = robot if context is None or context.robot is None else context.robot
        results = []
        for rows, overrides in self._group_samples(sample_robot, len(controls)):
            self._model_writer.write(overrides)
            results.append(
                self._open_loop_simulator.run(
                    {key: initial_state[key][rows] for key in initial_state}, controls[rows]
                )
            )
        diverged = np.concatenate([result.diverged for result in results])
        states = {key: np.concatenate([result.states[key] for result in results]) for key in initial_state}
        for values in states.values():
            values[diverged] = np.nan
        return State(**{key: torch.from_numpy(values).to(state.qpos) for key, values in states.items()})

    def validate_robot(self, robot: Robot) -> None:
        """Raise a `ValueError` unless `robot` has the name of the env's robot."""
        if robot.name != self._robot_name:
            raise ValueError(
                f"This simulator is of {self._robot_name}, but was asked to step {robot.name}. "
                "Build a Simulator from that robot's env."
            )

    def _group_samples(self, robot: Robot, batch_size: int) -> list[tuple[slice, dict[str, np.ndarray]]]:
        """Return each run of consecutive samples with equal varying tensors, and those tensors."""
        shapes = get_parameter_shapes(robot.topology)
        tensors = {name: getattr(robot, name).expand(batch_size, *shapes[name]) for name in self._varies}
        starts = [
            row
            for row in range(batch_size if tensors else 1)
            if not row or not all(torch.equal(values[row - 1], values[row]) for values in tensors.values())
        ]
        return [
            (
                slice(start, end),
                {name: _detach_to_float64(values[start]).numpy() for name, values in tensors.items()},
            )
            for start, end in pairwise([*starts, batch_size])
        ]


def _detach_to_float64(values: Tensor) -> Tensor:
    return values.detach().cpu().double()


class ModelWriter:
    """Writes tensors of a `Robot` back to its MuJoCo model: gears, static body poses and terrain.

    Args:
        model: The model, which is modified in place.
        varies: The names of the tensors that will be written.

    Raises:
        ValueError: If a tensor in `varies` is not supported.
    """

    def __init__(self, model: mujoco.MjModel, varies: tuple[str, ...]) -> None:
        for name in varies:
            if not hasattr(self, f"_write_{name}"):
                raise ValueError(
                    f"This env's resets change the robot's {name}, but Simulator supports only gear, "
                    "frame_pose, geom_pose and terrain. Use a learned model."
                )
        self.model = model
        # For each static body: a geom's index in `geom_pose`, and the body's pose in that geom's frame.
        self._body_offsets: dict[int, tuple[int, Array]] = {}
        if "geom_pose" in varies:
            source = SourceModel(model)
            fields, geoms = read_geoms(source)
            body_poses = make_poses(source.data.xmat, source.data.xpos)
            for index, body in enumerate(model.geom_bodyid[geoms].tolist()):
                if body and source.body_owner[body] == WORLD and not model.body_parentid[body]:
                    geom_pose = _make_homogeneous(fields.arrays["geom_pose"][index])
                    self._body_offsets[body] = (
                        index,
                        np.linalg.solve(geom_pose, _make_homogeneous(body_poses[body])).astype(float),
                    )

    def write(self, overrides: Mapping[str, Array]) -> None:
        """Write `overrides`, which are unbatched tensors of `Robot` by name, to the model."""
        for name, values in overrides.items():
            getattr(self, f"_write_{name}")(values)

    def _write_gear(self, gear: Array) -> None:
        model = self.model
        for actuator, target in enumerate(model.actuator_trnid[:, 0]):
            kind = model.actuator_trntype[actuator]
            if matches_any_enum(kind, mujoco.mjtTrn.mjTRN_TENDON):
                wraps = model.tendon_adr[target] + np.arange(model.tendon_num[target])
                wraps = wraps[matches_any_enum(model.wrap_type[wraps], mujoco.mjtWrap.mjWRAP_JOINT)]
                dofs = model.jnt_dofadr[model.wrap_objid[wraps]]
                model.wrap_prm[wraps] = gear[actuator, dofs] / model.actuator_gear[actuator, 0]
            elif matches_any_enum(kind, mujoco.mjtTrn.mjTRN_JOINT):
                factors = gear[actuator, model.dof_jntid == target]
                model.actuator_gear[actuator, : len(factors)] = factors

    def _write_frame_pose(self, frame_pose: Array) -> None:
        """Frames have no effect on the dynamics."""

    def _write_geom_pose(self, geom_pose: Array) -> None:
        # Bodies are moved and not their geoms, whose bounding volumes are fixed when the model compiles.
        for body, (geom, offset) in self._body_offsets.items():
            pose = geom_pose[geom] @ offset
            self.model.body_pos[body] = pose[:, 3]
            mujoco.mju_mat2Quat(self.model.body_quat[body], pose[:, :3].flatten())

    def _write_terrain(self, terrain: Array) -> None:
        (field,) = self.model.geom_dataid[
            matches_any_enum(self.model.geom_type, mujoco.mjtGeom.mjGEOM_HFIELD)
        ]
        self.model.hfield_data[self.model.hfield_adr[field] :][: terrain.size] = terrain.ravel()


def _make_homogeneous(pose: Array) -> Array:
    return np.vstack([pose, [0, 0, 0, 1]])
