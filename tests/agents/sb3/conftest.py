import pytest

from gnrl_agents.sb3 import make_robot_features
from gnrl_envs import make


@pytest.fixture(scope="session")
def features(episodes, trained):
    """Features of reacher-easy at an action repeat of 2, from a model with memory."""
    data = episodes("reacher-easy", 3000, 2)
    model = trained("reacher-easy", steps=3000, repeat=2)
    return make_robot_features(make("reacher-easy", repeat=2), model, data, compile=False)
