"""The training loop, forward-model training and rollout evaluation."""

from gnrl.training.distributed import ProcessGroup, join_team
from gnrl.training.dynamics import RECIPES, make_train_config, train
from gnrl.training.evaluation import RolloutErrors, rollout_errors
from gnrl.training.trainer import TrainConfig, fit

__all__ = [
    "RECIPES",
    "ProcessGroup",
    "RolloutErrors",
    "TrainConfig",
    "fit",
    "join_team",
    "make_train_config",
    "rollout_errors",
    "train",
]
