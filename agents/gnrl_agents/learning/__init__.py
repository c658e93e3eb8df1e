"""Model-based reinforcement learning in rounds: from scratch, or offline from a trained model."""

from gnrl_agents.learning.checkpoint import Learned
from gnrl_agents.learning.config import LearnConfig, OfflineConfig
from gnrl_agents.learning.loop import learn
from gnrl_agents.learning.offline import learn_offline

__all__ = ["LearnConfig", "Learned", "OfflineConfig", "learn", "learn_offline"]
