"""Domain randomization: another env's initial states and task, with perturbed physics."""

import copy
from dataclasses import replace
from functools import partial
from typing import Any, override

import mujoco
import numpy as np
import torch
from torch import Tensor

from gnrl.robot import Robot, State
from gnrl.robot.cache import KinematicTree
from gnrl.robot.coordinates import integrate_positions
from gnrl.task import Params, Task
from gnrl_envs.base import Action, Array, RobotEnv, evaluate_task_reward, evaluate_zero_reward
from gnrl_envs.description import robot_from_mujoco
from gnrl_envs.tasks.user_reward import NoReward, apply_sample_geometry
from gnrl_envs.variation.options import Variation
from gnrl_envs.variation.scaling import scale_dynamics, scale_lengths
from gnrl_envs.variation.springs import HiddenSprings

LENGTH_TENSORS = ("inertia", "body_pose", "anchor", "span_points", "geom_pose", "geom_size", "frame_pose")
"""The tensors of `Robot` that change with the bodies' lengths."""
CONSTANT_PREFIXES = (
    *("body_", "jnt_", "dof_", "geom_", "site_", "pair_", "eq_", "tendon_", "wrap_", "actuator_"),
    *("hfield_data", "bvh_aabb", "qpos"),
)
"""The prefixes of the arrays of `MjModel` that a reset or a variation may change."""


class VariedEnv(RobotEnv):
    """An env with randomized physics, of which only the lengths are observable. `make` creates it.

    Args:
        source: The env that provides the nominal robot, the initial states and the task.
        variation: The ranges of the randomization.
        seed: The seed of the initial states, the physical parameters and the sensor noise.

    Raises:
        ValueError: If `source` has a custom `step`, or if `variation` does not fit its robot.
    """

    def __init__(self, source: RobotEnv, variation: Variation, seed: int | None = None) -> None:
        if not source.supports_open_loop:
            raise ValueError(f"{source.task.name} has a custom step, which Variation does not support.")
        self.source = source
        self.variation = variation
        self.delay = variation.delay
        self.randomizes_physics = variation.system is None and bool(
            replace(variation, delay=0, position_noise=0, velocity_noise=0)
        )
        self._springs = HiddenSprings(source, variation) if variation.springs or variation.dampers else None
        self.model = self._springs.model if self._springs else copy.copy(source.model)
        self.model.opt = source.model.opt
        self.data = mujoco.MjData(self.model)
        self._constant_names = [
            name
            for name in dir(self.model)
            if name.startswith(CONSTANT_PREFIXES) and getattr(self.model, name).dtype.kind in "fbu"
        ]
        has_reward = not isinstance(source.task.reward, NoReward)
        super().__init__(
            source.robot.name,
            substeps=source.substeps,
            episode_steps=source.episode_steps,
            seed=seed,
            repeat=source.repeat,
            varies=tuple(dict.fromkeys(source.varies + LENGTH_TENSORS * (variation.length > 1))),
            reward_evaluator=evaluate_task_reward if has_reward else evaluate_zero_reward,
        )

    @override
    def get_nominal_robot(self) -> Robot:
        return self.source.robot

    @override
    def get_described_robot(self) -> Robot:
        return self._described_robot

    @override
    def check_model_edit(self) -> None:
        """Allow edits only during an episode, as hidden changes that last until the next reset."""
        if self._is_running:
            return
        raise ValueError(
            f"The model of {self._robot_name} was edited, but its variation overwrites the model at every "
            "reset. Make the change in the model file, or leave out the variation."
        )

    @override
    def find_moving_tensors(self) -> tuple[str, ...]:
        self.source.track_poses()
        return self.source.varies

    @override
    def make_task(self, params: Params) -> Task:
        task = replace(self.source.task, params=params)
        if self.variation.length == 1 or isinstance(task.reward, NoReward):
            return task
        functions: dict[str, Any] = {
            name: partial(_evaluate_on_resized_robot, self.source, name)
            for name in ("reward", "smooth_reward", "terminated")
            if getattr(task, name)
        }
        return replace(task, **functions)

    @override
    def read_params(self) -> dict[str, Array]:
        return self.source.read_params()

    @override
    def start_episode(self) -> None:
        source = self.source
        model = self.model
        source.np_random = self.np_random
        source.reset(options=self.reset_options)
        self._noise_rng = np.random.default_rng(self.np_random.integers(2**63))
        length_factors, self.hidden = self._sample_parameters()
        self._described_robot = source.robot
        described_model = source.model
        if self.variation.length > 1:
            described_model = copy.copy(described_model)
            scale_lengths(described_model, length_factors)
        if self.varies:
            self._described_robot = robot_from_mujoco(described_model, source.robot.name, source.data)
        self._copy_constants(described_model)
        scale_dynamics(model, self.hidden)
        if self._springs:
            self._springs.attach(self._described_robot, self.hidden["springs"], self.hidden["dampers"])
        mujoco.mj_setConst(model, self.data)
        mujoco.mj_resetData(model, self.data)
        for name in ("qpos", "qvel", "act", "mocap_pos", "mocap_quat"):
            getattr(self.data, name)[:] = getattr(source.data, name)
        self._action_queue: list[Action] = []

    @override
    def simulate(self, action: Action) -> None:
        self._action_queue = [*(self._action_queue or [action] * self.delay), action]
        super().simulate(self._action_queue.pop(0))

    @override
    def add_sensor_noise(
        self, states: dict[str, Array], rng: np.random.Generator | None = None
    ) -> dict[str, Array]:
        variation = self.variation
        if not (variation.position_noise or variation.velocity_noise):
            return states
        position_noise, velocity_noise = (rng or self._noise_rng).normal(size=(2, *states["qvel"].shape))
        qpos = torch.from_numpy(states["qpos"])
        # The noise is in the tangent space, so quaternions keep unit norm.
        noisy_qpos = integrate_positions(
            KinematicTree.get_or_build(self.robot, qpos),
            qpos,
            torch.from_numpy(variation.position_noise * position_noise),
        )
        return states | {
            "qpos": noisy_qpos.numpy(),
            "qvel": states["qvel"] + variation.velocity_noise * velocity_noise,
        }

    def _sample_parameters(self) -> tuple[Array, dict[str, Array]]:
        """Return the length factors [body] and the hidden parameters of an episode."""
        variation = self.variation
        topology = self.source.robot.topology
        rng = self.np_random if variation.system is None else np.random.default_rng(variation.system)
        body_count = len(topology.bodies)
        sizes = {
            "mass": body_count,
            "gear": topology.nu,
            "damping": topology.nv,
            "friction": 1,
            "length": body_count,
        }
        hidden = {name: getattr(variation, name) ** rng.uniform(-1, 1, size) for name, size in sizes.items()}
        if self._springs:
            counts = np.array([variation.springs, variation.dampers])
            hidden |= self._springs.sample(
                rng, *rng.integers(counts + 1) if self.randomizes_physics else counts
            )
        return hidden.pop("length"), hidden

    def _copy_constants(self, described_model: mujoco.MjModel) -> None:
        sites = np.setdiff1d(np.arange(self.model.nsite), self._springs.sites if self._springs else [])
        for name in self._constant_names:
            values = getattr(described_model, name)
            getattr(self.model, name)[sites if name.startswith("site_") else slice(len(values))] = values


def _evaluate_on_resized_robot(source: RobotEnv, function_name: str, *arguments: Any) -> Tensor:
    """Call the task's function `function_name` for the robot with the lengths that `params` holds."""
    state: State = arguments[0]
    params: Params = arguments[1 if function_name == "terminated" else 3]
    resized_env = copy.copy(source)
    resized_env.robot = apply_sample_geometry(source.robot, params, state.qpos.shape[:-1])
    return getattr(resized_env.make_task(source.task.params), function_name)(*arguments)
