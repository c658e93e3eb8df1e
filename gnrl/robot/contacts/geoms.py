"""The geom constants that all collision routines share. Tensors here have the batch axis last."""

from collections.abc import Sequence

import torch
from jaxtyping import Float, Int
from torch import Tensor

from gnrl.robot.cache import RobotCache, to_homogeneous
from gnrl.robot.robot import Robot

ContactCandidates = tuple[Float[Tensor, "7 candidate batch"], Int[Tensor, "batch candidate 2"]]
"""The gap, the midpoint between the surfaces and the normal towards the second body; and the body pairs."""
ROUND_SHAPES = ("sphere", "capsule")
"""The geom types that are a segment with a radius."""


class GeomCache(RobotCache):
    """The poses, sizes and margins of the geoms."""

    def __init__(self, robot: Robot, like: Tensor) -> None:
        super().__init__(robot, like)
        self.shape = self.topology.geom_shape
        self.pose = to_homogeneous(self.robot.geom_pose)
        self.geom_transform_indices = self.get_transform_indices(self.topology.geom_body)
        self.margin = self.robot.geom_margin.T
        size = self.robot.geom_size.permute(2, 1, 0)
        is_round = self.has_shape(*ROUND_SHAPES)
        self.radius = size[0] * is_round
        half_length = size[1] * self.has_shape("capsule", "cylinder")
        cylinder_radius = size[0] * self.has_shape("cylinder")
        self.core = torch.where(
            is_round | self.has_shape("cylinder"),
            torch.stack([cylinder_radius, cylinder_radius, half_length]),
            size,
        )
        """The half extent along each axis, excluding `radius`."""

    def has_shape(self, *shapes: str) -> Tensor:
        """Return a [geom, 1] mask of the geoms whose type is one of `shapes`."""
        return self.make_mask([shape in shapes for shape in self.shape])[:, None]

    def get_pair_margins(self, pairs: Sequence[tuple[int, int]]) -> Float[Tensor, "pair batch"]:
        """Return the `pair_margin` of each of `pairs`, whose two geoms may be in either order."""
        indices = {frozenset(pair): index for index, pair in enumerate(self.topology.geom_pairs)}
        return self.robot.pair_margin.T[self.make_index_tensor([indices[frozenset(pair)] for pair in pairs])]

    def get_pair_bodies(self, pairs: Sequence[tuple[int, int]]) -> Int[Tensor, "1 pair 2"]:
        """Return the bodies of `pairs` of geoms. The world's index is the number of bodies."""
        body = self.make_index_tensor(self.topology.geom_body) % (len(self.topology.bodies) + 1)
        return body[self.make_index_tensor(pairs).view(1, -1, 2)]


def gather_per_sample(values: Tensor, indices: Int[Tensor, "candidate batch"]) -> Tensor:
    """Select each sample's `indices` from `values`, whose last axes are the entry and the batch."""
    return values.expand(*values.shape[:-1], indices.shape[1]).gather(
        -2, indices.expand(*values.shape[:-2], -1, -1)
    )
