"""Learn how a robot moves as a graph network, and control it by gradients through the model."""

from gnrl.data import Episodes, Trajectory, load_data, save_data
from gnrl.data.logs import import_logs
from gnrl.models import Context, Model, load
from gnrl.models.force.identification.relations import Relations, find_relations
from gnrl.policy import Policy, load_policy
from gnrl.robot import Frames, Robot, State
from gnrl.task import Task
from gnrl.training import rollout_errors, train
from gnrl.training.physical import IdentificationConfig

__all__ = [
    "Context",
    "Episodes",
    "Frames",
    "IdentificationConfig",
    "Model",
    "Policy",
    "Relations",
    "Robot",
    "State",
    "Task",
    "Trajectory",
    "find_relations",
    "import_logs",
    "load",
    "load_data",
    "load_policy",
    "rollout_errors",
    "save_data",
    "train",
]
