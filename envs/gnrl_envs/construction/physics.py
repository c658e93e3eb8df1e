"""Rigid-body simulation of one block placement, on pymunk."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any

try:
    import pymunk
except ImportError as error:
    raise ImportError(
        "Construction needs pymunk. Install gnrl with its extra: pip install '.[construction]'"
    ) from error

from gnrl_envs.construction.scene import FLOOR, Box, Kind

GRAVITY = 9.8
"""In scene units per second squared."""
FRICTION = 0.4
"""The friction coefficient of every contact."""
DT = 0.02
"""The simulation time step, in seconds."""
MAX_STEPS = 1000
"""The limit on simulation steps for one placement."""
SOLVER_ITERATIONS = 30
"""Iterations of pymunk's contact solver per step."""
COLLISION_SLOP = 0.002
"""The penetration depth that the contact solver allows."""
REST_SPEED = 0.01
"""A body is at rest when its linear plus its angular speed is below this."""
REST_CHECK_INTERVAL = 10
"""Simulation steps between checks for rest."""


class CollisionType(IntEnum):
    """The pymunk collision type of a shape, which selects its contact callback."""

    PLAIN = 0
    STICKY = 1
    OBSTACLE = 2


class World:
    """A pymunk space of `boxes`. Each group of bonded blocks is one rigid body, since joints would sag."""

    def __init__(self, boxes: Sequence[Box]) -> None:
        self.space = pymunk.Space()
        self.space.gravity = (0, -GRAVITY)
        self.space.collision_slop = COLLISION_SLOP
        self.space.iterations = SOLVER_ITERATIONS
        self.bodies = {group: pymunk.Body() for group in sorted({box.group for box in boxes} - {0})}
        # The simulated floor is much wider than the scene's, so that no block falls indefinitely.
        solids = [FLOOR._replace(width=1000)]
        solids += [box for box in boxes if box.kind in (Kind.PLACED, Kind.OBSTACLE)]
        self.boxes_by_shape = {self._make_shape(box): box for box in solids}
        self.space.add(*self.bodies.values(), *self.boxes_by_shape)
        self.contacts: list[tuple[pymunk.Shape, ...]] = []
        """The pairs of shapes that came into contact and include a sticky block or an obstacle."""
        for collision_type in (CollisionType.STICKY, CollisionType.OBSTACLE):
            self.space.on_collision(collision_type, None, begin=_record_contact, data=self.contacts)

    def simulate(self, max_steps: int) -> int:
        """Step until all bodies rest or `contacts` is not empty. Return the unused part of `max_steps`."""
        for step_count in range(1, max_steps + 1):
            self.space.step(DT)
            if self.contacts or (step_count % REST_CHECK_INTERVAL == 0 and self._is_at_rest()):
                break
        return max_steps - step_count

    def update_pose(self, box: Box) -> Box:
        """Return a copy of `box`, one of the initial boxes, at its current simulated pose."""
        if not box.group:
            return box
        body = self.bodies[box.group]
        x, y = body.local_to_world((box.x, box.y))
        return box._replace(x=x, y=y, angle=box.angle + body.angle)

    def _make_shape(self, box: Box) -> pymunk.Shape:
        shape = pymunk.Poly(self.bodies.get(box.group, self.space.static_body), box.compute_corners())
        # pymunk multiplies the friction coefficients of the two shapes in a contact.
        shape.friction = FRICTION**0.5
        if box.kind == Kind.OBSTACLE:
            shape.collision_type = CollisionType.OBSTACLE
        else:
            shape.collision_type = CollisionType.STICKY if box.sticky else CollisionType.PLAIN
        if box.group:
            shape.density = 1
        return shape

    def _is_at_rest(self) -> bool:
        return all(
            body.velocity.length + abs(body.angular_velocity) < REST_SPEED for body in self.bodies.values()
        )


def _record_contact(arbiter: pymunk.Arbiter, _: pymunk.Space, contacts: Any) -> None:
    contacts.append(arbiter.shapes)


def are_overlapping(first: Box, second: Box) -> bool:
    """Return whether two boxes penetrate more deeply than a resting contact, by the separating axis test."""
    first_corners = first.compute_corners()
    second_corners = second.compute_corners()
    for box in (first, second):
        x_axis = pymunk.Vec2d(1, 0).rotated(box.angle)
        for axis in (x_axis, x_axis.perpendicular()):
            first_extent = [axis.dot(corner) for corner in first_corners]
            second_extent = [axis.dot(corner) for corner in second_corners]
            depth = min(max(first_extent) - min(second_extent), max(second_extent) - min(first_extent))
            if depth < 2 * COLLISION_SLOP:
                return False
    return True


def drop_block(boxes: Sequence[Box], block: Box) -> tuple[Box, ...] | str:
    """Lower a block until it touches a solid box, release it, and simulate until all bodies rest.

    Args:
        boxes: The boxes of the scene.
        block: The horizontal block to add.

    Returns:
        The boxes at their final poses, with `block` last. On failure, "overlap" if `block` starts inside a
        solid box, or "obstacle" if any block touches an obstacle.
    """
    left, bottom, right, top = block.compute_bounds()
    support_y = 0.0
    for box in boxes:
        box_left, box_bottom, box_right, box_top = box.compute_bounds()
        overlaps_in_x = box_left < right - COLLISION_SLOP and box_right > left + COLLISION_SLOP
        if box.kind != Kind.TARGET and overlaps_in_x and box_bottom < top:
            if box_top > bottom and are_overlapping(box, block):
                return "overlap"
            support_y = max(support_y, box_top)
    release_y = block.y + min(support_y - COLLISION_SLOP / 2 - bottom, 0)
    boxes = (*boxes, block._replace(y=release_y, group=len(boxes)))
    steps_left = MAX_STEPS
    while steps_left and any(box.group for box in boxes):
        world = World(boxes)
        steps_left = world.simulate(steps_left)
        boxes = tuple(map(world.update_pose, boxes))
        contacts = [[world.boxes_by_shape[shape] for shape in pair] for pair in world.contacts]
        if any(box.kind == Kind.OBSTACLE for pair in contacts for box in pair):
            return "obstacle"
        if not contacts:
            break
        boxes = merge_groups(boxes, [{box.group for box in pair} for pair in contacts])
    return tuple(boxes)


def merge_groups(boxes: Sequence[Box], bonds: list[set[int]]) -> tuple[Box, ...]:
    """Return `boxes` with each connected set of groups in `bonds` merged into its lowest group."""
    while bonds:
        merged = bonds.pop()
        boxes = [box._replace(group=min(merged)) if box.group in merged else box for box in boxes]
        bonds = [bond | merged if bond & merged else bond for bond in bonds]
    return tuple(boxes)
