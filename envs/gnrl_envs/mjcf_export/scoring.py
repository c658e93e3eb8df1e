"""Plain MuJoCo on a source file or an exported one, for scoring them on logs."""

from pathlib import Path

from gnrl.data import Episodes
from gnrl.robot.source import RobotSource
from gnrl_envs.loading.logged_file import read_logged_file
from gnrl_envs.loading.robot_source import read_source_file
from gnrl_envs.mujoco_model import MujocoModel


def load_source_model(episodes: Episodes, path: Path | None = None) -> MujocoModel:
    """Return plain MuJoCo for `episodes`, on their robot's file or on `path`, with the import's changes.

    The errors are those of `read_logged_file`.
    """
    return MujocoModel(read_logged_file(episodes.robot, path).compile(), episodes.dt)


def load_exported_model(episodes: Episodes, path: Path) -> MujocoModel:
    """Return plain MuJoCo for `episodes`, on the exported file `path`, with the base as in the logs."""
    source = episodes.robot.source
    file = read_source_file(RobotSource(str(path), fixed_base=source is not None and source.fixed_base))
    return MujocoModel(file.compile(), episodes.dt)
