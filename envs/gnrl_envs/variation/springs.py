"""Hidden springs and dampers between centers of mass, as tendons in a copy of the MuJoCo model."""

import numpy as np

from gnrl.robot import Robot
from gnrl.robot.pairs import compute_mean_pair_distance, select_candidate_pairs
from gnrl_envs.base import Array, RobotEnv
from gnrl_envs.description.source import SourceModel
from gnrl_envs.output_suppression import suppress_mujoco_warnings
from gnrl_envs.variation.options import Variation

# The name prefix of the sites that the tendons connect.
SITE_PREFIX = "gnrl_hidden_"
# Each coefficient is its nominal value times a log-uniform factor between the inverse of this and this.
MAX_FACTOR = 2.0


class HiddenSprings:
    """A copy of an env's model with an extra tendon, initially inactive, for each pair of bodies.

    Args:
        source: The env whose model is copied.
        variation: The number and stiffness of the springs and dampers.

    Raises:
        ValueError: If the robot has too few pairs of bodies, or if `source` has no `MjSpec`.
    """

    def __init__(self, source: RobotEnv, variation: Variation) -> None:
        robot = source.robot
        pairs = select_candidate_pairs(robot).numpy()
        is_adjacent = np.array(robot.topology.body_parent)[pairs[:, 1]] == pairs[:, 0]
        self.pairs = pairs if variation.neighbours else pairs[~is_adjacent]
        if variation.springs + variation.dampers > len(self.pairs):
            alternative = ", or allow `neighbours`" if len(pairs) > len(self.pairs) else ""
            raise ValueError(
                f"{robot.name} supports at most {len(self.pairs)} springs and dampers, one per pair of "
                f"bodies. Lower their counts{alternative}."
            )
        spec = source.get_spec()
        jointed_bodies = SourceModel(source.model).jointed_bodies
        self.body_count = len(jointed_bodies)
        for index, body in enumerate(jointed_bodies):
            # A nonzero offset, since MuJoCo's compiler would otherwise tie the site to the body frame.
            spec.bodies[body].add_site(
                name=f"{SITE_PREFIX}{index}", pos=[1e-3, 2e-3, 3e-3], rgba=[0, 0, 0, 0]
            )
        for pair in self.pairs:
            tendon = spec.add_tendon(springlength=[0, 0], limited=False, rgba=[0, 0, 0, 0])
            for index in pair:
                tendon.wrap_site(f"{SITE_PREFIX}{index}")
        with suppress_mujoco_warnings():
            self.model = spec.compile()
        self.sites = np.array(
            [self.model.site(f"{SITE_PREFIX}{index}").id for index in range(self.body_count)]
        )
        self.stiffness = (
            compute_default_stiffness(robot) if variation.stiffness is None else variation.stiffness
        )
        self.damping = np.sqrt(self.stiffness * float(robot.mass.mean()))
        """In N s/m: half the critical damping of a body with the mean mass."""

    def sample(self, rng: np.random.Generator, spring_count: int, damper_count: int) -> dict[str, Array]:
        """Return "springs" in N/m and "dampers" in N s/m, as symmetric [body, body] matrices."""
        first, second = rng.permutation(self.pairs)[: spring_count + damper_count].T
        factors = MAX_FACTOR ** rng.uniform(-1, 1, len(first))
        coefficients = np.zeros((2, self.body_count, self.body_count))
        is_damper = np.arange(len(first)) >= spring_count
        coefficients[is_damper.astype(int), first, second] = factors * np.where(
            is_damper, self.damping, self.stiffness
        )
        return dict(zip(("springs", "dampers"), coefficients + coefficients.swapaxes(1, 2), strict=True))

    def attach(self, robot: Robot, springs: Array, dampers: Array) -> None:
        """Write the matrices from `sample` to `model`, with the sites at the centers of mass of `robot`."""
        source = SourceModel(self.model)
        origins = source.data.xpos[source.jointed_bodies]
        rotations = source.data.xmat[source.jointed_bodies].reshape(-1, 3, 3)
        offsets = robot.body_pose[..., 3].numpy() - origins
        self.model.site_pos[self.sites] = np.einsum("bij,bi->bj", rotations, offsets)
        hidden_tendons = slice(-len(self.pairs), None)
        self.model.tendon_stiffness[hidden_tendons] = springs[*self.pairs.T]
        self.model.tendon_damping[hidden_tendons] = dampers[*self.pairs.T]


def compute_default_stiffness(robot: Robot) -> float:
    """Return the stiffness in N/m that gives the mean motor force at the mean distance between bodies.

    Raises:
        ValueError: If no motor drives a joint.
    """
    distance = compute_mean_pair_distance(robot)
    forces = robot.gear.abs() * (robot.force_law[:, 0] * robot.control_range.diff()[:, 0] / 2)[:, None]
    forces = forces.minimum(robot.gear.abs() * robot.force_range[:, 1:].clamp(max=1e12))
    levers = forces.new_tensor([1 if kind == "slide" else distance for kind in robot.topology.dof_kind])
    if not forces.any():
        raise ValueError(f"{robot.name} has no motor on a joint to size springs by. Give their stiffness.")
    return float((forces / levers)[forces > 0].mean() / distance)
