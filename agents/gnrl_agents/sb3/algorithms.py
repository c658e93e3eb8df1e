"""Stable-Baselines3 agents with hyperparameters for short runs, and pickle-free files of their policies."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, cast

import numpy as np
import torch
from gymnasium.spaces import Space
from stable_baselines3 import PPO, SAC, TD3
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv, VecMonitor, VecNormalize

from gnrl.agent_directories import DEFAULT_METHOD, format_agent_directory
from gnrl.files import load_weights, read_tensors, wrap_read_errors, write_tensors

Algorithm = Literal["sac", "td3", "ppo"]
"""The name of a supported algorithm."""
ALGORITHMS: dict[str, Any] = {"sac": SAC, "td3": TD3, "ppo": PPO}
"""The Stable-Baselines3 class of each algorithm."""
HIDDEN_WIDTHS = {"sac": 128, "td3": 128, "ppo": 64}
"""Width of the two hidden layers in each algorithm's networks."""
PPO_ROLLOUT_STEPS = 1024
"""Transitions in one PPO rollout, over all envs."""
AGENT_FILE = "agent.safetensors"
"""The file that holds the policies in an agent's directory."""


class LayerNormReLU(torch.nn.Module):
    """Layer normalization and then ReLU, which keeps a critic stable at ten times the usual learning rate."""

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        """Apply the activation along the last axis of `values`."""
        return torch.nn.functional.layer_norm(values, values.shape[-1:]).relu()


def make_network_kwargs(algorithm: str, width: int) -> dict[str, Any]:
    """Return the `policy_kwargs` for networks with two hidden layers of `width` units."""
    return {
        "net_arch": [width, width],
        "activation_fn": torch.nn.ReLU if algorithm == "ppo" else LayerNormReLU,
    }


def make_agent(
    algorithm: Algorithm, env: VecEnv, seed: int, discount: float, **settings: Any
) -> BaseAlgorithm:
    """Return an untrained agent.

    Args:
        algorithm: Which algorithm to use. PPO is trained on normalized rewards.
        env: It is wrapped in a `VecMonitor`, so the `info` of a final step has the unnormalized return.
        seed: Seeds the agent and the env.
        discount: The discount factor per action.
        **settings: Keyword arguments of the algorithm's class, which override the defaults here.
    """
    env = VecMonitor(env)
    network_kwargs = make_network_kwargs(algorithm, HIDDEN_WIDTHS[algorithm])
    defaults: dict[str, Any] = {
        "policy": "MlpPolicy",
        "policy_kwargs": network_kwargs | {"optimizer_kwargs": {"fused": True}},
        "gamma": discount,
        "device": "cpu",
    }
    if algorithm == "ppo":
        env = VecNormalize(env, norm_obs=False, gamma=discount)
        steps_per_env = PPO_ROLLOUT_STEPS // env.num_envs
        defaults |= {
            "learning_rate": LinearSchedule(2e-3, 1e-4, 1),
            "n_steps": steps_per_env,
            "batch_size": steps_per_env * env.num_envs // 4,
            "n_epochs": 4,
            "gae_lambda": 0.9,
            "ent_coef": 0.01,
        }
    else:
        defaults |= {"learning_rate": 3e-3, "tau": 0.05, "n_steps": 3, "batch_size": 192}
    if algorithm == "sac":
        defaults["ent_coef"] = "auto_0.1"
    if algorithm == "td3":
        defaults["action_noise"] = NormalActionNoise(np.zeros(env.action_space.shape or ()), np.array(0.3))
    return ALGORITHMS[algorithm](env=env, seed=seed, **defaults | settings)


def save_policies(
    path: Path, algorithm: Algorithm, policies: Sequence[BasePolicy], features: Sequence[str] = ()
) -> None:
    """Write the weights of policies to one file that, unlike Stable-Baselines3's own, holds no pickle.

    Args:
        path: The output file.
        algorithm: The algorithm that was passed to `make_agent`.
        policies: The policies of agents from `make_agent`, with the default networks.
        features: Names of the observations' features, which are recorded in the header.
    """
    header = {"algorithm": algorithm, "width": HIDDEN_WIDTHS[algorithm], "features": features}
    write_tensors(path, "agent", header, torch.nn.ModuleList(policies).state_dict())


def load_policies(path: Path, observation_space: Space, action_space: Space) -> tuple[BasePolicy, ...]:
    """Return the policies that `save_policies` wrote to `path`, in evaluation mode.

    Raises:
        ValueError: If the file is missing or invalid, or its weights do not match the spaces.
    """
    remedy = "Use the env that it was trained on, or make one with: gnrl agent ENV --out FOLDER"
    with wrap_read_errors(path, "agent", remedy), torch.random.fork_rng():
        header, tensors = read_tensors(path, "agent")
        policy_class = ALGORITHMS[header["algorithm"]].policy_aliases["MlpPolicy"]
        policy_count = len({name.split(".")[0] for name in tensors})
        network_kwargs = make_network_kwargs(header["algorithm"], header["width"])
        policies = torch.nn.ModuleList(
            policy_class(observation_space, action_space, lambda _: 0.0, **network_kwargs)
            for _ in range(policy_count)
        )
        if any(tensors[name].shape != weight.shape for name, weight in policies.state_dict().items()):
            raise ValueError("it is for other observations or actions")
        load_weights(policies, tensors)
    return cast(tuple[BasePolicy, ...], tuple(policies.eval()))


def resolve_agent_directory(directory: str | Path) -> Path:
    """Return the lowest seed's agent directory if `directory` is a run directory, and otherwise itself."""
    pattern = format_agent_directory(DEFAULT_METHOD, "*")
    agent_directories = [path.parent for path in Path(directory).glob(f"{pattern}/{AGENT_FILE}")]
    return min(agent_directories, key=lambda path: (len(path.name), path.name), default=Path(directory))
