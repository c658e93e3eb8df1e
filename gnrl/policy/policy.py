"""The actor and critic for one robot and one task, and their file format."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import torch
from jaxtyping import Float
from pydantic import Field, PositiveFloat, PositiveInt, TypeAdapter
from pydantic.dataclasses import dataclass
from torch import Tensor, nn

from gnrl.config import STRICT_CONFIG
from gnrl.files import (
    add_prefix,
    extract_prefixed,
    load_weights,
    read_tensors,
    wrap_read_errors,
    write_tensors,
)
from gnrl.hashing import (
    REVISED_FIELDS,
    Hashes,
    describe_changes,
    describe_robot_changes,
    hash_reward,
    hash_robot,
)
from gnrl.models.base import StepTiming
from gnrl.policy.inputs import PolicyInputs
from gnrl.policy.networks import make_dense_network, make_periodic_network
from gnrl.policy.reward import RewardHead
from gnrl.robot import Robot
from gnrl.robot.robot import extract_robot_overrides
from gnrl.robot.serialization import make_robot_header, restore_robot
from gnrl.robot.symmetry import is_free_floating
from gnrl.task import Task
from gnrl.task_state import TaskState

POLICY_FILE = "policy.safetensors"
"""The name of the policy's file in a run directory."""
VALUE_HORIZON_SECONDS = 2.5
"""The default effective horizon of the discount."""
MIN_VALUE_HORIZON_STEPS = 5
"""The shortest effective horizon of the discount, in model steps."""


def compute_discount(horizon_seconds: float, step_timing: StepTiming) -> float:
    """Return the discount factor per model step that has an effective horizon of `horizon_seconds`."""
    return 1 - 1 / max(horizon_seconds / step_timing.dt, MIN_VALUE_HORIZON_STEPS)


@dataclass(frozen=True, config=STRICT_CONFIG)
class PolicyConfig:
    """The architecture of a policy and the task that it is for.

    Attributes:
        task: The task's name.
        shapes: The shape of each task parameter.
        gradual: Whether a position servo's move is an increment of its target.
        step_seconds: Seconds per control step.
        repeat: Control steps per model step.
        discount: The discount factor per model step.
        width: Units per hidden layer.
        learns_reward: Whether the policy includes a learned reward.
        is_shaped: Whether the critic estimates the task's `smooth_reward`, if it has one.
        has_action_critic: Whether the critic is Q(state, move), as off-policy training needs, or V(state).
        is_egocentric: Whether the inputs include the heading-invariant features of a free-floating robot.
    """

    task: str
    shapes: dict[str, tuple[int, ...]]
    gradual: bool
    step_seconds: PositiveFloat
    repeat: PositiveInt
    discount: Annotated[float, Field(gt=0, lt=1)]
    width: Annotated[int, Field(ge=1, le=4096)]
    learns_reward: bool
    is_shaped: bool = True
    has_action_critic: bool = True
    is_egocentric: bool = False


class Policy(nn.Module):
    """A deterministic actor and its critic.

    The actor outputs *moves*: actions, or for a gradual task the increments of the servos' targets.

    Args:
        robot: The robot that the policy controls.
        config: The architecture and the task.

    Attributes:
        level: The offset of the rewards, which the critic's output is normalized by.
        spread: The scale of the rewards, which the critic's output is normalized by.
        reward: The learned reward, or None.
        reward_hashes: The hashes of the training reward, or None if the policy's file records none.
    """

    level: Tensor
    spread: Tensor

    def __init__(self, robot: Robot, config: PolicyConfig) -> None:
        super().__init__()
        actuator_count = robot.topology.nu
        self.robot = robot
        self.config = config
        self.step_timing = StepTiming(config.step_seconds, config.repeat)
        self.inputs = PolicyInputs(robot, config.shapes, config.gradual, config.is_egocentric)
        self.actor = make_dense_network(self.inputs.size, config.width, actuator_count)
        if config.has_action_critic:
            self.critic = make_dense_network(self.inputs.size + actuator_count, config.width, 1)
        else:
            self.critic = make_periodic_network(self.inputs.size, config.width, 1)
        self.reward = RewardHead(self.inputs, config.width) if config.learns_reward else None
        self.register_buffer("level", torch.zeros(()))
        self.register_buffer("spread", torch.ones(()))
        self.reward_hashes: Hashes | None = None

    @classmethod
    def from_task(
        cls,
        robot: Robot,
        task: Task,
        step_timing: StepTiming,
        width: int = 128,
        learns_reward: bool = False,
        value_horizon: float = VALUE_HORIZON_SECONDS,
        has_action_critic: bool = False,
    ) -> Policy:
        """Create an untrained policy. `value_horizon` is in seconds. `PolicyConfig` describes the rest."""
        shapes = {name: tuple(values.shape) for name, values in task.params.items()}
        discount = compute_discount(value_horizon, step_timing)
        flags = (learns_reward, task.smooth_reward is not None, has_action_critic, is_free_floating(robot))
        config = PolicyConfig(task.name, shapes, task.gradual, *step_timing, discount, width, *flags)
        policy = cls(robot, config)
        policy.reward_hashes = hash_reward(task.reward)
        return policy

    @property
    def value_horizon_steps(self) -> float:
        """The effective horizon of the discount, in control steps."""
        return self.step_timing.repeat / (1 - self.config.discount)

    def forward(self, task_state: TaskState) -> Float[Tensor, "*batch action"]:
        """Return the actor's moves, in [-1, 1]."""
        return self.actor(self.inputs(task_state)).tanh()

    def value(self, task_state: TaskState) -> Float[Tensor, "*batch"]:
        """Return the critic's estimate of the actor's discounted sum of planning rewards."""
        return self.compute_value(self.inputs(task_state))

    def compute_value(self, features: Float[Tensor, "*batch input"]) -> Float[Tensor, "*batch"]:
        """Return `value`, given the result of `inputs`."""
        return (self.level + self.spread * self.compute_normalized_value(features)) * self.value_horizon_steps

    def compute_normalized_value(self, features: Float[Tensor, "*batch input"]) -> Float[Tensor, "*batch"]:
        """Return the critic's output for the actor's moves: a weighted mean of normalized rewards."""
        if self.config.has_action_critic:
            features = torch.cat([features, self.actor(features).tanh()], -1)
        return self.critic(features)[..., 0]

    def make_planning_task(self, task: Task) -> Task:
        """Return `task` with the planning reward that the critic estimates: learned, shaped or true."""
        if self.reward is not None:
            return self.reward.replace_task_reward(task)
        return task if self.config.is_shaped else replace(task, smooth_reward=None)

    def validate_task(self, robot: Robot, task: Task, transfer: bool = False) -> None:
        """Check that the policy was trained for this robot and task.

        Args:
            robot: The robot to control.
            task: Its task. The values of its parameters may differ, since they are inputs of the policy.
            transfer: Whether the robot's parameters and the reward's source may differ.

        Raises:
            ValueError: If something differs. The message names it.
        """
        shapes = {name: tuple(values.shape) for name, values in task.params.items()}
        config = self.config
        if (self.robot.topology, config.task, config.shapes) != (robot.topology, task.name, shapes):
            raise ValueError(
                f"The policy was learned for {config.task}, and this is another task or robot: {task.name}. "
                "Plan without it, or learn one with: gnrl learn"
            )
        if transfer:
            return
        self.validate_robot(robot)
        current_hashes = {} if task.reward is self.reward else hash_reward(task.reward)
        if self.reward_hashes and current_hashes:
            changes = describe_changes(self.reward_hashes, current_hashes, ignored=["reward.params"])
            if changes:
                raise ValueError(
                    f"The policy was learned for another reward: {'; '.join(changes)}. "
                    "Learn a new one, or pass transfer=True to use it anyway."
                )

    def validate_robot(self, robot: Robot) -> None:
        """Raise ValueError if `robot` differs from the policy's in a field that resets do not randomize."""
        ignored_fields = [*extract_robot_overrides(self.config.shapes)]
        if self.reward_hashes is None:
            ignored_fields += REVISED_FIELDS
        if changes := describe_robot_changes(self.robot, robot, ignored_fields):
            raise ValueError(
                f"The policy was learned for another version of {self.robot.name}: {'; '.join(changes)}. "
                "Learn a new one, or add --transfer (transfer=True in Python) to use it anyway."
            )

    def save(self, directory: str | Path) -> None:
        """Write the policy and its robot to `POLICY_FILE` in `directory`, atomically."""
        header = {
            "config": asdict(self.config),
            "robot": make_robot_header(self.robot),
            "robot_hashes": hash_robot(self.robot, extract_robot_overrides(self.config.shapes)),
            "reward_hashes": self.reward_hashes,
        }
        tensors = add_prefix("weights", self.state_dict()) | add_prefix("robot", self.robot.tensors())
        write_tensors(Path(directory) / POLICY_FILE, "policy", header, tensors)


def load_policy(path: str | Path, device: str | torch.device = "cpu") -> Policy:
    """Load a saved policy in evaluation mode.

    Args:
        path: The policy's file, or the directory that holds it.
        device: The device to load it onto.

    Raises:
        OSError: If the file is missing or cannot be read.
        ValueError: If it is damaged or is not a policy.
    """
    path = Path(path)
    if not path.is_file():
        path /= POLICY_FILE
    with (
        wrap_read_errors(path, "policy", "Make one with: gnrl learn ENV --out FOLDER"),
        torch.random.fork_rng(),
    ):
        header, tensors = read_tensors(path, "policy")
        robot = restore_robot(header["robot"], extract_prefixed("robot", tensors))
        policy = Policy(robot, TypeAdapter(PolicyConfig).validate_python(header["config"]))
        load_weights(policy, extract_prefixed("weights", tensors))
        policy.reward_hashes = TypeAdapter(Hashes | None).validate_python(header.get("reward_hashes"))
    return policy.to(device).eval()
