"""Small robots that are included with gnrl and need no other package.

To add one, put its MJCF file and a `BundledEnv` subclass here, and list the class in `BUNDLED_ENVS`.
"""

from gnrl_envs.bundled.arm import ArmEnv
from gnrl_envs.bundled.base import BundledEnv
from gnrl_envs.bundled.cartpole import CartpoleEnv

BUNDLED_ENVS: dict[str, type[BundledEnv]] = {env.task_name: env for env in (ArmEnv, CartpoleEnv)}
"""The env class of each bundled task, by name."""

__all__ = ["BUNDLED_ENVS"]
