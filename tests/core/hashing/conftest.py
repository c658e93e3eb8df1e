from pathlib import Path

import pytest

ROBOT = """
<mujoco model="link">
  <worldbody>
    <site name="goal" pos="0 0 1"/>
    <body name="link" pos="0 0 0.5">
      <joint name="hinge" axis="0 1 0" damping="0.05" frictionloss="0.001"/>
      <geom type="capsule" fromto="0 0 0 0 0 -0.4" size="0.03" mass="1"/>
      <site name="tip" pos="0 0 -0.4"/>
    </body>
  </worldbody>
  <actuator><motor joint="hinge" gear="2" ctrlrange="-1 1"/></actuator>
</mujoco>
"""
REWARD = """
WEIGHT = 0.5

def compute_effort(action):
    return action.square().sum(-1)

def reward(frames, action, params, time):
    return action[:, 0] - WEIGHT * compute_effort(action)
"""


@pytest.fixture
def edit_input(tmp_path, monkeypatch):
    """Write link.xml and reward.py into a new working directory, and return a function that edits them."""
    monkeypatch.chdir(tmp_path)
    Path("link.xml").write_text(ROBOT)
    Path("reward.py").write_text(REWARD)

    def replace_text(file_name, old, new):
        text = Path(file_name).read_text()
        assert old in text
        Path(file_name).write_text(text.replace(old, new))

    return replace_text
