"""The four construction tasks of Bapst et al. (2019), rebuilt on pymunk."""

from gnrl_envs.construction.env import ConstructionEnv
from gnrl_envs.construction.rendering import picture
from gnrl_envs.construction.rules import LARGER, TASKS, StepResult, new_scene, step
from gnrl_envs.construction.scene import Box, Kind, Scene, make_block, make_relative_block

__all__ = [
    "LARGER",
    "TASKS",
    "Box",
    "ConstructionEnv",
    "Kind",
    "Scene",
    "StepResult",
    "make_block",
    "make_relative_block",
    "new_scene",
    "picture",
    "step",
]
