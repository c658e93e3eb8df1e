"""Episodes, training windows and the data file format."""

from gnrl.data.episodes import Episodes
from gnrl.data.file import load_data, save_data, to_episode_groups
from gnrl.data.windows import Trajectory, Windows

__all__ = ["Episodes", "Trajectory", "Windows", "load_data", "save_data", "to_episode_groups"]
