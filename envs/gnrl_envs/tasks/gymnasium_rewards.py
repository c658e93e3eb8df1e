"""The rewards and terminations of Gymnasium's MuJoCo v5 envs in torch, with each env's own weights.

They differ from the originals in two ways. Contact costs (Ant and the Humanoids) are omitted, since contact
forces are not a function of the state. Body positions are computed from the state, whereas Gymnasium's lag it
by up to one physics step.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gnrl.robot import Frames, Robot, State
from gnrl.task import Params
from gnrl_envs.base import Array

HEALTH_SMOOTHING = 0.04
"""The width of the sigmoid that replaces each health bound in the smooth reward, in meters or radians."""


@dataclass(frozen=True)
class HealthCriterion:
    """Gymnasium's `is_healthy`: called on a state, it returns whether all bounds hold."""

    bounds: dict[int, tuple[float, float]]
    """The open interval for each bounded index of `qpos`."""
    state_range: tuple[float, float] | None = None
    """The open interval for all of `qpos[2:]` and `qvel`."""

    def __call__(self, state: State) -> Tensor:
        healthy = (self._compute_margins(state) > 0).all(-1)
        if self.state_range is None:
            return healthy
        (low, high) = self.state_range
        values = torch.cat([state.qpos[..., 2:], state.qvel], -1)
        return healthy & ((low < values) & (values < high)).all(-1)

    def compute_smooth_health(self, state: State) -> Tensor:
        """Return a differentiable approximation [...] of the criterion, in (0, 1)."""
        return (self._compute_margins(state) / HEALTH_SMOOTHING).sigmoid().prod(-1)

    def is_unhealthy(self, state: State, params: Params) -> Tensor:
        """Return whether `state` violates a bound. This is the task's termination."""
        return ~self(state)

    def _compute_margins(self, state: State) -> Tensor:
        values = state.qpos[..., list(self.bounds)]
        low, high = values.new_tensor(list(self.bounds.values())).T
        return torch.cat([values - low, high - values], -1)


@dataclass(frozen=True)
class LocomotionReward:
    """The speed of `position` along x, minus a control cost, plus a bonus for being healthy."""

    robot: Robot
    position: Callable[[Robot, State], Tensor]
    speed_weight: float
    """The reward per meter of displacement in one control step."""
    control_weight: float
    health: Callable[[State], Tensor] | None = None
    health_weight: float = 0.0

    def __call__(self, before: State, action: Tensor, after: State, params: Params, time: Tensor) -> Tensor:
        displacement = self.position(self.robot, after) - self.position(self.robot, before)
        reward = self.speed_weight * displacement - self.control_weight * _compute_control_cost(
            self.robot, action
        )
        return reward if self.health is None else reward + self.health_weight * self.health(after).to(reward)


def _compute_control_cost(robot: Robot, action: Tensor) -> Tensor:
    return robot.controls(action).square().sum(-1)


def _get_root_x(robot: Robot, state: State) -> Tensor:
    return state.qpos[..., 0]


def _compute_body_x(name: str, robot: Robot, state: State) -> Tensor:
    return Frames(robot, state).position("body", name)[..., 0]


def _compute_com_x(robot: Robot, state: State) -> Tensor:
    return Frames(robot, state).com()[..., 0]


def _make_locomotion_fields(
    env: Any, robot: Robot, position: Callable[[Robot, State], Tensor], health: HealthCriterion | None = None
) -> dict[str, Any]:
    make_reward = partial(
        LocomotionReward, robot, position, env._forward_reward_weight / env.dt, env._ctrl_cost_weight
    )
    if health is None:
        return {"reward": make_reward()}
    return {
        "reward": make_reward(health, env._healthy_reward),
        "smooth_reward": make_reward(health.compute_smooth_health, env._healthy_reward),
        "terminated": health.is_unhealthy if env._terminate_when_unhealthy else None,
    }


def _make_ant_fields(env: Any, robot: Robot) -> dict[str, Any]:
    position = partial(_compute_body_x, env.model.body(env._main_body).name)
    return _make_locomotion_fields(env, robot, position, HealthCriterion({2: env._healthy_z_range}))


def _make_humanoid_fields(env: Any, robot: Robot) -> dict[str, Any]:
    return _make_locomotion_fields(env, robot, _compute_com_x, HealthCriterion({2: env._healthy_z_range}))


def _make_planar_walker_fields(env: Any, robot: Robot) -> dict[str, Any]:
    bounds = {1: env._healthy_z_range, 2: env._healthy_angle_range}
    return _make_locomotion_fields(
        env, robot, _get_root_x, HealthCriterion(bounds, getattr(env, "_healthy_state_range", None))
    )


@dataclass(frozen=True)
class StandupReward:
    """1, plus the weighted height of the root, minus a control cost."""

    robot: Robot
    height_weight: float
    control_weight: float

    def __call__(self, before: State, action: Tensor, after: State, params: Params, time: Tensor) -> Tensor:
        return (
            1
            + self.height_weight * after.qpos[..., 2]
            - self.control_weight * _compute_control_cost(self.robot, action)
        )


def _make_standup_fields(env: Any, robot: Robot) -> dict[str, Any]:
    # The original takes a weight for the height and never uses it.
    return {"reward": StandupReward(robot, 1 / env.model.opt.timestep, env._ctrl_cost_weight)}


# The angle in radians at which InvertedPendulum terminates.
MAX_POLE_ANGLE = 0.2
# InvertedPendulum's health criterion.
POLE_HEALTH = HealthCriterion({1: (-MAX_POLE_ANGLE, MAX_POLE_ANGLE)})


def _compute_pendulum_reward(
    before: State, action: Tensor, after: State, params: Params, time: Tensor
) -> Tensor:
    return POLE_HEALTH(after).to(after.qpos)


def _compute_smooth_pendulum_reward(
    before: State, action: Tensor, after: State, params: Params, time: Tensor
) -> Tensor:
    """Penalize the angle and the cart's offset. The reward is positive, so that termination costs."""
    cart, angle = after.qpos.unbind(-1)
    return 1 / (1 + (angle / MAX_POLE_ANGLE).square() + cart.square())


def _make_pendulum_fields(env: Any, robot: Robot) -> dict[str, Any]:
    return {
        "reward": _compute_pendulum_reward,
        "smooth_reward": _compute_smooth_pendulum_reward,
        "terminated": POLE_HEALTH.is_unhealthy,
    }


@dataclass(frozen=True)
class DoublePendulumReward:
    """A bonus for being upright, minus costs on the tip's position and the hinge velocities."""

    robot: Robot
    health_weight: float

    def __call__(self, before: State, action: Tensor, after: State, params: Params, time: Tensor) -> Tensor:
        x, _, z = self._compute_tip_position(after).unbind(-1)
        velocity_cost = 1e-3 * after.qvel[..., 1].square() + 5e-3 * after.qvel[..., 2].square()
        return self.health_weight * (z > 1).to(z) - 0.01 * x.square() - (z - 2).square() - velocity_cost

    def has_fallen(self, state: State, params: Params) -> Tensor:
        """Return whether the tip is at most 1 m high. This is the task's termination."""
        return self._compute_tip_position(state)[..., 2] <= 1

    def _compute_tip_position(self, state: State) -> Tensor:
        return Frames(self.robot, state).position("site", "tip")


def _make_double_pendulum_fields(env: Any, robot: Robot) -> dict[str, Any]:
    reward = DoublePendulumReward(robot, env._healthy_reward)
    return {"reward": reward, "terminated": reward.has_fallen}


@dataclass(frozen=True)
class ReachingReward:
    """Minus the distances from `body` to the parameter `target` and to `hand`, and a control cost."""

    robot: Robot
    body: str
    distance_weight: float
    control_weight: float
    hand: str | None = None
    hand_weight: float = 0.0

    def __call__(self, before: State, action: Tensor, after: State, params: Params, time: Tensor) -> Tensor:
        frames = Frames(self.robot, after)
        position = frames.position("body", self.body)
        cost = self.distance_weight * (position - params["target"].to(position)).norm(dim=-1)
        if self.hand is not None:
            cost = cost + self.hand_weight * (position - frames.position("body", self.hand)).norm(dim=-1)
        return -cost - self.control_weight * _compute_control_cost(self.robot, action)


def _make_reacher_fields(env: Any, robot: Robot) -> dict[str, Any]:
    return {"reward": ReachingReward(robot, "fingertip", env._reward_dist_weight, env._reward_control_weight)}


def _make_pusher_fields(env: Any, robot: Robot) -> dict[str, Any]:
    weights = env._reward_dist_weight, env._reward_control_weight
    return {"reward": ReachingReward(robot, "object", *weights, "tips_arm", env._reward_near_weight)}


@dataclass(frozen=True)
class GymnasiumTaskSpec:
    """The torch rewards and the recommended planner settings of one Gymnasium env."""

    module: str
    """The module of the env's class, within `gymnasium.envs.mujoco`."""
    make_functions: Callable[[Any, Robot], dict[str, Any]]
    """(env, robot) -> the rewards and the termination, as fields of `Task`."""
    repeat: int
    """The recommended action repeat, in control steps."""
    lookahead: float
    """The recommended planning horizon, in seconds."""
    goal: str | None = None
    """A body on slides that marks the goal. A learned model would let it drift, so it is a parameter."""

    def read_params(self, env: Any) -> dict[str, Array]:
        """Return the goal's position [3] and radius [1] in the unwrapped `env`, if it has a goal."""
        if self.goal is None:
            return {}
        radius = env.model.geom_size[env.model.body(self.goal).geomadr, 0]
        return {"target": env.data.body(self.goal).xpos.copy(), "target_radius": radius}

    def get_task_fields(self, env: Any, robot: Robot) -> dict[str, Any]:
        """Return the keyword arguments of `Task` for `env` and `robot`, except its name and parameters."""
        return self.make_functions(env, robot) | {"repeat": self.repeat, "lookahead": self.lookahead}


_make_root_speed_fields = partial(_make_locomotion_fields, position=_get_root_x)
# The specification of each standard env, by Gymnasium id.
GYMNASIUM_TASK_SPECS = {
    "Ant-v5": GymnasiumTaskSpec("ant_v5", _make_ant_fields, 1, 0.6),
    "HalfCheetah-v5": GymnasiumTaskSpec("half_cheetah_v5", _make_root_speed_fields, 1, 0.6),
    "Hopper-v5": GymnasiumTaskSpec("hopper_v5", _make_planar_walker_fields, 4, 0.64),
    "Humanoid-v5": GymnasiumTaskSpec("humanoid_v5", _make_humanoid_fields, 2, 0.6),
    "HumanoidStandup-v5": GymnasiumTaskSpec("humanoidstandup_v5", _make_standup_fields, 2, 0.6),
    "InvertedDoublePendulum-v5": GymnasiumTaskSpec(
        "inverted_double_pendulum_v5", _make_double_pendulum_fields, 1, 0.8
    ),
    "InvertedPendulum-v5": GymnasiumTaskSpec("inverted_pendulum_v5", _make_pendulum_fields, 1, 0.8),
    "Pusher-v5": GymnasiumTaskSpec("pusher_v5", _make_pusher_fields, 2, 1.5, goal="goal"),
    "Reacher-v5": GymnasiumTaskSpec("reacher_v5", _make_reacher_fields, 1, 0.4, goal="target"),
    "Swimmer-v5": GymnasiumTaskSpec("swimmer_v5", _make_root_speed_fields, 2, 2.0),
    "Walker2d-v5": GymnasiumTaskSpec("walker2d_v5", _make_planar_walker_fields, 4, 0.64),
}


def find_task_spec(env: Any) -> GymnasiumTaskSpec | None:
    """Return the specification of a standard env, or None for other classes, subclasses included."""
    by_module = {f"gymnasium.envs.mujoco.{spec.module}": spec for spec in GYMNASIUM_TASK_SPECS.values()}
    return by_module.get(type(env).__module__)
