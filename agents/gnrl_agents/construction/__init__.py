"""Agents for the construction tasks: Q-learning with a graph network, and tree search on its Q-values."""

from gnrl_agents.construction.network import Builder
from gnrl_agents.construction.q_learning import train_builder
from gnrl_agents.construction.rollout import build, greedy, sample_random_blocks
from gnrl_agents.construction.search import searched

__all__ = ["Builder", "build", "greedy", "sample_random_blocks", "searched", "train_builder"]
