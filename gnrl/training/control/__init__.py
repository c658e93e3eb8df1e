"""Training of an actor and critic on model rollouts, and of a reward model on recorded rewards."""

from gnrl.training.control.calibration import calibrate_policy, fit_input_normalizer
from gnrl.training.control.config import PolicyTraining
from gnrl.training.control.rewards import fit_reward
from gnrl.training.control.training import train_policy

__all__ = ["PolicyTraining", "calibrate_policy", "fit_input_normalizer", "fit_reward", "train_policy"]
