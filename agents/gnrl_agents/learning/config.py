"""Configuration of `learn` and `learn_offline`. The defaults are the same for every task."""

import math
from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from pydantic.dataclasses import dataclass

from gnrl import Robot
from gnrl.config import STRICT_CONFIG
from gnrl.models import ModelConfig
from gnrl.models.force.model import is_stiff
from gnrl.models.registry import make_model_config
from gnrl.policy.policy import VALUE_HORIZON_SECONDS
from gnrl.training.control import PolicyTraining

MAX_STIFF_SUBSTEP_SECONDS = 0.025
"""Maximum substep for a stiff robot. A policy gains more from extra rollouts than from a finer model."""
POLICY_UPDATES = 1000
"""The default number of critic updates in a round."""
MAX_FULL_UPDATE_DOFS = 40
"""Beyond this many dofs, the default falls with their square, as the cost of a model step rises."""
ACTION_SECONDS = 0.04
"""The default duration of an action."""


def choose_repeat(step_seconds: float) -> int:
    """Return the number of control steps of `step_seconds` whose duration is nearest to `ACTION_SECONDS`."""
    return max(round(ACTION_SECONDS / step_seconds), 1)


def choose_policy_updates(robot: Robot) -> int:
    """Return the default number of critic updates in a round for `robot`."""
    return math.ceil(POLICY_UPDATES * min(MAX_FULL_UPDATE_DOFS / robot.topology.nv, 1) ** 2)


@dataclass(frozen=True, config=STRICT_CONFIG)
class LearnConfig:
    """Configuration of `learn`."""

    steps: Annotated[int, Field(ge=1, le=10_000_000)] = 25_000
    """Total control steps, including those with random actions."""
    round_steps: PositiveInt = 2_500
    """Control steps collected per round, capped at half of `steps`. The first round's actions are random."""
    episode_length: PositiveInt = 100
    """Actions per collected episode. Shorter episodes cover more start states and targets."""
    model: str | ModelConfig = "gn"
    """The name or the configuration of the dynamics model."""
    infer: bool = False
    """Whether a gn model that is given by name has memory, and infers relations and constants."""
    members: Annotated[int, Field(ge=1, le=16)] = 1
    """Number of models in the ensemble."""
    model_updates: PositiveInt | None = None
    """Model updates per round, tripled in the first. By default 15% of those in the model's recipe."""
    policy_updates: PositiveInt | None = None
    """Critic updates per round. By default 1,000, and fewer for a robot with more than 40 dofs."""
    policy: PolicyTraining = PolicyTraining()
    """The hyperparameters of the actor and the critic."""
    learn_reward: bool = False
    """Whether to learn the reward from recorded rewards. Always done if the task has no reward function."""
    planner: str | None = "guided"
    """The planner for evaluation. With None, the policy alone collects data and is evaluated."""
    lookahead: PositiveFloat | None = None
    """Planning horizon in seconds."""
    replan_every: PositiveInt = 2
    """Actions between plans in evaluation, capped at the horizon. The policy gives feedback in between."""
    evaluations: tuple[PositiveInt, ...] = (10_000,)
    """Control step counts at which the planner is evaluated on two episodes."""
    episodes: Annotated[int, Field(ge=1, le=1000)] = 5
    """Number of episodes in the final evaluation."""
    seed: NonNegativeInt = 0
    """Seeds collection, training and evaluation."""
    shaped_reward: bool = False
    """Whether to learn from the task's `smooth_reward`, if it has one, instead of its own reward."""
    value_horizon: PositiveFloat = VALUE_HORIZON_SECONDS
    """The effective horizon of the critic's discount, in seconds."""

    def get_round_ends(self) -> list[int]:
        """Return the cumulative number of control steps at the end of each round, in increasing order."""
        round_steps = min(self.round_steps, math.ceil(self.steps / 2))
        evaluation_steps = (step for step in self.evaluations if round_steps < step < self.steps)
        return sorted({*range(round_steps, self.steps, round_steps), *evaluation_steps, self.steps})

    def make_model_config(self, robot: Robot, dt: float) -> ModelConfig:
        """Return the model architecture for `robot` and a model step of `dt` seconds."""
        if self.model != "gn":
            return make_model_config(self.model)
        substeps = math.ceil(dt / MAX_STIFF_SUBSTEP_SECONDS - 1e-6) if is_stiff(robot) else None
        overrides = {} if self.infer else {"memory": 0, "relations": 0, "identify": False}
        return make_model_config("gn", substeps=substeps, **overrides)


@dataclass(frozen=True, config=STRICT_CONFIG)
class OfflineConfig:
    """Configuration of `learn_offline`."""

    rounds: Annotated[int, Field(ge=1, le=10_000)] = 10
    """Number of rounds. Each records start states in the model with the latest policy, and trains on them."""
    policy_updates: PositiveInt | None = None
    """Critic updates per round. By default 1,000, and fewer for a robot with more than 40 dofs."""
    policy: PolicyTraining = PolicyTraining()
    """The hyperparameters of the actor and the critic."""
    seed: NonNegativeInt = 0
    """Seeds the start states and training."""
    shaped_reward: bool = False
    """Whether to learn from the task's `smooth_reward`, if it has one, instead of its own reward."""
    value_horizon: PositiveFloat = VALUE_HORIZON_SECONDS
    """The effective horizon of the critic's discount, in seconds."""
