"""Domain randomization: envs whose physics differs from their robot's description."""

from gnrl_envs.variation.env import VariedEnv
from gnrl_envs.variation.options import Variation

__all__ = ["Variation", "VariedEnv"]
