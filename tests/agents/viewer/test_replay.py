import numpy as np
import pytest

from gnrl_agents.viewer.episode_replay import EpisodeReplay, select_groups
from gnrl_envs import Simulator, make


def test_simulator_predicts_its_own_data_to_the_episode_end(episodes):
    data = episodes("gnrl-cartpole", 300)
    replay = EpisodeReplay(Simulator(make("gnrl-cartpole")), [data, data])
    last_episode = 2 * len(data) - 1
    segment = replay.predict_segment(last_episode, replay.get_step_count(last_episode) - 7, horizon=20)
    np.testing.assert_allclose(segment.recorded_qpos, data.qpos[-8:], atol=1e-5)
    np.testing.assert_allclose(segment.predicted_qpos, segment.recorded_qpos, atol=1e-4)
    assert segment.position_errors.max() < 1e-4


def test_error_of_a_wrong_model_grows_from_zero(episodes):
    env = make("gnrl-cartpole")
    env.model.actuator_gear[:] = 0
    segment = EpisodeReplay(Simulator(env), [episodes("gnrl-cartpole", 300)], transfer=True).predict_segment(
        0, 0, 20
    )
    assert segment.position_errors[0] == 0
    assert segment.position_errors[-1] > 10 * segment.position_errors[1] > 0


def test_env_selects_the_robot(episodes):
    cartpole_data = episodes("gnrl-cartpole", 300)
    arm_data = episodes("gnrl-arm", 300)
    assert select_groups([cartpole_data, arm_data], arm_data.robot) == [arm_data]
    with pytest.raises(ValueError, match="several robots"):
        select_groups([cartpole_data, arm_data], None)
    with pytest.raises(ValueError, match="not those of gnrl-arm"):
        select_groups(cartpole_data, arm_data.robot)
