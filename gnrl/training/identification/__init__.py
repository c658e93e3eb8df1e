"""Joint training of a model and its system identification, by hard expectation-maximization.

`run_e_step` infers contexts with fixed weights. The gradient updates of a round are the M-step.
"""

from gnrl.training.identification.e_step import TrainingRound, run_e_step
from gnrl.training.identification.pool import ContextPool

__all__ = ["ContextPool", "TrainingRound", "run_e_step"]
