"""ONNX export of a policy, compared with the Python agent in closed loop."""

import json

import numpy as np
import onnxruntime
import pytest
import torch

import gnrl_envs
from gnrl import Policy
from gnrl.models.base import StepTiming
from gnrl.training.control import fit_input_normalizer
from gnrl_agents import Reflex
from gnrl_experiments.cli.main import main

ROBOT_XML = """<mujoco><compiler angle="radian"/><default><geom size="0.05"/></default><worldbody>
<body pos="0 0 1"><freejoint/><geom/>
<body pos="0.2 0 0"><joint name="a" range="-1 2" damping="0.2" armature="0.01"/><geom pos="0.1 0 0"/>
<body pos="0.2 0 0"><joint name="b" axis="0 1 0" damping="0.2" armature="0.01"/><geom pos="0.1 0 0"/>
<body pos="0.2 0 0"><joint name="c" damping="0.2" armature="0.01"/><geom pos="0.1 0 0"/>
</body></body></body></body></worldbody><actuator>
<position name="servo" joint="a" kp="5" ctrlrange="-1 2"/><motor name="motor" joint="b" ctrlrange="-0.2 0.4"/>
<general name="filtered" joint="c" dyntype="filter" dynprm="0.1" ctrlrange="-0.3 0.3"/>
</actuator></mujoco>"""


def compute_reward(frames, action, params, time):
    return -(action - params["target"]).square().sum(-1)


def make_policy(env):
    """Return a random policy with fitted normalization, whose outputs cover the action range."""
    policy = Policy.from_task(env.robot, env.task, StepTiming(env.step_seconds, env.repeat))
    fit_input_normalizer(policy, gnrl_envs.collect(env, 100, episode_length=10))
    policy.inputs.reads.fill_(1)
    with torch.no_grad():
        policy.actor[-1].weight.mul_(20)
    return policy


@pytest.mark.parametrize("name", ["robot.xml", "gnrl-cartpole", "Ant-v5"])
def test_exported_policy_gives_the_actions_of_the_agent_and_the_controls_of_mujoco(
    name, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "robot.xml").write_text(ROBOT_XML)
    options = {"reward": compute_reward, "params": {"target": [0.3, 0, 1]}} if name == "robot.xml" else {}
    env = gnrl_envs.make(name, seed=0, repeat=2, **options)
    policy = make_policy(env)
    policy.save("run")
    assert main(["export", "run", "--policy-onnx", "policy.onnx", "--json"]) == 0
    feedback_names = {"previous_action", "episode_start"} if env.task.gradual else set()
    input_shapes = json.loads(capsys.readouterr().out)["policy_inputs"]
    assert input_shapes.keys() == {*env.observation_space, *feedback_names}

    session = onnxruntime.InferenceSession("policy.onnx")
    metadata = session.get_modelmeta().custom_metadata_map
    assert float(metadata["step_seconds"]) == 2 * env.step_seconds
    assert tuple(json.loads(metadata["actuators"])) == env.robot.topology.actuators
    agent = Reflex(policy, env.task)
    action = np.zeros(env.action_space.shape, np.float32)
    actions = []
    for step in range(20):
        is_start = step % 10 == 0
        if is_start:
            observation, _ = env.reset()
        values = observation | {"previous_action": action, "episode_start": np.array([is_start])}
        (action,), (control,) = session.run(
            ["action", "control"], {key: values[key][None] for key in input_shapes}
        )
        np.testing.assert_allclose(action, agent.predict(observation)[0], atol=1e-4)
        observation, *_ = env.step(action)
        np.testing.assert_allclose(control, env.data.ctrl, atol=1e-6)
        actions.append(action)
    assert np.ptp(actions, 0).min() > 0.05


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "Name a file to write"),
        (["--onnx", "a.onnx", "--policy-onnx", "./a.onnx"], "different file names"),
        (["--policy-onnx", "a.onnx"], "no policy file"),
    ],
)
def test_invalid_export_prints_the_cause_and_writes_nothing(flags, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["export", ".", *flags]) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
