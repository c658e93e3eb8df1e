"""Collection of training data under random actions."""

import math
import os

import gymnasium
import mujoco
import numpy as np
from tqdm import tqdm

from gnrl.data import Episodes
from gnrl_envs.backends.robot_file import RobotFileEnv
from gnrl_envs.base import Array, RobotEnv, unwrap_robot_env
from gnrl_envs.collection.action_scaling import ActionScale, calibrate_action_scale
from gnrl_envs.collection.episode_generator import EpisodeGenerator
from gnrl_envs.output_suppression import suppress_mujoco_warnings
from gnrl_envs.validation import validate_integer
from gnrl_envs.variation import VariedEnv

# The limit on the control steps of one call.
MAX_STEPS = 50_000_000
# The limit on the control steps of one episode, all of whose physics steps are in memory at once.
MAX_EPISODE_STEPS = 100_000
# The actions in each episode of a trial that calibrates the action scale.
TRIAL_EPISODE_LENGTH = 75
# The actions in one such trial.
TRIAL_ACTION_COUNT = 4 * TRIAL_EPISODE_LENGTH


def collect(
    env: gymnasium.Env,
    steps: int,
    *,
    repeat: int | None = None,
    seed: int | None = None,
    episode_length: int = 150,
    past_termination: bool = False,
    rewards: bool = False,
    threads: int | None = None,
    progress: bool = False,
) -> Episodes:
    """Collect episodes under smooth random actions.

    A copy of the unwrapped env is simulated, so a running episode is unaffected and wrappers are ignored.

    Args:
        env: An env from `make` or `wrap`.
        steps: The budget of control steps, at most 50 million.
        repeat: The control steps for which each action is held. By default, the env's.
        seed: The seed of the initial states and actions. By default, it is drawn from the env's generator.
        episode_length: The maximum number of actions in an episode.
        past_termination: Whether an episode continues after the action during which the task terminates.
        rewards: Whether to record the env's rewards, which is slower.
        threads: The thread count, which has no effect on the data. By default, one per core.
        progress: Whether to show a progress bar.

    Returns:
        The episodes that did not diverge. `dropped` counts the others. `dropped_steps` counts their control
        steps and, for a robot file, those that calibrated the scale of the actions.

    Raises:
        ValueError: If an argument is out of range, or if every episode diverges.
    """
    env = unwrap_robot_env(env)
    repeat = env.repeat if repeat is None else validate_integer("repeat", repeat, 1, env.episode_steps)
    action_count, max_length = _compute_action_budget(steps, repeat, episode_length)
    seed = int(env.np_random.integers(2**63)) if seed is None else validate_integer("seed", seed, 0)
    thread_count = (os.cpu_count() or 1) if threads is None else validate_integer("threads", threads, 1)

    episodes = []
    dropped_count = 0
    progress_bar = tqdm(total=action_count * repeat, desc="collect", unit="step", disable=not progress)
    with progress_bar, suppress_mujoco_warnings():
        action_scale, trial_steps = _select_action_scale(env)
        generator = EpisodeGenerator(
            env, seed, repeat, action_scale, past_termination=past_termination, record_rewards=rewards
        )
        for episode in generator.generate_episodes(action_count, max_length, thread_count):
            if episode.states:
                episodes.append(episode)
            else:
                dropped_count += 1
            progress_bar.update(len(episode.actions) * repeat)
    if not episodes:
        raise ValueError(
            f"All {dropped_count} episodes of {env.task.name} diverged. "
            "Lower the model's timestep, stiffness or actuator gains."
        )

    first = episodes[0]
    lengths = np.array([len(episode.actions) for episode in episodes], dtype=np.int64)
    terminated = np.array([episode.terminated for episode in episodes])
    states = {key: np.concatenate([episode.states[key] for episode in episodes]) for key in first.states}
    states = generator.env.add_sensor_noise(states, generator.env.np_random)
    return Episodes(
        robot=env.robot,
        task=env.task.name,
        step_seconds=env.step_seconds,
        repeat=repeat,
        qpos=states["qpos"],
        qvel=states["qvel"],
        act=states.get("act"),
        actions=np.concatenate([episode.actions for episode in episodes]),
        lengths=lengths,
        params={key: np.stack([episode.params[key] for episode in episodes]) for key in first.params},
        hidden={key: np.stack([episode.hidden[key] for episode in episodes]) for key in first.hidden},
        terminated=terminated if terminated.any() else None,
        rewards=np.concatenate([episode.rewards for episode in episodes]) if rewards else None,
        dropped=dropped_count,
        dropped_steps=(action_count - int(lengths.sum())) * repeat + trial_steps,
    )


def _compute_action_budget(steps: int, repeat: int, episode_length: int) -> tuple[int, int]:
    """Return the total action count and the maximum per episode, which leaves an episode for validation."""
    action_count = validate_integer("steps", steps, 1, MAX_STEPS) // repeat
    if action_count < 2:
        raise ValueError(
            f"steps={steps} is too few for two episodes at repeat={repeat}. Collect at least {2 * repeat}."
        )
    max_length = validate_integer("episode_length", episode_length, 1, MAX_EPISODE_STEPS // repeat)
    return action_count, min(max_length, math.ceil(action_count / 2))


def _select_action_scale(env: RobotEnv) -> tuple[ActionScale | None, int]:
    """Return the scale of random actions, which only robot files have, and its trials' control steps."""
    nominal_env = env.source if isinstance(env, VariedEnv) else env
    if not isinstance(nominal_env, RobotFileEnv):
        return None, 0
    repeat = nominal_env.task.repeat
    trial_steps = 0

    def run_trial(action_scale: ActionScale) -> Array:
        nonlocal trial_steps
        trial_steps += TRIAL_ACTION_COUNT * repeat
        generator = EpisodeGenerator(nominal_env, 0, repeat, action_scale)
        episodes = generator.generate_episodes(TRIAL_ACTION_COUNT, TRIAL_EPISODE_LENGTH, thread_count=1)
        velocities = [episode.states["qvel"] for episode in episodes if episode.states]
        # If every episode diverged, the speed counts as unbounded.
        return np.concatenate(velocities) if velocities else np.full((1, 1), mujoco.mjMAXVAL)

    action_scale = calibrate_action_scale(nominal_env, run_trial)
    return action_scale, trial_steps
