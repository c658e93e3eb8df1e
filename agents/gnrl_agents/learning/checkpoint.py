"""The result of `learn`, its files, and the checkpoints of an unfinished run."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

import gnrl
from gnrl import Episodes, Policy, Task
from gnrl.files import (
    CURVE_FILE,
    MODEL_FILE,
    RUN_CONFIG_FILE,
    make_header,
    parse_header,
    wrap_read_errors,
    write_text,
)
from gnrl.hashing import REVISED_FIELDS, Hashes, describe_changes, describe_robot_changes, hash_numbers
from gnrl.models import LearnedModel
from gnrl.planning import Planner
from gnrl.policy import POLICY_FILE
from gnrl_agents.evaluation import EvaluationResult
from gnrl_agents.learning.config import LearnConfig, OfflineConfig
from gnrl_agents.mpc.controller import MPC
from gnrl_envs.base import RobotEnv
from gnrl_envs.hashing import hash_env

DATA_FILE = "data.npz"
"""The file that holds the collected episodes."""
MEMBERS_DIRECTORY = "members"
"""Holds a numbered subdirectory for each ensemble member after the first."""
RELEASE_SETTINGS = ("round_steps", "episode_length", "model", "infer", "members", "learn_reward", "seed")
"""The settings that must match in a checkpoint of version 0.1.0, whose policy training had other defaults."""


@dataclass
class Learned:
    """The result of `learn` or `learn_offline`, or of one of their rounds."""

    models: list[LearnedModel]
    """The ensemble of dynamics models."""
    policy: Policy
    """The actor, the critic, and the reward model if the reward was learned."""
    data: Episodes
    """All collected episodes, without those of evaluations."""
    curve: list[dict[str, float]]
    """One row per round: `env_steps`, its scheduled `round_end`, `seconds` of learning, `policy_return`,
    `evaluation_steps`, and `return` if the planner was evaluated.
    `learn_offline` documents its own rows."""
    evaluation: EvaluationResult | None = None
    """The last evaluation. It is not saved."""

    def agent(self, task: Task, planner: str | Planner = "guided", **options: Any) -> MPC:
        """Make an `MPC` for `task` from the models and the policy. `options` are passed to `MPC`."""
        return MPC(self.models, self.data.robot, task, planner, policy=self.policy, **options)

    def save(self, directory: str | Path, *, overwrite: bool = False) -> None:
        """Save the models, the policy, the data and the curve. `gnrl.load` and `load_policy` open them too.

        Args:
            directory: The output directory. If it holds these same results already, it is left unchanged.
            overwrite: Whether to replace other results in it.

        Raises:
            ValueError: If it holds other results and `overwrite` is false, or if a command wrote it.
        """
        directory = Path(directory)
        if (directory / CURVE_FILE).exists() and not overwrite and self.equals(Learned.load(directory)):
            return
        if (directory / RUN_CONFIG_FILE).exists():
            raise ValueError(f"{directory} holds a run, whose summary describes its models. Choose another.")
        existing = [name for name in (MODEL_FILE, POLICY_FILE, DATA_FILE) if (directory / name).exists()]
        if existing and not overwrite:
            raise ValueError(
                f"{directory} holds other results: {', '.join(existing)}. "
                "Choose another directory, or pass overwrite=True."
            )
        self.write_files(directory)

    def equals(self, other: Learned) -> bool:
        """Return whether `other` has the same weights, episodes, robot and reward."""
        modules = [self.policy, *self.models]
        other_modules = [other.policy, *other.models]
        return (
            list(map(hash_weights, modules)) == list(map(hash_weights, other_modules))
            and np.array_equal(self.data.digests, other.data.digests)
            and self.policy.reward_hashes == other.policy.reward_hashes
            and not describe_robot_changes(self.data.robot, other.data.robot)
        )

    def write_files(self, directory: Path, identity: str = "", hashes: Hashes | None = None) -> None:
        """Overwrite the results in `directory`. `identity` and `hashes` identify a checkpoint."""
        for member_directory in (directory / MEMBERS_DIRECTORY).glob("[0-9]*"):
            shutil.rmtree(member_directory)
        for member, model in enumerate(self.models):
            model_directory = directory / MEMBERS_DIRECTORY / str(member) if member else directory
            model.save(model_directory, overwrite_run=True)
        self.policy.save(directory)
        gnrl.save_data(directory / DATA_FILE, self.data)
        header = {"identity": identity, "hashes": hashes, "rows": self.curve}
        write_text(directory / CURVE_FILE, make_header("curve", header))

    @classmethod
    def load(cls, directory: str | Path, device: str | torch.device = "cpu") -> Learned:
        """Load the files that `save` or `gnrl learn` wrote to `directory`, with the weights on `device`.

        Raises:
            ValueError: If a file is missing or invalid.
        """
        directory = Path(directory)
        header = read_curve(directory)
        (data,) = gnrl.load_data(directory / DATA_FILE)
        return cls(
            load_ensemble(directory, device), gnrl.load_policy(directory, device), data, header["rows"]
        )


def hash_weights(module: torch.nn.Module) -> Hashes:
    """Return the digest of each tensor in the `state_dict` of `module`."""
    return {name: hash_numbers(tensor.numpy(force=True)) for name, tensor in module.state_dict().items()}


def read_curve(directory: Path) -> dict[str, Any]:
    """Return the `identity`, the `hashes` (None if absent) and the `rows` in a directory's curve file."""
    with wrap_read_errors(directory / CURVE_FILE, "curve", "Choose another directory."):
        header = parse_header((directory / CURVE_FILE).read_text("utf-8"), "curve")
        return {"identity": header["identity"], "hashes": header.get("hashes"), "rows": header["rows"]}


def load_ensemble(directory: Path, device: str | torch.device) -> list[LearnedModel]:
    """Return the model in `directory`, followed by the other members of its ensemble in numerical order."""
    member_directories = sorted(
        (directory / MEMBERS_DIRECTORY).glob("[0-9]*"), key=lambda path: (len(path.name), path.name)
    )
    return [gnrl.load(model_directory, device) for model_directory in (directory, *member_directories)]


def find_latest_round(directory: Path) -> Path | None:
    """Return the subdirectory of the last finished round in a checkpoint directory, or None."""
    return max((path.parent for path in directory.glob(f"round-*/{CURVE_FILE}")), default=None)


class CheckpointStore:
    """Stores the last finished round in a subdirectory, which is valid once its last file, the curve, exists.

    Args:
        directory: The parent of the rounds' subdirectories.
        env: The run's env, whose robot and reward a checkpoint must match.
        config: The run's configuration, which a checkpoint must match.
        hashes: Those of further inputs, which a checkpoint must match.
    """

    def __init__(
        self,
        directory: Path,
        env: RobotEnv,
        config: LearnConfig | OfflineConfig,
        hashes: Hashes | None = None,
    ) -> None:
        self.directory = directory
        self.env = env
        self.config = config
        # A run can be extended, so its length is no part of its identity.
        settings = {name: value for name, value in vars(config).items() if name != "steps"}
        self.identity = json.dumps([env.repeat, settings], default=str)
        self.hashes = hash_env(env) | (hashes or {})

    def load_latest(self, device: str | torch.device) -> Learned | None:
        """Return the last finished round on `device`, or None if there is none.

        Raises:
            ValueError: If it was trained with another env or configuration.
        """
        round_directory = find_latest_round(self.directory)
        if round_directory is None:
            return None
        header = read_curve(round_directory)
        learned = Learned.load(round_directory, device)
        if header["hashes"] is None:
            # Version 0.1.0 recorded the task's name and the topology in the identity, and no reward.
            task_name, repeat, _, config_text = json.loads(header["identity"])
            has_same_settings = (task_name, repeat) == (self.env.task.name, self.env.repeat) and all(
                f" {name}={getattr(self.config, name, None)!r}," in config_text.removesuffix(")") + ","
                for name in RELEASE_SETTINGS
            )
            ignored_fields = (*self.env.varies, *REVISED_FIELDS)
            changes = describe_robot_changes(learned.data.robot, self.env.robot, ignored_fields)
        else:
            has_same_settings = header["identity"] == self.identity
            changes = describe_changes(header["hashes"], self.hashes)
        if not has_same_settings:
            changes.append("it has other settings")
        if changes:
            raise ValueError(
                f"{self.directory} holds the checkpoint of another run: {'; '.join(changes)}. "
                "Choose another directory, or delete that one."
            )
        return learned

    def add(self, learned: Learned) -> None:
        """Save `learned` as the latest round, and then delete the other rounds."""
        round_directory = self.directory / f"round-{len(learned.curve):08}"
        learned.write_files(round_directory, self.identity, self.hashes)
        for stale_directory in set(self.directory.glob("round-*")) - {round_directory}:
            shutil.rmtree(stale_directory)
