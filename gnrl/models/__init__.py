"""The forward model and its baselines, behind one interface."""

from gnrl.models.base import Context, Model
from gnrl.models.force import ForceConfig, ForceGN
from gnrl.models.learned import LearnedModel
from gnrl.models.mlp import MLPConfig, MLPEnsemble
from gnrl.models.paper import PaperConfig, PaperGN
from gnrl.models.registry import ModelConfig, load
from gnrl.models.rigid import RigidModel

__all__ = [
    "Context",
    "ForceConfig",
    "ForceGN",
    "LearnedModel",
    "MLPConfig",
    "MLPEnsemble",
    "Model",
    "ModelConfig",
    "PaperConfig",
    "PaperGN",
    "RigidModel",
    "load",
]
