"""Merging groups of episodes, from one file or several, into one group for each robot."""

import logging
import math
from dataclasses import replace
from typing import Any

import numpy as np

from gnrl.data.episodes import Episodes
from gnrl.robot.robot import ROBOT_PARAM_PREFIX, extract_robot_overrides


def merge_by_robot(groups: list[Episodes]) -> list[Episodes]:
    """Return one group per distinct robot, without duplicate episodes.

    A robot with several groups keeps their motion and robot overrides, and loses their task data.

    Raises:
        ValueError: If two groups of one robot have different steps.
    """
    groups_by_robot: list[list[Episodes]] = []
    for group in groups:
        matches = next((known for known in groups_by_robot if known[0].robot.equals(group.robot)), None)
        if matches is None:
            groups_by_robot.append([group])
        elif math.isclose(group.dt, matches[0].dt, rel_tol=1e-6):
            matches.append(group)
        else:
            raise ValueError(
                f"A model has one length of step for each robot, but {group.robot.name} has data at "
                f"{1000 * matches[0].dt:g} ms and at {1000 * group.dt:g} ms. Collect it with one repeat."
            )
    merged = [matches[0] if len(matches) == 1 else _merge_motion(matches) for matches in groups_by_robot]
    return [_remove_duplicates(episodes) for episodes in merged]


def merge_task_episodes(groups: list[Episodes]) -> Episodes:
    """Concatenate groups from one environment, with their task parameters, terminations and rewards.

    The result has rewards only if every group has them.
    """
    terminated = [
        np.zeros(len(group), bool) if group.terminated is None else group.terminated for group in groups
    ]
    rewards = [group.rewards for group in groups if group.rewards is not None]
    return replace(
        _merge_motion(groups),
        params={name: np.concatenate([group.params[name] for group in groups]) for name in groups[0].params},
        terminated=np.concatenate(terminated),
        rewards=np.concatenate(rewards) if len(rewards) == len(groups) else None,
        dropped=sum(group.dropped for group in groups),
    )


def _merge_motion(groups: list[Episodes]) -> Episodes:
    """Concatenate the states, actions and robot overrides of `groups`, without their task data."""
    array_names = ["qpos", "qvel", "actions", "lengths"]
    if groups[0].act is not None:
        array_names.append("act")
    arrays: dict[str, Any] = {
        name: np.concatenate([getattr(group, name) for group in groups]) for name in array_names
    }
    override_names = {name for group in groups for name in extract_robot_overrides(group.params)}
    params = {
        ROBOT_PARAM_PREFIX + name: np.concatenate([_get_episode_values(group, name) for group in groups])
        for name in override_names
    }
    dropped_steps = sum(group.dropped_steps for group in groups)
    return replace(
        groups[0],
        params=params,
        dropped_steps=dropped_steps,
        hidden={},
        terminated=None,
        rewards=None,
        **arrays,
    )


def _get_episode_values(episodes: Episodes, name: str) -> np.ndarray:
    """Return the [episode, ...] values of the robot tensor `name`: its override, or else the nominal one."""
    nominal = episodes.robot.tensors()[name].numpy()
    default = np.broadcast_to(nominal, (len(episodes), *nominal.shape))
    return extract_robot_overrides(episodes.params).get(name, default)


def _remove_duplicates(episodes: Episodes) -> Episodes:
    """Keep the first of identical episodes, so that no training episode leaks into the validation set."""
    first_indices = np.unique(episodes.digests, return_index=True)[1]
    if len(first_indices) == len(episodes):
        return episodes
    logging.getLogger(__name__).warning(
        "%d episodes of %s are copies of others and are used once. Collect each file with its own seed.",
        len(episodes) - len(first_indices),
        episodes.task,
    )
    return episodes.select(np.isin(np.arange(len(episodes)), first_indices))
