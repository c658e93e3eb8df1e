"""MuJoCo tasks as Gymnasium environments, their rewards in torch, and data from random control."""

from gnrl_envs.backends.gymnasium import wrap
from gnrl_envs.base import RobotEnv
from gnrl_envs.collection.collector import collect
from gnrl_envs.graph_features import robot_graph
from gnrl_envs.loading.robot_source import load_robot
from gnrl_envs.mjcf_export.exporting import export_mjcf
from gnrl_envs.physics_error import PhysicsError
from gnrl_envs.registry import make, names, register_envs
from gnrl_envs.simulator import Simulator
from gnrl_envs.variation import Variation
from gnrl_envs.video import write_video
from gnrl_envs.wrappers import FlatGraphObservation, GraphObservation

register_envs()

__all__ = [
    "FlatGraphObservation",
    "GraphObservation",
    "PhysicsError",
    "RobotEnv",
    "Simulator",
    "Variation",
    "collect",
    "export_mjcf",
    "load_robot",
    "make",
    "names",
    "robot_graph",
    "wrap",
    "write_video",
]
