"""Operations on the manifold of joint positions, where each ball joint is a unit wxyz quaternion."""

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from gnrl.robot.cache import KinematicTree

Positions = Float[Tensor, "*batch nq"]
Tangent = Float[Tensor, "*batch nv"]


def integrate_positions(tree: KinematicTree, qpos: Positions, displacement: Tangent) -> Positions:
    """Return `qpos ⊕ displacement`, like MuJoCo's `mj_integratePos`."""
    if not len(tree.ball_dofs):
        return qpos + displacement
    quaternions = multiply_quaternions(
        get_ball_quaternions(tree, qpos), _convert_to_quaternion(displacement[..., tree.ball_dofs])
    )
    qpos = qpos.index_add(-1, tree.dof_qpos, displacement)
    return qpos.index_copy(-1, tree.ball_qpos.flatten(), quaternions.flatten(-2))


def differentiate_positions(tree: KinematicTree, start: Positions, end: Positions) -> Tangent:
    """Return the displacement `end ⊖ start`, like MuJoCo's `mj_differentiatePos`."""
    if not len(tree.ball_dofs):
        return end - start
    inverse = get_ball_quaternions(tree, start) * start.new_tensor([1, -1, -1, -1])
    return _insert_rotation_vectors(
        tree, end - start, multiply_quaternions(inverse, get_ball_quaternions(tree, end))
    )


def compute_dof_positions(tree: KinematicTree, qpos: Positions) -> Tangent:
    """Return `qpos` with each quaternion replaced by its rotation vector, in radians."""
    if not len(tree.ball_dofs):
        return qpos
    return _insert_rotation_vectors(tree, qpos, get_ball_quaternions(tree, qpos))


def _insert_rotation_vectors(tree: KinematicTree, values: Positions, quaternions: Tensor) -> Tangent:
    rotation_vectors = _convert_to_rotation_vector(quaternions).flatten(-2)
    return values[..., tree.dof_qpos].index_copy(-1, tree.ball_dofs.flatten(), rotation_vectors)


def get_ball_quaternions(tree: KinematicTree, qpos: Positions) -> Float[Tensor, "*batch ball 4"]:
    """Return the normalized wxyz quaternion of each ball joint."""
    return functional.normalize(qpos[..., tree.ball_qpos], dim=-1)


def multiply_quaternions(first: Tensor, second: Tensor) -> Tensor:
    """Return the Hamilton product of two [..., 4] wxyz quaternions."""
    w1, v1 = first.split([1, 3], -1)
    w2, v2 = second.split([1, 3], -1)
    scalar = w1 * w2 - (v1 * v2).sum(-1, keepdim=True)
    return torch.cat([scalar, w1 * v2 + w2 * v1 + torch.linalg.cross(v1, v2)], -1)


def _convert_to_quaternion(rotation_vector: Tensor) -> Tensor:
    half_angle = compute_safe_norm(rotation_vector) / 2
    return torch.cat([half_angle.cos(), rotation_vector * (half_angle.sin() / (2 * half_angle))], -1)


def _convert_to_rotation_vector(quaternion: Tensor) -> Tensor:
    scalar, vector = torch.where(quaternion[..., :1] < 0, -quaternion, quaternion).split([1, 3], -1)
    sine = compute_safe_norm(vector)
    return vector * (2 * torch.atan2(sine, scalar) / sine)


def compute_safe_norm(vectors: Tensor, dim: int = -1) -> Tensor:
    """Return the Euclidean norm along `dim`, which is kept. It is positive and differentiable at zero."""
    return (vectors.square().sum(dim, keepdim=True) + 1e-18).sqrt()
