"""Control of a plant that does not wait: planning in another process, and feedback between its plans."""

from gnrl_agents.realtime.controller import AsyncMPC
from gnrl_agents.realtime.evaluation import RealTimeResult, play_real_time
from gnrl_agents.realtime.executor import ControlOutput

__all__ = ["AsyncMPC", "ControlOutput", "RealTimeResult", "play_real_time"]
