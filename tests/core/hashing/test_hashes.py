from dataclasses import asdict, dataclass
from functools import partial
from types import SimpleNamespace

import pytest
import torch

from gnrl.hashing import describe_changes, describe_robot_changes, hash_function, hash_robot
from gnrl.robot import Topology
from gnrl_envs import Variation, make
from gnrl_envs.hashing import hash_env


@pytest.mark.parametrize("name", ["point_mass-hard", "manipulator-insert_ball"])
def test_randomization_does_not_change_the_hashes(name):
    first, second = (make(name, seed, variation=Variation(mass=2)) for seed in (0, 1))
    assert not first.robot.equals(second.robot)
    assert hash_env(first) == hash_env(second)


def test_round_off_does_not_change_a_robot_hash_and_a_small_edit_does():
    robot = make("hopper-hop").robot
    for direction in (-torch.inf, torch.inf):
        tensors = {
            name: tensor.nextafter(torch.tensor(direction)).where(tensor.isfinite(), tensor)
            for name, tensor in robot.tensors().items()
            if tensor.is_floating_point()
        }
        assert hash_robot(robot.replace(**tensors)) == hash_robot(robot)
    edited = robot.replace(mass=robot.mass * 1.0001, gear=-robot.gear)
    assert describe_robot_changes(robot, edited) == ["the robot's gear, mass changed"]


def test_a_field_with_its_default_value_is_not_hashed(edit_input):
    @dataclass(frozen=True)
    class ExtendedTopology(Topology):
        sensors: tuple[str, ...] = ()

    robot = make("link.xml").robot
    topology = asdict(robot.topology)
    assert hash_robot(robot.replace(topology=ExtendedTopology(**topology))) == hash_robot(robot)
    assert hash_robot(robot.replace(topology=ExtendedTopology(**topology, sensors=("imu",)))) != hash_robot(
        robot
    )
    assert "robot.lift" not in hash_robot(robot)
    assert "robot.lift" in hash_robot(robot.replace(lift=robot.lift + 1))


@pytest.mark.parametrize(
    ("file_name", "old", "new", "expected"),
    [
        ("link.xml", "<actuator>", "<!-- Motors. --><actuator>", []),
        ("link.xml", 'gear="2"', 'gear="3"', ["the robot's gear changed"]),
        ("link.xml", '"0.001"', '"0.002"', ["the simulator's dof_frictionloss changed"]),
        (
            "link.xml",
            "0 0 1",
            "0 1 1",
            [f"the {name}'s fixed frames changed" for name in ("reward", "simulator")],
        ),
        ("reward.py", "time):", "time):  # Push.\n", []),
        ("reward.py", "0.5", "0.6", ["the reward's source changed"]),
        ("reward.py", "square", "abs", ["the reward's source changed"]),
    ],
)
def test_an_edit_is_named(edit_input, file_name, old, new, expected):
    before = hash_env(make("link.xml", reward="reward.py"))
    edit_input(file_name, old, new)
    assert describe_changes(before, hash_env(make("link.xml", reward="reward.py"))) == expected


class ScaledReward:
    def __init__(self, weight):
        self.weight = weight

    def __call__(self, action):
        return self.weight * action


@pytest.mark.parametrize(
    "make_reward",
    [
        ScaledReward,
        lambda weight: ScaledReward(torch.tensor([weight])).__call__,
        lambda weight: ScaledReward(SimpleNamespace(gains={"effort": weight})),
        lambda weight: lambda action: weight * action,
        lambda weight: partial(torch.mul, other=weight),
    ],
)
def test_captured_values_are_part_of_a_function_hash(make_reward):
    first, repeated, edited = (hash_function(make_reward(weight)) for weight in (1.0, 1.0, 2.0))
    assert first == repeated != edited
