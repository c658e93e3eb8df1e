"""The viewer's entry points. They import viser only when they are called."""

from collections.abc import Sequence
from contextlib import closing
from importlib.util import find_spec
from threading import Event

import gymnasium

from gnrl import Episodes, Model
from gnrl_agents.base import Agent
from gnrl_agents.viewer.control_loop import ControlLoop
from gnrl_agents.viewer.episode_replay import EpisodeReplay, select_groups
from gnrl_envs.base import unwrap_robot_env

DEFAULT_HOST = "127.0.0.1"
"""The loopback address, which other machines cannot reach."""
DEFAULT_PORT = 8080
"""The TCP port of the page."""
EXTRA_MODULES = ("viser", "mjviser")
"""The modules that the extra `view` installs."""


def view(
    agent: Agent,
    env: gymnasium.Env,
    *,
    model: Model | None = None,
    compile: bool | None = None,
    host: str = DEFAULT_HOST,
    port: int = DEFAULT_PORT,
    stop: Event | None = None,
) -> list[float]:
    """Serve a page on which `agent` controls `env`, until Ctrl-C or `stop`.

    Args:
        agent: An `MPC`, a `Reflex` or another agent.
        env: An env from `make` or `wrap`, whose step lasts as long as the agent's.
        model: Predicts the trajectory of a `Reflex`. An `MPC` uses its own model.
        compile: Whether to run `model` as native kernels. None does so on a CPU.
        host: The address to listen on. The server has no authentication.
        port: The TCP port, or 0 for any free one. The URL is printed.
        stop: An event with which another thread ends the call.

    Returns:
        The return of each completed episode, including the effects of pushes and sliders.

    Raises:
        ImportError: If the extra `view` is not installed.
        OSError: If the server cannot listen on `host` and `port`.
        ValueError: If `env` has a wrapper, or does not match `agent`.
    """
    validate_view_extra()
    from gnrl_agents.viewer.control_page import ControlPage
    from gnrl_agents.viewer.server import open_server

    with closing(ControlLoop(agent, env, model, compile)) as loop, open_server(host, port) as server:
        ControlPage(server, loop).run(stop or Event())
    return loop.returns


def replay(
    model: Model,
    data: Episodes | Sequence[Episodes],
    env: gymnasium.Env | None = None,
    *,
    transfer: bool = False,
    compile: bool | None = None,
    host: str = DEFAULT_HOST,
    port: int = DEFAULT_PORT,
    stop: Event | None = None,
) -> None:
    """Serve a page that plays `data` over the open-loop prediction of `model`, until Ctrl-C or `stop`.

    Args:
        model: The forward model.
        data: The recorded episodes.
        env: Supplies the scene and the meshes, and selects a robot if `data` has several. Without it, the
            robot is drawn from its description in `data`.
        transfer: Whether to allow a robot that `model` was not trained on.
        compile: Whether to run `model` as native kernels. None does so on a CPU.
        host: The address to listen on. The server has no authentication.
        port: The TCP port, or 0 for any free one. The URL is printed.
        stop: An event with which another thread ends the call.

    Raises:
        ImportError: If the extra `view` is not installed.
        OSError: If the server cannot listen on `host` and `port`.
        ValueError: If `data` does not match `model` or `env`.
    """
    validate_view_extra()
    from gnrl_agents.viewer.geometry import DescribedGeometry, MujocoGeometry
    from gnrl_agents.viewer.replay_page import ReplayPage
    from gnrl_agents.viewer.server import open_server

    robot_env = None if env is None else unwrap_robot_env(env)
    groups = select_groups(data, None if robot_env is None else robot_env.robot)
    episode_replay = EpisodeReplay(model, groups, transfer, compile)
    geometry = DescribedGeometry(groups[0].robot) if robot_env is None else MujocoGeometry(robot_env)
    with open_server(host, port) as server:
        ReplayPage(server, episode_replay, geometry).run(stop or Event())


def validate_view_extra() -> None:
    """Raise ImportError, with the install command, unless the extra `view` is installed."""
    if missing := [name for name in EXTRA_MODULES if find_spec(name) is None]:
        raise ImportError(f"The viewer needs {' and '.join(missing)}. Run: pip install '.[view]'")
