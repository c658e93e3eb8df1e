"""Systems with latent relations: those of Kipf et al. (2018), and three variants."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse
from scipy.spatial import KDTree

from gnrl_envs.validation import validate_integer

FRAME_SECONDS = 0.1
"""The time between frames."""
BOX_HALF_WIDTH = 5.0
"""Particles are reflected where a coordinate's magnitude exceeds this."""
MAX_FORCE = 100.0
"""Each force component is clipped to this magnitude."""
INITIAL_SPEED = 0.5
"""The speed of every particle at the start."""
MAX_STIFFNESS = 0.1
"""The stiffness of the stiffest spring type."""
PAIRS_PER_CHUNK = 20_000
"""The approximate number of object pairs, over all sequences, that are simulated together."""
MAX_OBJECTS = 100
"""The largest `objects` that `simulate` accepts."""


class SimulationResult(NamedTuple):
    """Simulated trajectories, and the true relation type of each ordered pair of objects."""

    states: Float[np.ndarray, "sequence frame object feature"]
    relations: Int[np.ndarray, "sequence sender receiver"]


def integrate_leapfrog(
    initial_state: Float[np.ndarray, "2 object axis sequence"],
    compute_force: Callable[[np.ndarray], np.ndarray],
    frame_count: int,
    substeps: int,
    box_half_width: float,
) -> Float[np.ndarray, "sequence frame object 4"]:
    """Integrate unit masses in float32.

    Args:
        initial_state: Positions and velocities. The sequence axis is last, where NumPy vectorizes best.
        compute_force: Maps [object, axis, sequence] positions to forces of the same shape.
        frame_count: The number of frames to return. The initial state is not one of them.
        substeps: Integration steps per frame.
        box_half_width: The distance from the origin to each reflecting wall.

    Returns:
        The position and the velocity of each object.
    """
    position, velocity = initial_state.astype(np.float32)
    dt = FRAME_SECONDS / substeps
    states = []
    for _ in range(frame_count):
        for _ in range(substeps):
            velocity += dt * compute_force(position).clip(-MAX_FORCE, MAX_FORCE)
            position += dt * velocity
            outside = abs(position) > box_half_width
            if outside.any():
                side = np.sign(position[outside])
                position[outside] = 2 * box_half_width * side - position[outside]
                velocity[outside] = -side * abs(velocity[outside])
        states.append(np.concatenate([position, velocity], 1))
    return np.transpose(states, (3, 0, 1, 2))


def sample_initial_state(
    rng: np.random.Generator, positions: Float[np.ndarray, "object axis sequence"]
) -> Float[np.ndarray, "2 object axis sequence"]:
    """Stack `positions` with velocities of `INITIAL_SPEED` in uniformly random directions."""
    headings = rng.normal(size=positions.shape)
    return np.stack([positions, INITIAL_SPEED * headings / np.linalg.norm(headings, axis=1, keepdims=True)])


def sample_relations(
    rng: np.random.Generator, count: int, object_count: int, type_count: int, directed: bool = False
) -> Int[np.ndarray, "sequence sender receiver"]:
    """Sample `count` matrices of uniform relation types: 0 on the diagonal, symmetric unless `directed`."""
    shape = (2, count, object_count, object_count)
    upper, lower = np.triu(rng.integers(type_count, size=shape, dtype=np.int8), 1)
    return upper + (lower if directed else upper).swapaxes(1, 2)


def simulate_springs(
    rng: np.random.Generator,
    count: int,
    object_count: int,
    frame_count: int,
    types: int = 2,
    directed: bool = False,
) -> SimulationResult:
    """Simulate `count` sequences of particles joined by springs of zero rest length.

    Stiffness is proportional to the relation type, from 0 to `MAX_STIFFNESS` at `types - 1`. A `directed`
    spring acts only on its receiver.
    """
    relations = sample_relations(rng, count, object_count, types, directed)
    stiffness = MAX_STIFFNESS * relations / (types - 1)
    # The negated graph Laplacian maps positions to forces.
    coupling = stiffness - np.eye(object_count) * stiffness.sum(1)[:, None]
    coupling = coupling.transpose(1, 2, 0).astype(np.float32, order="C")
    compute_force = partial(np.einsum, "srb,sab->rab", coupling)
    initial_state = sample_initial_state(rng, rng.normal(0, 0.5, (object_count, 2, count)))
    states = integrate_leapfrog(initial_state, compute_force, frame_count, 100, BOX_HALF_WIDTH)
    return SimulationResult(states, relations)


def simulate_charges(
    rng: np.random.Generator, count: int, object_count: int, frame_count: int
) -> SimulationResult:
    """Simulate `count` sequences of unit charges. Relation type 0 attracts, and type 1 repels."""
    charges = rng.choice(np.array([-1, 1], np.float32), (object_count, count))
    first, second = np.triu_indices(object_count, 1)
    identity = np.eye(object_count, dtype=np.float32)
    incidence = identity[first] - identity[second]
    charge_products = charges[first] * charges[second]

    def compute_force(position: np.ndarray) -> np.ndarray:
        offsets = (incidence @ position.reshape(object_count, -1)).reshape(-1, 2, count)
        squared_distances = offsets[:, 0] ** 2 + offsets[:, 1] ** 2 + 1e-12
        offsets *= (charge_products / (squared_distances * np.sqrt(squared_distances)))[:, None]
        return (incidence.T @ offsets.reshape(len(incidence), -1)).reshape(position.shape)

    initial_state = sample_initial_state(rng, rng.normal(size=(object_count, 2, count)))
    states = integrate_leapfrog(initial_state, compute_force, frame_count, 100, BOX_HALF_WIDTH)
    repels = (charges.T[:, None] == charges.T[..., None]) & ~np.eye(object_count, dtype=bool)
    return SimulationResult(states, repels.astype(np.int8))


def simulate_kuramoto(
    rng: np.random.Generator, count: int, object_count: int, frame_count: int
) -> SimulationResult:
    """Simulate `count` sequences of Kuramoto oscillators with fourth-order Runge-Kutta.

    The features are the phase rate (rad/s), the sine of the phase, and the natural frequency (rad/s).
    """
    substeps = 10
    dt = FRAME_SECONDS / substeps
    relations = sample_relations(rng, count, object_count, 2)
    natural_frequency = rng.uniform(1, 10, (object_count, count)).astype(np.float32)
    phase = rng.uniform(0, 2 * math.pi, (object_count, count)).astype(np.float32)
    coupling = relations.transpose(1, 2, 0).astype(np.float32, order="C")
    sum_neighbors = partial(np.einsum, "srb,sb->rb", coupling)

    def compute_rate(phase: np.ndarray) -> np.ndarray:
        sine = np.sin(phase)
        cosine = np.cos(phase)
        return natural_frequency + cosine * sum_neighbors(sine) - sine * sum_neighbors(cosine)

    states = []
    for step in range(substeps * frame_count):
        rates = [compute_rate(phase)]
        for fraction in (0.5, 0.5, 1):
            rates.append(compute_rate(phase + fraction * dt * rates[-1]))
        mean_rate = (rates[0] + 2 * rates[1] + 2 * rates[2] + rates[3]) / 6
        if step % substeps == 0:
            states.append([mean_rate, np.sin(phase), natural_frequency])
        phase = (phase + dt * mean_rate) % (2 * math.pi)
    return SimulationResult(np.transpose(states, (3, 0, 2, 1)), relations)


SYSTEMS: dict[str, Callable[..., SimulationResult]] = {
    "springs": simulate_springs,
    "charged": simulate_charges,
    "kuramoto": simulate_kuramoto,
}
"""The simulator of each system, by name."""


def simulate(
    system: str, count: int, objects: int = 5, frames: int = 49, seed: int = 0, **options: Any
) -> SimulationResult:
    """Simulate independent sequences of a system, each with newly sampled relations.

    Args:
        system: A key of `SYSTEMS`.
        count: The number of sequences.
        objects: Objects per sequence, from 2 to `MAX_OBJECTS`.
        frames: Frames per sequence, 0.1 s apart.
        seed: Seeds the relations and the initial states.
        **options: For "springs", `types` and `directed`. See `simulate_springs`.

    Returns:
        The states and the true relations. A particle's features are x, y and their velocities, and it is
        reflected at coordinates of -5 and 5. For oscillators, see `simulate_kuramoto`.

    Raises:
        ValueError: If `system` is unknown, or `count`, `objects` or `frames` is out of range.
    """
    if system not in SYSTEMS:
        raise ValueError(f"Unknown system {system!r}. Choose from: {', '.join(SYSTEMS)}.")
    count = validate_integer("count", count, 1)
    frames = validate_integer("frames", frames, 1)
    objects = validate_integer("objects", objects, 2, MAX_OBJECTS)
    rng = np.random.default_rng(seed)
    chunk_size = 2 * PAIRS_PER_CHUNK // objects**2
    chunks = [
        SYSTEMS[system](rng, min(chunk_size, count - start), objects, frames, **options)
        for start in range(0, count, chunk_size)
    ]
    return SimulationResult(*map(np.concatenate, zip(*chunks, strict=True)))


def spring_sheet(
    objects: int, frames: int = 100, seed: int = 0
) -> tuple[Float[np.ndarray, "frame object 4"], Int[np.ndarray, "link 2"]]:
    """Simulate particles on a jittered grid, with springs of unit length and stiffness on 40% of near pairs.

    Args:
        objects: The number of particles, at least 2.
        frames: The number of frames, 0.1 s apart.
        seed: Seeds the grid, the springs and the initial velocities.

    Returns:
        Each particle's position and velocity, and the two particle indices of each spring.

    Raises:
        ValueError: If `objects` is not an integer of at least 2.
    """
    rng = np.random.default_rng(seed)
    column_count = math.isqrt(validate_integer("objects", objects, 2) - 1) + 1
    cells = np.stack(np.divmod(rng.permutation(objects), column_count), 1)
    positions = cells + rng.uniform(-0.2, 0.2, (objects, 2))
    links = KDTree(positions).query_pairs(1.5, output_type="ndarray")
    links = links[rng.random(len(links)) < 0.4]
    identity = sparse.eye_array(objects, format="csr", dtype=np.float32)
    incidence = identity[links[:, 0]] - identity[links[:, 1]]

    def compute_force(position: np.ndarray) -> np.ndarray:
        offsets = incidence @ position[..., 0]
        return (incidence.T @ (offsets / np.linalg.norm(offsets, axis=1, keepdims=True) - offsets))[..., None]

    initial_state = sample_initial_state(rng, positions[..., None])
    return integrate_leapfrog(initial_state, compute_force, frames, 20, math.inf)[0], links
