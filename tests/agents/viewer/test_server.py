import signal
import socket
import sys
from threading import Event

import pytest

from gnrl_agents import view
from gnrl_agents.viewer.control_loop import ControlLoop
from gnrl_agents.viewer.control_page import ControlPage
from gnrl_agents.viewer.server import open_server


def test_port_in_use_is_refused(make_controlled_env):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        with pytest.raises(OSError, match=f"Port {port} is in use"):
            view(*make_controlled_env("gnrl-cartpole"), port=port)


def test_missing_extra_names_the_install_command(make_controlled_env, monkeypatch):
    monkeypatch.setitem(sys.modules, "viser", None)
    with pytest.raises(ImportError, match=r"needs viser.*pip install '\.\[view\]'"):
        view(*make_controlled_env("gnrl-cartpole"))


def test_default_host_is_loopback(make_controlled_env, capsys):
    stop = Event()
    stop.set()
    assert view(*make_controlled_env("gnrl-arm"), port=0, stop=stop) == []
    assert "http://127.0.0.1:" in capsys.readouterr().out


def test_interrupt_releases_the_port():
    with open_server("127.0.0.1", 0) as server:
        port = server.get_port()
        signal.default_int_handler(signal.SIGINT, None)
    with open_server("127.0.0.1", port) as server:
        assert server.get_port() == port


def test_infinite_reward_pauses_until_reset(make_controlled_env):
    def compute_reward(frames, action, params, time):
        return (action[:, 0] + 2) / params["scale"]

    loop = ControlLoop(*make_controlled_env("gnrl-cartpole", reward=compute_reward, params={"scale": 1.0}))
    with open_server("127.0.0.1", 0) as server:
        page = ControlPage(server, loop)
        loop.set_param("scale", (0,), 0.0)
        page.step()
        assert page.paused.value
        loop.restore_params()
        page.reset()
        page.step()
    assert loop.reward >= 1
