"""The configuration of domain randomization."""

from typing import Annotated

from pydantic import Field, NonNegativeInt
from pydantic.dataclasses import dataclass

from gnrl.config import STRICT_CONFIG

FactorLimit = Annotated[float, Field(ge=1, le=10)]
Count = Annotated[int, Field(ge=0, le=100)]
Magnitude = Annotated[float, Field(ge=0, le=1e9)]


@dataclass(frozen=True, config=STRICT_CONFIG)
class Variation:
    """Domain randomization: how the simulated robot differs from its description.

    A factor limit of 2 multiplies the nominal value by a log-uniform factor from 1/2 to 2. An instance is
    false if it changes nothing.

    Raises:
        ValueError: If a field is out of range.
    """

    mass: FactorLimit = 1
    """The factor limit for each body's mass and inertia."""
    gear: FactorLimit = 1
    """The factor limit for each actuator's force."""
    damping: FactorLimit = 1
    """The factor limit for each joint's damping."""
    friction: FactorLimit = 1
    """The factor limit for friction. All contacts share one factor."""
    length: FactorLimit = 1
    """The factor limit for each body's size, at constant mass. Unlike the others, it is observable."""
    springs: Count = 0
    """The maximum number of hidden springs per episode. They join centers of mass, with zero rest length."""
    dampers: Count = 0
    """The maximum number of hidden dampers per episode, on pairs of bodies that have no spring."""
    neighbours: bool = False
    """Whether springs and dampers may join a parent and its child, where they resemble the joint's own."""
    stiffness: Magnitude | None = None
    """The nominal stiffness in N/m, times 1/2 to 2 for each spring. By default, sized to match the motors."""
    delay: Count = 0
    """Control steps before an action takes effect. An episode's first action applies until then."""
    position_noise: Magnitude = 0
    """The standard deviation of each measured joint position, in radians or meters."""
    velocity_noise: Magnitude = 0
    """The standard deviation of each measured joint velocity, in rad/s or m/s."""
    system: NonNegativeInt | None = None
    """The seed of one sample for all episodes, which has the maximum number of springs and dampers."""

    def __bool__(self) -> bool:
        return self != Variation(neighbours=self.neighbours, stiffness=self.stiffness, system=self.system)
