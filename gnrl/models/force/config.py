"""The default model's options."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt
from pydantic.dataclasses import dataclass

from gnrl.config import STRICT_CONFIG, Count, Steps, Width


@dataclass(frozen=True, config=STRICT_CONFIG)
class ForceConfig:
    """The architecture and identification options of `ForceGN`."""

    kind: Literal["gn"] = "gn"
    width: Width | None = None
    """The size of each node and edge latent. None is 16."""
    rounds: Count = 1
    """Rounds of message passing in each substep."""
    substeps: PositiveInt | tuple[PositiveInt, ...] | None = None
    """Substeps per model step, optionally per robot. None is one per 10 ms, or 50 ms without stiff terms."""
    iterations: Annotated[int, Field(ge=1, le=100)] = 3
    """Newton steps in each substep."""
    contacts: PositiveInt | None = None
    """The number of nearest contacts that become edges. None is 4, plus 4 for every 12 dofs, up to 32."""
    memory: Steps = 4
    """Past steps that warm up a GRU on each joint, and the longest actuation delay. 0 disables both."""
    relations: Annotated[int, Field(ge=0, le=8)] = 2
    """The number of relation types between two bodies, excluding the no-relation type."""
    most_relations: Annotated[int, Field(ge=1, le=64)] = 8
    """The maximum number of relations in one episode."""
    identify: bool = True
    """Whether to correct masses, inertias, gears, damping and friction."""
    window: Annotated[int, Field(ge=2, le=1000)] = 40
    """Past steps from which an episode's relations and parameters are inferred."""
    dynamic: bool = False
    """Whether those may change within an episode, so that they are inferred periodically."""
