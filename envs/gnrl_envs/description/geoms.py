"""Geoms and their candidate contact pairs."""

from itertools import product

import mujoco
import numpy as np

from gnrl.robot import WORLD
from gnrl.robot.topology import GROUND_SHAPES
from gnrl_envs.description.source import RobotFields, SourceModel, make_poses

# A mesh collides with the ground at its support vertices in these directions.
SUPPORT_DIRECTIONS = np.array(
    [direction for direction in product((-1, 0, 1), repeat=3) if np.count_nonzero(direction) % 2]
)
# The limit on contact pairs. A model computes the gap of each, for every sample and substep.
MAX_CONTACT_PAIRS = 20_000


def read_geoms(source: SourceModel) -> tuple[RobotFields, list[int]]:
    """Return the fields of the geoms that move or can collide, and their MuJoCo indices.

    Raises:
        ValueError: If there are more than `MAX_CONTACT_PAIRS` contact pairs.
    """
    model = source.model
    data = source.data
    shapes = np.array([get_shape_name(model, geom) for geom in range(model.ngeom)])
    pairs = find_contact_pairs(source)
    on_ground = np.isin(shapes[pairs], GROUND_SHAPES)
    pairs = np.where(on_ground[:, 1:], pairs[:, ::-1], pairs)
    geoms = np.union1d(np.flatnonzero(source.body_owner[model.geom_bodyid] != WORLD), pairs)
    pose = make_poses(data.geom_xmat, data.geom_xpos)
    size = model.geom_size.copy()
    vertices = []
    terrain = np.zeros((0, 0))
    for geom in geoms[shapes[geoms] == "mesh"]:
        center, size[geom] = model.geom_aabb[geom].reshape(2, 3)
        pose[geom, :, 3] += pose[geom, :, :3] @ center
        if geom in pairs[on_ground.any(1)]:
            vertices += [
                (geom, point - center)
                for point in find_support_vertices(model, model.geom_dataid[geom], size[geom])
            ]
    for geom in geoms[shapes[geoms] == "hfield"]:
        field = model.hfield(model.geom_dataid[geom])
        terrain = field.data.reshape(field.nrow[0], field.ncol[0])
        size[geom] = field.size[:3]
    # A contact's margin is the sum of its geoms'.
    margin = np.where(source.has_enable_flag("OVERRIDE"), model.opt.o_margin / 2, model.geom_margin)
    topology = {
        "geom_shape": tuple(shapes[geoms].tolist()),
        "geom_body": tuple(source.body_owner[model.geom_bodyid[geoms]].tolist()),
        "geom_pairs": tuple(map(tuple, np.searchsorted(geoms, pairs).tolist())),
        "vertex_geom": tuple(int(np.searchsorted(geoms, geom)) for geom, _ in vertices),
        "terrain_shape": terrain.shape,
    }
    arrays = {
        "geom_pose": pose[geoms],
        "geom_size": size[geoms],
        "geom_margin": margin[geoms],
        "pair_margin": read_pair_margins(source, pairs),
        "vertices": np.array([point for _, point in vertices]),
        "terrain": terrain,
    }
    return RobotFields(topology, arrays), geoms.tolist()


def get_shape_name(model: mujoco.MjModel, geom: int) -> str:
    """Return the MJCF type of a geom, such as "capsule"."""
    return mujoco.mjtGeom(int(model.geom_type[geom])).name.removeprefix("mjGEOM_").lower()


def find_support_vertices(model: mujoco.MjModel, mesh: int, size: np.ndarray) -> np.ndarray:
    """Return the extreme vertices [vertex, 3] of a mesh with half-extents `size` [3]."""
    points = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
    return points[np.unique((points / size.clip(1e-9) @ SUPPORT_DIRECTIONS.T).argmax(0))]


def read_pair_margins(source: SourceModel, pairs: np.ndarray) -> np.ndarray:
    """Return [pair]: an explicit pair's margin, minus the sum of its geoms' margins, which it replaces."""
    model = source.model
    if source.has_enable_flag("OVERRIDE"):
        return np.zeros(len(pairs))
    differences = (
        model.pair_margin - model.geom_margin[model.pair_geom1] - model.geom_margin[model.pair_geom2]
    )
    explicit_pairs = map(frozenset, np.column_stack([model.pair_geom1, model.pair_geom2]).tolist())
    by_pair = dict(zip(explicit_pairs, differences, strict=True))
    return np.array([by_pair.get(frozenset(pair), 0.0) for pair in pairs.tolist()])


def find_contact_pairs(source: SourceModel) -> np.ndarray:
    """Return the geom pairs [pair, 2] that pass MuJoCo's mask, same-body, parent and exclusion filters.

    Raises:
        ValueError: If there are more than `MAX_CONTACT_PAIRS`.
    """
    model = source.model
    if not source.is_enabled("CONSTRAINT", "CONTACT"):
        return np.zeros((0, 2), int)
    owners = source.body_owner[model.geom_bodyid]
    explicit_pairs = np.sort(np.column_stack([model.pair_geom1, model.pair_geom2]))
    pairs = set(
        map(tuple, explicit_pairs[owners[explicit_pairs[:, 0]] != owners[explicit_pairs[:, 1]]].tolist())
    )
    collidable_geoms = np.flatnonzero(model.geom_contype | model.geom_conaffinity)
    # One geom at a time, so that neither time nor memory is spent on pairs beyond the limit.
    for body in np.unique(model.geom_bodyid[collidable_geoms[owners[collidable_geoms] != WORLD]]):
        others = collidable_geoms[owners[collidable_geoms] < source.body_owner[body]]
        others = others[can_bodies_collide(source, body, model.geom_bodyid[others])]
        for geom in collidable_geoms[model.geom_bodyid[collidable_geoms] == body].tolist():
            matches = model.geom_contype[geom] & model.geom_conaffinity[others]
            matches |= model.geom_conaffinity[geom] & model.geom_contype[others]
            pairs.update((min(geom, other), max(geom, other)) for other in others[matches != 0].tolist())
            check_pair_count(len(pairs), len(collidable_geoms))
    check_pair_count(len(pairs), len(collidable_geoms))
    return np.array(sorted(pairs), int).reshape(-1, 2)


def can_bodies_collide(source: SourceModel, body: int, other_bodies: np.ndarray) -> np.ndarray:
    """Return whether `body` and each of `other_bodies` pass the parent filter and the list of exclusions."""
    model = source.model
    bodies = np.sort(np.column_stack([np.full_like(other_bodies, body), other_bodies]))
    ancestor, descendant = np.sort(model.body_weldid[bodies]).T
    is_adjacent = (ancestor != 0) & (ancestor == model.body_weldid[model.body_parentid[descendant]])
    is_excluded = np.isin((bodies[:, 0] << 16) + bodies[:, 1], model.exclude_signature)
    return ~(is_adjacent & source.is_enabled("FILTERPARENT")) & ~is_excluded


def check_pair_count(pair_count: int, geom_count: int) -> None:
    """Raise a `ValueError` if `pair_count` is above `MAX_CONTACT_PAIRS`."""
    if pair_count > MAX_CONTACT_PAIRS:
        raise ValueError(
            f"The robot's {geom_count:,} collision geoms form more than {MAX_CONTACT_PAIRS:,} contact pairs, "
            "which is the limit. Use fewer geoms, or filter pairs with contype, conaffinity or <exclude>."
        )
