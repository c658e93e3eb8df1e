"""Joint detection from the trajectories of rigid bodies."""

import torch
from jaxtyping import Float, Int
from torch import Tensor


def pivot_misfit(
    positions: Float[Tensor, "batch time body 3"],
    rotations: Float[Tensor, "batch time body 3 3"],
    pairs: Int[Tensor, "pair 2"],
) -> Float[Tensor, "batch pair"]:
    """Return the relative residual of a least-squares fit of a point that is fixed in both bodies of a pair.

    Args:
        positions: Body positions in the world frame.
        rotations: Body-to-world rotation matrices.
        pairs: Body indices.

    Returns:
        The residual norm divided by the norm of the pair's relative motion: 0 for a hinge or a ball joint.
    """
    first, second = pairs.unbind(1)
    world_to_first = rotations[:, :, first].mT.double()
    offsets = world_to_first @ (positions[:, :, second] - positions[:, :, first]).double()[..., None]
    relative_rotations = world_to_first @ rotations[:, :, second].double()
    # Centering eliminates the pivot's position in the first body, and leaves that in the second to fit.
    target = _center_and_stack(offsets)
    design = _center_and_stack(relative_rotations)
    residual = target - design @ (torch.linalg.pinv(design, rtol=1e-4) @ target)
    return (residual.norm(dim=(2, 3)) / target.norm(dim=(2, 3)).clamp(min=1e-9)).to(positions)


def _center_and_stack(
    matrices: Float[Tensor, "batch time pair 3 column"],
) -> Float[Tensor, "batch pair row column"]:
    """Subtract the mean over time, and stack the time steps as rows."""
    return (matrices - matrices.mean(1, keepdim=True)).transpose(1, 2).flatten(2, 3)
