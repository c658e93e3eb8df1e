"""Reaching tasks for the Kinova JACO arm and hand that dm_control includes."""

import copy
from functools import cache
from typing import override

import mujoco
from torch import Tensor

from gnrl.robot import Frames, Robot, State
from gnrl.robot.topology import FrameKind
from gnrl.task import Params, Task
from gnrl_envs.base import RobotEnv
from gnrl_envs.description import robot_from_mujoco
from gnrl_envs.loading.initial_state import InitialStateSampler
from gnrl_envs.output_suppression import suppress_display_probe, suppress_logging_setup
from gnrl_envs.tasks.shaping import soft_distance, tolerance
from gnrl_envs.tasks.spec import TaskSpec

# The frame that jaco-reach_palm moves to its target.
PALM_FRAME: tuple[FrameKind, str] = ("site", "jaco_hand/gripsite")
# The home pose in radians: six arm joints, then three fingers.
HOME_QPOS = (4.8, 2.9, 1.6, 4.2, 1.45, 1.3, 0.75, 0.75, 0.75)
# The largest offset of initial and target poses from home, in radians. At 0.63 rad/s, the slowest servos
# cover it in half an episode.
POSE_NOISE = (0.8,) * 6 + (0.5,) * 3
# The physics steps in one control step.
SUBSTEPS = 10
# The control steps in one episode.
EPISODE_STEPS = 250
# The position error in meters within which the reward is 1.
POSITION_TOLERANCE = 0.02
# The margin in meters over which the reward decays beyond that.
POSITION_MARGIN = 0.1
# The orientation error in radians within which the reward is 1.
ANGLE_TOLERANCE = 0.1
# The margin in radians over which the reward decays beyond that.
ANGLE_MARGIN = 0.5
# The error in meters at which the smooth palm reward is about 0.
DISTANCE_SCALE = 0.5
# The travel time below which the smooth pose reward is quadratic.
SMOOTHING_SECONDS = 0.1
# The weight of the squared action in the smooth pose reward.
EFFORT_COST = 0.03


def _compute_palm_errors(robot: Robot, state: State, params: Params) -> tuple[Tensor, Tensor]:
    """Return the position error [..., 3] in meters, and a vector whose norm is about the angle error."""
    frames = Frames(robot, state)
    offset = frames.position(*PALM_FRAME)
    rotation = frames.rotation(*PALM_FRAME)
    rotation_error = (rotation - params["target_rotation"].to(rotation)).flatten(-2) / 2**0.5
    return offset - params["target"].to(offset), rotation_error


def compute_palm_reward(robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Return 1 with the palm at its target position and orientation, decaying to 0 away from them."""
    offset, rotation_error = _compute_palm_errors(robot, state, params)
    position_reward = tolerance(offset.norm(dim=-1), upper=POSITION_TOLERANCE, margin=POSITION_MARGIN)
    return position_reward * tolerance(
        rotation_error.norm(dim=-1), upper=ANGLE_TOLERANCE, margin=ANGLE_MARGIN
    )


def compute_smooth_palm_reward(robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Return 1 minus a weighted sum of the palm's position and orientation errors."""
    offset, rotation_error = _compute_palm_errors(robot, state, params)
    distance = soft_distance(offset, POSITION_TOLERANCE / 2)
    angle = soft_distance(rotation_error, ANGLE_TOLERANCE / 2)
    return 1 - (distance + POSITION_MARGIN / ANGLE_MARGIN * angle) / DISTANCE_SCALE


def _compute_body_offsets(robot: Robot, state: State, params: Params) -> Tensor:
    centers = Frames(robot, state).centres()
    return centers - params["target_centres"].to(centers)


def compute_pose_reward(robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Return 1 with every center of mass at its target, decaying with the largest error."""
    return tolerance(
        _compute_body_offsets(robot, state, params).norm(dim=-1).amax(-1),
        upper=POSITION_TOLERANCE,
        margin=POSITION_MARGIN,
    )


def compute_smooth_pose_reward(robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Return 1 minus the joints' travel time at full speed, which weights fingers and arm alike."""
    max_speeds = robot.control_range[:, 1].to(state.qpos)
    travel_seconds = soft_distance(
        (state.qpos - params["target_joints"].to(state.qpos)) / max_speeds, SMOOTHING_SECONDS
    )
    # The effort term is the only gradient for a finger that is driven against its limit.
    return 1 - travel_seconds - EFFORT_COST * action.square().sum(-1)


# The specification of each JACO task, by name.
JACO_TASK_SPECS = {
    "jaco-reach_palm": TaskSpec(compute_palm_reward, compute_smooth_palm_reward, repeat=5, lookahead=0.8),
    "jaco-reach_pose": TaskSpec(compute_pose_reward, compute_smooth_pose_reward, repeat=5, lookahead=0.8),
}


class JacoEnv(RobotEnv):
    """A JACO task. Its targets come from `target_qpos`, which is sampled like an initial pose."""

    def __init__(self, name: str, seed: int | None, repeat: int) -> None:
        self._name = name
        self.model = copy.copy(_compile_model())
        self.data = mujoco.MjData(self.model)
        self.robot = robot_from_mujoco(self.model, "jaco")
        self._initial_state_sampler = InitialStateSampler(self.model, [])
        self._initial_state_sampler.noise[:] = POSE_NOISE
        super().__init__("jaco", substeps=SUBSTEPS, episode_steps=EPISODE_STEPS, seed=seed, repeat=repeat)

    @override
    def start_episode(self) -> None:
        self._initial_state_sampler.sample_into(self.data, self.np_random)
        self.target_qpos = self.data.qpos.copy()
        frames = Frames(self.robot, self.state())
        if self._name == "jaco-reach_palm":
            targets = {
                "target": frames.position(*PALM_FRAME),
                "target_rotation": frames.rotation(*PALM_FRAME),
            }
        else:
            targets = {"target_centres": frames.centres(), "target_joints": frames.state.qpos}
        self.settable_params |= {name: values.numpy().copy() for name, values in targets.items()}
        self._initial_state_sampler.sample_into(self.data, self.np_random)

    @override
    def make_task(self, params: Params) -> Task:
        return JACO_TASK_SPECS[self._name].bind(self._name, self.robot, params)


@cache
def _compile_model() -> mujoco.MjModel:
    with suppress_display_probe(), suppress_logging_setup():
        from dm_control import mjcf
        from dm_control.entities.manipulators import kinova

    arm = kinova.JacoArm()
    arm.attach(kinova.JacoHand())
    arm.mjcf_model.keyframe.add("key", name="home", qpos=HOME_QPOS)
    return copy.copy(mjcf.Physics.from_mjcf_model(arm.mjcf_model).model.ptr)
