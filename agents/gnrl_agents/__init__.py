"""Agents that act through a gnrl model, and learning them from scratch."""

from gnrl_agents.base import Agent
from gnrl_agents.diagnosis import Diagnosis, diagnose
from gnrl_agents.evaluation import EvaluationResult, play
from gnrl_agents.learning import LearnConfig, Learned, OfflineConfig, learn, learn_offline
from gnrl_agents.model_env import ModelVectorEnv
from gnrl_agents.mpc.controller import MPC
from gnrl_agents.policy_agent import Reflex
from gnrl_agents.realtime import AsyncMPC, play_real_time
from gnrl_agents.viewer import replay, view

__all__ = [
    "MPC",
    "Agent",
    "AsyncMPC",
    "Diagnosis",
    "EvaluationResult",
    "LearnConfig",
    "Learned",
    "ModelVectorEnv",
    "OfflineConfig",
    "Reflex",
    "diagnose",
    "learn",
    "learn_offline",
    "play",
    "play_real_time",
    "replay",
    "view",
]
