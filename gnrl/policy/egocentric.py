"""Features of a free-floating robot that do not depend on its heading or its position on the floor."""

import math
from dataclasses import replace

import torch
from jaxtyping import Float
from torch import Tensor

from gnrl.robot import Frames
from gnrl.robot.coordinates import multiply_quaternions
from gnrl.task_state import TaskState


def compute_egocentric_features(
    frames: Frames, poses: Float[Tensor, "*batch body 3 4"]
) -> Float[Tensor, "*batch feature"]:
    """Return the tilt and the position of some bodies, and the motion of the center of mass.

    Each vector is split into its height and its horizontal part, which is expressed in the root's frame.
    Balance is almost linear in these, and unlike a yaw angle they are smooth when the robot lies down.

    Args:
        frames: The kinematics of a free-floating robot.
        poses: The world poses of the bodies. The first is the root.
    """
    center = frames.com()
    positions = poses[..., 3]
    velocities = torch.stack([frames.com_velocity(), frames.state.qvel[..., :3]], -2)
    horizontal = torch.cat([positions - center[..., None, :], velocities], -2)[..., :2]
    in_root_frame = (horizontal[..., None] * poses[..., :1, :2, :3]).sum(-2)
    vertical = [poses[..., 2, :].flatten(-2), center[..., 2:], velocities[..., 0, 2:]]
    return torch.cat([in_root_frame.flatten(-2), *vertical], -1)


def rotate_heading(task_state: TaskState, angle: float, point_names: list[str]) -> TaskState:
    """Return a free-floating robot's `task_state` and its named points, rotated by `angle` rad about z."""
    qpos, qvel = task_state.state.qpos, task_state.state.qvel
    cosine, sine = math.cos(angle), math.sin(angle)
    rotation = qpos.new_tensor([[cosine, sine, 0], [-sine, cosine, 0], [0, 0, 1]])
    quaternion = qpos.new_tensor([math.cos(angle / 2), 0, 0, math.sin(angle / 2)]).expand_as(qpos[..., 3:7])
    state = replace(
        task_state.state,
        qpos=torch.cat(
            [qpos[..., :3] @ rotation, multiply_quaternions(quaternion, qpos[..., 3:7]), qpos[..., 7:]], -1
        ),
        qvel=torch.cat([qvel[..., :3] @ rotation, qvel[..., 3:]], -1),
    )
    points = {name: task_state.params[name] @ rotation for name in point_names}
    return replace(task_state, state=state, params={**task_state.params, **points})
