"""Model features, imagined transitions and graph policies for unmodified Stable-Baselines3 algorithms."""

from gnrl_agents.sb3.augmentation import augment, make_robot_features, with_features
from gnrl_agents.sb3.features import RobotFeatures
from gnrl_agents.sb3.graphs import GraphExtractor, VecGraphObservation, graph_kwargs
from gnrl_agents.sb3.joints import JointPolicy, joint_kwargs
from gnrl_agents.sb3.replay import ImagineConfig, ImaginedReplay, imagine
from gnrl_agents.sb3.training import load_agent, train_on_robot
from gnrl_agents.sb3.vec_envs import ModelVecEnv
from gnrl_agents.sb3.wrappers import ModelFeatures, VecModelFeatures

__all__ = [
    "GraphExtractor",
    "ImagineConfig",
    "ImaginedReplay",
    "JointPolicy",
    "ModelFeatures",
    "ModelVecEnv",
    "RobotFeatures",
    "VecGraphObservation",
    "VecModelFeatures",
    "augment",
    "graph_kwargs",
    "imagine",
    "joint_kwargs",
    "load_agent",
    "make_robot_features",
    "train_on_robot",
    "with_features",
]
