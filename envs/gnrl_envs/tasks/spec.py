"""Task specifications, which become a `Task` when bound to a robot, and their parameter readers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from gnrl.robot import Robot, State
from gnrl.task import Params, Task

Score = Callable[[Robot, State, Tensor, Params], Tensor]
"""(robot, state, action, params) -> the [...] reward for reaching `state` by `action` [..., actuator]."""
Arrays = dict[str, np.ndarray]
"""Task parameters, by name."""


def read_no_params(physics: Any) -> Arrays:
    """Return the parameters of a task that has none."""
    return {}


def read_target_geom(physics: Any) -> Arrays:
    """Return the [3] position and [1] radius of the geom "target", as "target" and "target_radius"."""
    target = physics.model.ptr.geom("target")
    return {"target": target.pos.copy(), "target_radius": target.size[:1].copy()}


def read_target_site(physics: Any) -> Arrays:
    """Return the [3] position and [1] radius of the site "target", as "target" and "target_radius"."""
    radius = physics.model.ptr.site("target").size[:1].copy()
    return read_site_positions(physics, target="target") | {"target_radius": radius}


def read_site_positions(physics: Any, **sites: str) -> Arrays:
    """Return each site's [3] world position. `sites` maps parameter names to site names."""
    return {key: physics.data.ptr.site(site).xpos.copy() for key, site in sites.items()}


def compute_target_offset(point: Tensor, params: Params, key: str = "target") -> Tensor:
    """Return `point` [..., 3] minus the position `params[key]`, in the dtype and on the device of `point`."""
    return point - params[key].to(point)


def get_target_radius(params: Params, reference: Tensor) -> Tensor:
    """Return the [...] target radius, in the dtype and on the device of `reference`."""
    return params["target_radius"][..., 0].to(reference)


@dataclass(frozen=True)
class TaskSpec:
    """The definition of a task, independent of any `Robot` instance."""

    reward: Score
    """The true reward, which scores episodes."""
    smooth_reward: Score | None
    """A shaped reward for planners, with a gradient where `reward` is flat. None if none is needed."""
    repeat: int
    """The recommended action repeat, in control steps."""
    lookahead: float
    """The recommended planning horizon, in seconds."""
    params: Callable[[Any], Arrays] = read_no_params
    """Reads the episode's task parameters from dm_control's physics after a reset."""
    varies: tuple[str, ...] = ()
    """The tensors of `Robot` that resets change. Each is observed as the parameter `robot_<tensor>`."""
    terminated: Callable[[Robot, State, Params], Tensor] | None = None
    """(robot, state, params) -> whether `state` ends the episode."""

    def bind(self, name: str, robot: Robot, params: Params) -> Task:
        """Return the `Task` called `name`, with parameters `params` and rewards evaluated on `robot`."""
        return Task(
            name,
            reward=BoundReward(self.reward, robot),
            smooth_reward=BoundReward(self.smooth_reward, robot) if self.smooth_reward else None,
            terminated=partial(self.terminated, robot) if self.terminated else None,
            params=params,
            repeat=self.repeat,
            lookahead=self.lookahead,
        )


@dataclass(frozen=True, eq=False)
class BoundReward:
    """A score with the signature of `Task.reward`. No suite reward depends on `before` or `time`."""

    score: Score
    robot: Robot
    is_pure: ClassVar[bool] = True
    """It reads only its arguments and `robot`, so its kernel is compared with it only once."""

    def __call__(self, before: State, action: Tensor, after: State, params: Params, time: Tensor) -> Tensor:
        return self.score(self.robot, after, action, params)
