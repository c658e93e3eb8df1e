import pytest

from gnrl.planning import MPPI
from gnrl_agents import MPC
from gnrl_envs import Simulator, make


@pytest.fixture
def make_controlled_env():
    """A function from a task to an agent that plans with MuJoCo, and its env."""

    def make_agent_and_env(task, **options):
        env = make(task, seed=0, repeat=2, **options)
        return MPC(Simulator(env), env.robot, env.task, MPPI(samples=32, rounds=1), lookahead=0.3), env

    return make_agent_and_env
