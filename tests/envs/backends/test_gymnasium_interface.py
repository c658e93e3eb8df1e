"""A wrapped Gymnasium env keeps its `info`, its keyword arguments and its reset options."""

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.mujoco.inverted_pendulum_v5 import InvertedPendulumEnv

from gnrl_envs import wrap


@pytest.mark.parametrize("repeat", [1, 3])
def test_a_registered_id_takes_keyword_arguments_and_returns_the_last_info(repeat):
    options = {"healthy_reward": 4.0, "reset_noise_scale": 0.02}
    env = gymnasium.make("gnrl/Hopper-v5", repeat=repeat, **options)
    reference = gymnasium.make("Hopper-v5", **options)
    assert env.reset(seed=1)[1] == reference.reset(seed=1)[1] != {}
    action = np.array([0.5, -0.25, 0.125])
    expected = [reference.step(action)[4] for _ in range(repeat)][-1]
    assert env.step(action)[4] == pytest.approx(expected)
    assert expected["reward_survive"] == 4


@pytest.mark.parametrize("name", ["gnrl/Hopper-v5", "gnrl/cartpole-swingup-v0"])
def test_an_unknown_keyword_argument_is_named(name):
    with pytest.raises(ValueError, match="wind_speed"):
        gymnasium.make(name, wind_speed=1)


class OffsetPendulum(InvertedPendulumEnv):
    def reset(self, *, seed=None, options=None):
        result = super().reset(seed=seed)
        self.data.qpos[0] = (options or {}).get("offset", 0)
        return result


def test_reset_options_reach_the_wrapped_env_for_one_episode():
    env = wrap(OffsetPendulum())
    assert env.reset(options={"offset": 0.5})[0]["qpos"][0] == 0.5
    assert env.reset()[0]["qpos"][0] == 0
