"""Observation features that a dynamics model computes for a model-free agent."""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from gymnasium.spaces import Box
from jaxtyping import Float
from torch import Tensor, nn

import gnrl
from gnrl import Context, Episodes, Model
from gnrl.files import read_tensors, wrap_read_errors, write_tensors
from gnrl.hashing import Hashes, describe_changes, hash_reward, hash_robot
from gnrl.models import ForceGN
from gnrl.models.base import StepTiming
from gnrl.models.execution import ExecutionMode
from gnrl.models.force.features import squash
from gnrl.models.force.hooks import make_feature_hook
from gnrl.models.force.identification.prior import ContextPrior
from gnrl.nn import Normalizer
from gnrl.policy.inputs import MAX_INPUT_MAGNITUDE, PolicyInputs
from gnrl.robot import Robot
from gnrl.robot.robot import extract_robot_overrides
from gnrl.robot.servos import PositionServos
from gnrl.task import Task
from gnrl.task_state import TaskState, compute_step_rewards
from gnrl.training.control.calibration import select_evenly_spaced_steps
from gnrl_agents.sb3.reward_features import compute_reward_features
from gnrl_envs.base import RobotEnv
from gnrl_envs.tasks.user_reward import NoReward

FEATURE_NAMES = ("messages", "motion", "reward", "relations")
"""All features, in their order in an observation."""
FEATURES_FILE = "features.safetensors"
"""The file that holds the feature names and the normalization statistics."""
MAX_CALIBRATION_STATES = 512
"""Maximum number of states that the predicted features are normalized on."""


class RobotFeatures(nn.Module):
    """Maps states to flat observations: the normalized state, followed by the features in `names`.

    Call `calibrate` before use, or create it with `make_robot_features` or `load`.

    Args:
        env: Defines the robot, the task and the step duration.
        model: A gn model, or None for the state alone. It is copied, so later training has no effect here.
        names: A subset of `FEATURE_NAMES`. By default all that apply.
        compile: Whether the model runs as native kernels. None does so on a CPU.

    Attributes:
        data: The episodes that were passed to `calibrate`. They are not saved.

    Raises:
        ValueError: If `model` does not match `env`, or a feature is unknown or unavailable.
    """

    def __init__(
        self,
        env: RobotEnv,
        model: Model | None,
        names: Sequence[str] | None = None,
        compile: bool | None = None,
    ) -> None:
        super().__init__()
        self.robot = env.robot
        self.task = env.task
        self.step_timing = StepTiming(env.step_seconds, env.repeat)
        self.episode_seconds = env.step_seconds * env.episode_steps
        # A tuple keeps the model out of this module's `state_dict`. It is saved in its own file.
        self._model: tuple[ForceGN, ...] = ()
        if model is not None:
            self._model = (copy.deepcopy(validate_model(model, env)).requires_grad_(False),)
            self.model.execution_mode = ExecutionMode(compile)
        self.names = self._resolve_names(names)
        self.compile_flag = compile
        param_shapes = {name: tuple(values.shape) for name, values in self.task.params.items()}
        self.inputs = PolicyInputs(self.robot, param_shapes, self.task.gradual)
        self.scales = nn.ModuleDict()
        self.data: Episodes | None = None

    @property
    def model(self) -> ForceGN:
        """The frozen copy of the model. Raises ValueError if there is none."""
        if not self._model:
            raise ValueError("This env was augmented with no model. Pass one, or request some features.")
        return self._model[0]

    @property
    def infers_context(self) -> bool:
        """Whether the model identifies relations and constants that differ between episodes."""
        return bool(self._model) and self.model.window > self.model.memory_steps

    @property
    def prior(self) -> ContextPrior:
        """The context prior of the robot. It requires `infers_context`."""
        assert self.model.identifier is not None
        return self.model.identifier.get_prior(self.robot)

    @property
    def has_reward(self) -> bool:
        """Whether the task has a reward function."""
        return not isinstance(self.task.reward, NoReward)

    @property
    def predicted_names(self) -> list[str]:
        """The features in `names` that come from a model step, and that have a normalizer in `scales`."""
        return [name for name in self.names if name != "relations"]

    @property
    def observation_space(self) -> Box:
        """The space of the flat observations. It is complete only after `calibrate` or `load`."""
        size = self.inputs.size + sum(len(scale.get_buffer("mean")) for scale in self.scales.values())
        if "relations" in self.names:
            prior = self.prior
            size += prior.factors.numel() + prior.strengths.numel()
        return Box(-MAX_INPUT_MAGNITUDE, MAX_INPUT_MAGNITUDE, (size,), np.float32)

    def validate_env(self, env: RobotEnv) -> None:
        """Raise ValueError if `env` has another task, topology, step duration or reward."""
        if env.task.name != self.task.name or env.robot.topology != self.robot.topology:
            raise ValueError(f"The features are for {self.task.name}. Make new ones for {env.task.name}.")
        self.step_timing.validate_dt(env.step_seconds * env.repeat)
        if self.data is not None and self.has_reward and not self._has_same_reward(env.task, self.data):
            raise ValueError("The features are for another reward than this env's. Make new ones for it.")

    @torch.no_grad()
    def calibrate(self, data: Episodes) -> None:
        """Fit the normalizers of the state and of the predicted features to `data`.

        Raises:
            ValueError: If `data` has another topology, other task parameters or another step duration.
        """
        if data.robot.topology != self.robot.topology or data.params.keys() != self.task.params.keys():
            raise ValueError(f"The data is from {data.task}, not {self.task.name}. Collect it from this env.")
        self.step_timing.validate_dt(data.dt)
        self.data = data
        paths = select_evenly_spaced_steps(data, torch.device("cpu"))
        self.inputs.normalizer.fit(self.inputs.compute_raw_features(paths))
        if self.has_reward:
            self.inputs.detect_dependencies(self.task, paths, self.step_timing.repeat)
        else:
            self.inputs.reads.fill_(1)
        stride = math.ceil(len(paths.time) / MAX_CALIBRATION_STATES)
        task_state = self.init_memory(paths[::stride, 0])
        context = self.make_prior_context(len(task_state.time))
        for name, values in self.predict_features(task_state, context).items():
            self.scales[name] = Normalizer(values.shape[1]).fit(values)

    def init_memory(self, task_state: TaskState) -> TaskState:
        """Return the [batch] `task_state` with the model's memory for the start of an episode."""
        if not self._model or self.model.memory is None:
            return task_state
        memory = self.model.memory.make_initial(task_state.state.qvel, task_state.previous_action)
        return replace(task_state, state=replace(task_state.state, memory=memory))

    def update_memory(self, previous: TaskState, current: TaskState) -> TaskState:
        """Return the [batch] `current` with the memory of `previous`, advanced by the step between them."""
        memory = previous.state.memory
        if memory is not None:
            memory = self.model.update_memory(
                self.robot, previous.state.qvel, current.previous_action, memory
            )
        return replace(current, state=replace(current.state, memory=memory))

    def make_prior_context(self, batch_size: int) -> Context:
        """Return the prior mean as the context of `batch_size` episodes that have no history yet."""
        if not self.infers_context:
            return Context()
        prior = self.prior
        return prior.make_context(prior.get_mean_estimate().expand(batch_size)).map(torch.clone)

    def apply_robot_overrides(self, context: Context, task_state: TaskState) -> Context:
        """Return `context` with the per-episode robot parameters in `task_state.params`."""
        return replace(context, robot=self.robot.apply_overrides(task_state.params))

    @torch.no_grad()
    def forward(self, task_state: TaskState, context: Context) -> Float[Tensor, "batch feature"]:
        """Return the observations for the [batch] `task_state` and each episode's `context`."""
        predictions = self.predict_features(task_state, context)
        parts = [self.scales[name](values) for name, values in predictions.items()]
        if "relations" in self.names:
            parts.append(self.encode_context(context))
        if not parts:
            return self.inputs(task_state)
        features = squash(torch.cat(parts, 1)).nan_to_num().clamp(-MAX_INPUT_MAGNITUDE, MAX_INPUT_MAGNITUDE)
        return torch.cat([self.inputs(task_state), features], 1)

    def predict_features(self, task_state: TaskState, context: Context) -> dict[str, Tensor]:
        """Take one model step with zero motor commands and unchanged servo targets.

        Args:
            task_state: The [batch] states before the step.
            context: Each episode's context.

        Returns:
            An unnormalized [batch, size] tensor for each of `predicted_names`.
        """
        if not self.predicted_names:
            return {}
        robot = self.robot
        previous_action = task_state.previous_action
        idle_action = previous_action * PositionServos.get_or_build(robot, previous_action).is_servo
        next_state, outputs = self.model.step_with_hook(
            robot,
            task_state.state,
            idle_action,
            self.apply_robot_overrides(context, task_state),
            make_feature_hook(robot, idle_action),
        )
        features = {
            "messages": outputs["message_norms"].float(),
            "motion": next_state.qvel - task_state.state.qvel,
        }
        if "reward" in self.names:
            features["reward"] = compute_reward_features(
                robot,
                self.task.planning_reward,
                self.step_timing,
                task_state,
                idle_action,
                next_state,
                outputs["action_jacobian"].float(),
            )
        return {name: features[name] for name in self.predicted_names}

    def encode_context(self, context: Context) -> Float[Tensor, "batch feature"]:
        """Return the `relations` feature: the constants' log factors, then the pairs' strengths."""
        assert context.factors is not None
        if context.pairs is None or context.strengths is None:
            return context.factors
        # The shape is [batch, candidate pair, slot].
        is_in_slot = (self.prior.pairs[:, None] == context.pairs[:, None]).all(-1)
        return torch.cat([context.factors, (is_in_slot.float() @ context.strengths).flatten(1)], 1)

    def save(self, directory: str | Path) -> None:
        """Write `FEATURES_FILE` and the model's files to `directory`, replacing any that exist."""
        if self._model:
            self.model.save(directory, overwrite_run=True)
        header = {
            "task": self.task.name,
            "dt": self.step_timing.dt,
            "names": self.names,
            "has_model": bool(self._model),
            "hashes": hash_inputs(self.robot, self.task),
        }
        write_tensors(Path(directory) / FEATURES_FILE, "features", header, self.state_dict())

    @classmethod
    def load(
        cls, directory: str | Path, env: RobotEnv, compile: bool | None = None, transfer: bool = False
    ) -> RobotFeatures:
        """Load the features that `save` wrote.

        Args:
            directory: The directory that was passed to `save`.
            env: An env with the same task and step duration.
            compile: Whether the model runs as native kernels. None does so on a CPU.
            transfer: Whether to allow other robot parameters and another reward.

        Raises:
            ValueError: If a file is missing or invalid, or the features do not match `env`.
        """
        path = Path(directory) / FEATURES_FILE
        with wrap_read_errors(path, "features", "Make one with: gnrl agent ENV --out FOLDER"):
            header, tensors = read_tensors(path, "features")
            task_name = header["task"]
            dt = header["dt"]
            names = header["names"]
            has_model = header["has_model"]
        if task_name != env.task.name:
            raise ValueError(f"The features are for {task_name}, and not for {env.task.name}. Make that env.")
        StepTiming(env.step_seconds, round(dt / env.step_seconds)).validate_dt(env.step_seconds * env.repeat)
        hashes = hash_inputs(env.robot, env.task)
        saved_hashes = header.get("hashes", hashes)
        if not transfer and (changes := describe_changes(saved_hashes, hashes, ["reward.params"])):
            raise ValueError(
                f"The features in {directory} are for another env: {'; '.join(changes)}. "
                "Train a new agent, or pass transfer=True to use them anyway."
            )
        features = cls(env, gnrl.load(directory) if has_model else None, names, compile)
        remedy = "Make the env with the options that the agent was trained with."
        with wrap_read_errors(path, "features", remedy):
            for name in features.predicted_names:
                features.scales[name] = Normalizer(len(tensors[f"scales.{name}.mean"]))
            features.load_state_dict(tensors)
        return features

    @torch.no_grad()
    def _has_same_reward(self, task: Task, data: Episodes) -> bool:
        """Compare the rewards' values on `data`, because a copy of an env has a copy of its function."""
        if isinstance(task.reward, NoReward) or task.params.keys() != self.task.params.keys():
            return False
        paths = select_evenly_spaced_steps(data, torch.device("cpu"))
        expected = compute_step_rewards(self.task.reward, paths, 1)
        return expected.allclose(compute_step_rewards(task.reward, paths, 1), equal_nan=True)

    def _resolve_names(self, names: Sequence[str] | None) -> tuple[str, ...]:
        unmet_requirements = {} if self._model else dict.fromkeys(FEATURE_NAMES, "a model")
        if not self.has_reward:
            unmet_requirements["reward"] = "the reward as a function, which gnrl_envs.make and wrap take"
        if not self.infers_context:
            unmet_requirements["relations"] = (
                "a model with inference, trained on a robot that varies between episodes"
            )
        if names is None:
            return tuple(name for name in FEATURE_NAMES if name not in unmet_requirements)
        validate_feature_names(names)
        if unavailable_names := unmet_requirements.keys() & set(names):
            name = min(unavailable_names)
            raise ValueError(f"The feature {name} needs {unmet_requirements[name]}. Leave it out.")
        return tuple(name for name in FEATURE_NAMES if name in names)


def hash_inputs(robot: Robot, task: Task) -> Hashes:
    """Return the hashes of the robot and the reward that an agent is trained on."""
    return hash_robot(robot, extract_robot_overrides(task.params)) | hash_reward(task.reward)


def validate_feature_names(names: Sequence[str]) -> None:
    """Raise ValueError if one of `names` is not in `FEATURE_NAMES`."""
    if unknown_names := set(names) - set(FEATURE_NAMES):
        raise ValueError(
            f"A robot has no feature {min(unknown_names)!r}. Choose from: {', '.join(FEATURE_NAMES)}."
        )


def validate_model(model: Model, env: RobotEnv) -> ForceGN:
    """Return `model` bound to the robot of `env`.

    Raises:
        ValueError: If `model` is not a `ForceGN`, or is for another robot or step duration.
    """
    if not isinstance(model, ForceGN):
        raise ValueError(
            f"Features need a gn model, not {type(model).__name__}. Train one with gnrl.train(data)."
        )
    model.validate_robot(env.robot)
    bound_model = model.on(env.robot)
    bound_model.validate_dt(env.step_seconds * env.repeat)
    return bound_model
