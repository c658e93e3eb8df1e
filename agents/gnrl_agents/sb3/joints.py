"""A PPO policy with one action head for all joints, whose weights fit a robot of any size."""

from typing import Any, cast

import gymnasium
import torch
from stable_baselines3.common.distributions import DiagGaussianDistribution, Distribution
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from stable_baselines3.common.vec_env import VecEnv
from torch import Tensor, nn

from gnrl.nn import mlp
from gnrl_agents.sb3.graphs import GraphExtractor, graph_kwargs
from gnrl_agents.sb3.wrappers import get_inner_env


class JointPolicy(ActorCriticPolicy):
    """An actor-critic whose actions come from edge embeddings, and whose value is a mean over nodes.

    To transfer it to another robot, load its `state_dict` into a policy that was built for that robot.

    Args:
        *arguments: Positional arguments of `ActorCriticPolicy`.
        drives: [actuator, edge] signed weights of the edges' outputs in each action, from `joint_kwargs`.
        **options: Keyword arguments of `ActorCriticPolicy`.

    Raises:
        ValueError: If `use_sde` is true or `share_features_extractor` is false.
    """

    def __init__(self, *arguments: Any, drives: list[list[float]], **options: Any) -> None:
        self.drives = drives
        super().__init__(*arguments, **options)

    def _build(self, lr_schedule: Schedule) -> None:
        if self.use_sde or not self.share_features_extractor:
            raise ValueError("A JointPolicy needs use_sde=False and share_features_extractor=True.")
        width = cast(GraphExtractor, self.features_extractor).width
        self.register_buffer("actuator_weights", torch.tensor(self.drives), persistent=False)
        self.action_head = mlp([3 * width, width, 1])
        self.value_head = mlp([width, width, 1])
        self.log_std = nn.Parameter(torch.full([1], float(self.log_std_init)))
        self.init_weights(self.action_head[-1], gain=0.01)
        self.optimizer = self.optimizer_class(self.parameters(), lr=lr_schedule(1), **self.optimizer_kwargs)  # type: ignore[call-arg]

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | {"drives": self.drives}

    def _compute_distribution_and_values(self, obs: PyTorchObs) -> tuple[Distribution, Tensor]:
        graph = cast(GraphExtractor, self.features_extractor).encode_graph(cast(dict[str, Tensor], obs))
        actuator_weights = self.get_buffer("actuator_weights")
        # The graph lists each joint and coupling in its forward direction first.
        edge_count = actuator_weights.shape[1]
        sender_nodes = graph.nodes.index_select(1, graph.senders[:edge_count])
        receiver_nodes = graph.nodes.index_select(1, graph.receivers[:edge_count])
        edge_inputs = torch.cat([graph.edges[:, :edge_count], sender_nodes, receiver_nodes], -1)
        means = self.action_head(edge_inputs)[..., 0] @ actuator_weights.T
        gaussian = cast(DiagGaussianDistribution, self.action_dist)
        return gaussian.proba_distribution(means, self.log_std), self.value_head(graph.nodes).mean(1)

    def forward(self, obs: Tensor, deterministic: bool = False) -> tuple[Tensor, Tensor, Tensor]:
        """Return the [batch, action] actions, the [batch, 1] values and the [batch] log probabilities."""
        distribution, values = self._compute_distribution_and_values(obs)
        actions = distribution.get_actions(deterministic)
        return actions, values, distribution.log_prob(actions)

    def evaluate_actions(self, obs: PyTorchObs, actions: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        """Return the [batch, 1] values, and the [batch] log probabilities of `actions` and entropies."""
        distribution, values = self._compute_distribution_and_values(obs)
        return values, distribution.log_prob(actions), distribution.entropy()

    def get_distribution(self, obs: PyTorchObs) -> Distribution:
        """Return the Gaussian action distribution for a batch of observations."""
        return self._compute_distribution_and_values(obs)[0]

    def predict_values(self, obs: PyTorchObs) -> Tensor:
        """Return the [batch, 1] values."""
        return self._compute_distribution_and_values(obs)[1]


def joint_kwargs(env: gymnasium.Env | VecEnv, **sizes: int) -> dict[str, Any]:
    """Return the `policy_kwargs` for a `JointPolicy`.

    Args:
        env: A single or vectorized robot env.
        **sizes: The `width` and `rounds` of the `GraphExtractor`.

    Raises:
        ValueError: If an actuator drives no joint or tendon, or `env` normalizes its observations.
    """
    robot = get_inner_env(env).robot
    gears = torch.cat([robot.gear, robot.coupling_gear], -1)
    if not gears.any(1).all():
        raise ValueError(
            f"An actuator of {robot.name} drives no joint or tendon, so no edge can choose its action. "
            'Use "MultiInputPolicy" with graph_kwargs(env).'
        )
    return graph_kwargs(env, None, **sizes) | {"drives": (gears / gears.abs().sum(1, keepdim=True)).tolist()}
