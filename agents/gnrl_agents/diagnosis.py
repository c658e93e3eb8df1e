"""Ablations that show whether the model, the planner or the reward limits the return."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from torch import Tensor

from gnrl import Model
from gnrl.planning import DEFAULT_PLANNER, MPPI, Planner, get_planner
from gnrl.task_state import TaskState
from gnrl_agents.base import Agent
from gnrl_agents.evaluation import play
from gnrl_agents.mpc.controller import MPC
from gnrl_envs import RobotEnv, Simulator

Bottleneck = Literal["model", "planner", "reward", "none"]

BASELINE = "as given"
"""The trial with the caller's model, planner and options."""
SAMPLING = "mppi on the model"
"""The trial that replaces a gradient-based planner with MPPI."""
SIMULATOR = "on the simulator"
"""The trial that plans by sampling on the true dynamics."""
MORE_SEARCH = "with more search"
"""The simulator trial with `LARGE_PLANNER`."""
LONGER_HORIZON = "looking twice as far"
"""The simulator trial with twice the lookahead."""
TRUE_REWARD = "on the true reward"
"""The simulator trial without the task's smooth reward."""
IDLE = "doing nothing"
"""The trial with `IdleAgent`."""
LARGE_PLANNER = MPPI(samples=192, rounds=4)
"""A planner with four times the samples of the default MPPI."""
MIN_GAIN_FRACTION = 0.1
"""The fraction of the best return that a gain must exceed to count."""
ADVICE: dict[str, tuple[Bottleneck, str]] = {
    SIMULATOR: (
        "model",
        "The same search does better on the simulator. Train on more data, or use gnrl learn.",
    ),
    SAMPLING: ("planner", "Sampling does better on the same model. Use the mppi planner."),
    MORE_SEARCH: ("planner", "More search does better even on the simulator. Use more samples or rounds."),
    LONGER_HORIZON: (
        "planner",
        "Plans are too short even on the simulator. Increase the lookahead, or use gnrl learn.",
    ),
    TRUE_REWARD: (
        "reward",
        "Planning on the true reward does better than on the smooth reward. Change smooth_reward.",
    ),
}
"""The bottleneck and the remedy, by the trial with the largest gain."""


@dataclass(frozen=True)
class Diagnosis:
    """The result of `diagnose`.

    Attributes:
        returns: The mean return by trial, over the same initial states.
        culprit: The bottleneck that limits the return.
        advice: The suggested remedy.
    """

    returns: dict[str, float]
    culprit: Bottleneck
    advice: str

    @classmethod
    def from_returns(cls, returns: dict[str, float]) -> Diagnosis:
        """Attribute the bottleneck to the trial with the largest gain over its reference trial."""
        best_return = max(returns.values())
        min_gain = MIN_GAIN_FRACTION * abs(best_return)
        if best_return - returns[IDLE] <= min_gain:
            advice = (
                "No plan beats doing nothing. Unless that solves the task, reward getting closer to the goal."
            )
            return cls(returns, "reward", advice)
        model_return = max(returns[BASELINE], returns.get(SAMPLING, returns[BASELINE]))
        references = {SAMPLING: returns[BASELINE], SIMULATOR: model_return}
        default_reference = max(model_return, returns[SIMULATOR])
        gains = {
            trial: returns[trial] - references.get(trial, default_reference)
            for trial in ADVICE
            if trial in returns
        }
        best_trial = max(gains, key=gains.__getitem__)
        if gains[best_trial] <= min_gain:
            return cls(returns, "none", "No change raises the return by a tenth.")
        return cls(returns, *ADVICE[best_trial])


class IdleAgent(Agent):
    """Keeps motors off and servos at their initial position."""

    def compute_actions(self, envs: list[int], task_state: TaskState, is_new: list[bool]) -> Tensor:
        """Return the previous actions."""
        return task_state.previous_action


def diagnose(
    model: Model | Sequence[Model],
    make_envs: Callable[[], Sequence[RobotEnv]],
    planner: str | Planner = DEFAULT_PLANNER,
    *,
    progress: bool = False,
    **options: Any,
) -> Diagnosis:
    """Find what limits the return of MPC, by changing one component at a time.

    Args:
        model: The forward model, or an ensemble of them.
        make_envs: Returns new environments with the same seeds on every call.
        planner: A name from `gnrl.planning.PLANNERS`, or a planner.
        progress: Whether to show progress bars.
        **options: Keyword arguments of `MPC`.

    Raises:
        ValueError: If `MPC` rejects the arguments.
    """
    env = make_envs()[0]
    robot = env.robot
    task = env.task
    simulator = Simulator(env)
    planner = get_planner(planner)
    sampling_planner = MPPI() if planner.needs_gradients else planner
    baseline = MPC(model, robot, task, planner, **options)
    # The simulator needs no system identification, and its speed is not under test.
    simulator_options: dict[str, Any] = options | {"probe": 0, "deadline": None, "transfer": True}
    longer_options: dict[str, Any] = simulator_options | {"lookahead": 2 * baseline.horizon * simulator.dt}

    agents: dict[str, Agent] = {BASELINE: baseline}
    if planner.needs_gradients:
        agents[SAMPLING] = MPC(model, robot, task, sampling_planner, **options)
    agents[SIMULATOR] = MPC(simulator, robot, task, sampling_planner, **simulator_options)
    agents[MORE_SEARCH] = MPC(simulator, robot, task, LARGE_PLANNER, **simulator_options)
    agents[LONGER_HORIZON] = MPC(simulator, robot, task, sampling_planner, **longer_options)
    if task.smooth_reward is not None and baseline.policy is None:
        unshaped_task = replace(task, smooth_reward=None)
        agents[TRUE_REWARD] = MPC(simulator, robot, unshaped_task, sampling_planner, **simulator_options)
    agents[IDLE] = IdleAgent(robot, task, simulator.step_timing, simulator.device, None)
    return Diagnosis.from_returns(
        {trial: float(play(agent, make_envs(), progress).returns.mean()) for trial, agent in agents.items()}
    )
