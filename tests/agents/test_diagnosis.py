from dataclasses import replace

import pytest

from gnrl.planning import MPPI
from gnrl_agents import Diagnosis, diagnose
from gnrl_envs import Simulator, make

SMALL_PLANNER = MPPI(samples=8, rounds=2)


def make_reacher(task=None):
    env = make("reacher-easy", seed=1, repeat=2)
    env.episode_steps = 50
    env.task = task or env.task
    return env


def test_diagnosis_detects_wrong_model():
    inverted_env = make_reacher()
    inverted_env.model.actuator_gear[:] *= -1
    diagnosis = diagnose(Simulator(inverted_env), lambda: [make_reacher()], SMALL_PLANNER, lookahead=0.2)
    assert diagnosis.culprit == "model"


def test_diagnosis_detects_wrong_smooth_reward():
    env = make_reacher()
    negated_task = replace(env.task, smooth_reward=lambda *arguments: -env.task.smooth_reward(*arguments))
    diagnosis = diagnose(Simulator(env), lambda: [make_reacher(negated_task)], SMALL_PLANNER, lookahead=0.2)
    assert diagnosis.culprit == "reward"


@pytest.mark.parametrize(
    ("changes", "expected"),
    [({}, "none"), ({"looking twice as far": 700}, "planner"), ({"doing nothing": 490}, "reward")],
)
def test_bottleneck_is_trial_with_largest_gain(changes, expected):
    returns = {"as given": 500, "on the simulator": 520, "with more search": 530, "doing nothing": 10}
    assert Diagnosis.from_returns(returns | changes).culprit == expected
