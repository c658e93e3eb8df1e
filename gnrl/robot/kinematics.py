"""Forward kinematics by the product of exponentials, with the batch axis last."""

import torch
from jaxtyping import Float
from torch import Tensor

from gnrl.robot.cache import KinematicTree
from gnrl.robot.coordinates import get_ball_quaternions

Transforms = Float[Tensor, "3 4 transform batch"]
"""One rigid transform for each dof, and then the world's."""


def compose_transforms(first: Tensor, second: Tensor) -> Tensor:
    """Return the matrix product over the two leading axes."""
    return (first[:, :, None] * second).sum(1)


def compute_dof_transforms(tree: KinematicTree, qpos: Float[Tensor, "batch nq"]) -> Transforms:
    """Return the transform from the reference pose to `qpos` of the subtree of each dof."""
    displacement = qpos.T[tree.padded_qpos] - tree.padded_reference
    transforms = torch.addcmul(
        tree.identity, tree.twists, torch.where(tree.padded_is_slide, displacement, displacement.sin())
    )
    transforms = torch.addcmul(transforms, tree.twists_squared, 1 - displacement.cos())
    if len(tree.ball_dofs):
        # A ball joint's first dof has its whole rotation, so that all three axes rotate with the body.
        quaternions = get_ball_quaternions(tree, qpos).permute(1, 2, 0)
        twists = (tree.ball_twists * quaternions[:, 1:]).sum(3)
        rotations = tree.identity + 2 * (quaternions[:, 0] * twists + compose_transforms(twists, twists))
        transforms = transforms.index_copy(
            2, tree.ball_dofs[:, 0], rotations.expand(4, 4, -1, transforms.shape[3])
        )
    # Pointer jumping: each round doubles the length of chain that a transform covers.
    for parents in tree.pointer_jumps:
        transforms = compose_transforms(transforms.index_select(2, parents), transforms)
    return transforms[:3]


def apply_transforms(
    transforms: Transforms, indices: Tensor, columns: Float[Tensor, "4 column entity batch"]
) -> Tensor:
    """Transform homogeneous `columns`, given in the reference pose, by the `transforms` at `indices`."""
    return compose_transforms(transforms.index_select(2, indices), columns)


def compute_body_poses(tree: KinematicTree, transforms: Transforms) -> Float[Tensor, "batch body 4 3"]:
    """Return each body's three principal axes and its center of mass, as rows."""
    return (
        apply_transforms(transforms, tree.body_transform_indices, tree.body_pose)
        .permute(3, 2, 1, 0)
        .contiguous()
    )
