"""The free coordinates of a fit, after freezing and tying, and their map to parameter values."""

import math
from collections import defaultdict
from collections.abc import Sequence
from fnmatch import fnmatchcase

import torch
from jaxtyping import Float
from torch import Tensor

from gnrl.models.force.parameters import ParameterValues, get_nominal_values
from gnrl.robot import Robot
from gnrl.training.physical.config import IdentificationConfig
from gnrl.training.physical.priors import Prior

Coordinates = Float[Tensor, "*batch coordinate"]


class ParameterSpace:
    """Each coordinate is the x of a `Prior`. Tied parameters have the coordinate of the first of them.

    Attributes:
        frozen: The value of each frozen parameter, by its index in `priors`.
        columns: [parameter] index of each parameter's coordinate. It is -1 for a frozen parameter.
        kinds: The kind of each coordinate.
        lower: The lower bound of each coordinate.
        upper: Its upper bound.
        covariance: [coordinate, coordinate] of the prior, whose mean is zero.

    Raises:
        ValueError: If a pattern matches no parameter, or a frozen value is invalid.
    """

    def __init__(self, robot: Robot, priors: Sequence[Prior], config: IdentificationConfig) -> None:
        self.robot = robot
        self.priors = priors
        self.frozen: dict[int, float] = {}
        for entry in config.freeze:
            pattern, has_value, text = entry.partition("=")
            for index in find_matches(priors, pattern):
                self.frozen[index] = parse_value(priors[index], text) if has_value else priors[index].nominal
        leaders = {index: index for index in range(len(priors)) if index not in self.frozen}
        for pattern in config.tie:
            merged = defaultdict(set)
            for index in filter(leaders.__contains__, find_matches(priors, pattern)):
                merged[priors[index].kind].add(leaders[index])
            for group in merged.values():
                leaders |= {index: min(group) for index, leader in leaders.items() if leader in group}
        columns = {leader: column for column, leader in enumerate(sorted(set(leaders.values())))}
        self.columns = torch.tensor([columns.get(leaders.get(index, -1), -1) for index in range(len(priors))])
        free = [priors[leader] for leader in columns]
        self.kinds = [prior.kind for prior in free]

        def collect(name: str) -> Tensor:
            return torch.tensor([getattr(prior, name) for prior in free], dtype=torch.float64)

        self.nominal = collect("nominal")
        self.scale = collect("scale")
        self.is_signed = collect("is_signed").bool()
        self.lower = torch.where(self.is_signed, -math.inf, (self.scale / (self.nominal + self.scale)).log())
        upper = ((collect("maximum") + self.scale) / (self.nominal + self.scale)).log()
        self.upper = torch.where(self.is_signed, math.inf, upper)
        same_kind = torch.tensor([first == second for first in self.kinds for second in self.kinds])
        shared_std = collect("shared_std")
        self.covariance = collect("std").square().diag() + same_kind.view(
            len(free), len(free)
        ) * shared_std.outer(shared_std)

    def select(self, kinds: Sequence[str]) -> Tensor:
        """Return the indices of the coordinates that have one of `kinds`."""
        return torch.tensor(
            [index for index, kind in enumerate(self.kinds) if kind in kinds], dtype=torch.long
        )

    def clamp(self, coordinates: Coordinates) -> Coordinates:
        """Project `coordinates` onto their bounds."""
        return coordinates.clamp(self.lower, self.upper)

    def decode(self, coordinates: Coordinates) -> Float[Tensor, "*batch parameter"]:
        """Return the value of each of `priors`."""
        positive = (self.nominal + (self.nominal + self.scale) * coordinates.expm1()).clamp(min=0)
        free = torch.where(self.is_signed, self.nominal + self.scale * coordinates, positive)
        values = torch.nn.functional.pad(free, (0, 1))[..., self.columns]
        values[..., list(self.frozen)] = values.new_tensor(list(self.frozen.values()))
        return values

    def make_values(self, coordinates: Float[Tensor, "batch coordinate"]) -> ParameterValues:
        """Return the values of all kinds, which are nominal where there is no parameter."""
        values = {
            kind: each.repeat(len(coordinates), 1) for kind, each in get_nominal_values(self.robot).items()
        }
        for prior, column in zip(self.priors, self.decode(coordinates).T, strict=True):
            values[prior.kind][:, prior.index] = column
        return values


def find_matches(priors: Sequence[Prior], pattern: str) -> list[int]:
    """Return the indices of the `priors` whose kind or name matches `pattern`.

    Raises:
        ValueError: If there are none.
    """
    matches = [
        index
        for index, prior in enumerate(priors)
        if pattern == prior.name or fnmatchcase(prior.name if ":" in pattern else prior.kind, pattern)
    ]
    if not matches:
        kind = pattern.partition(":")[0]
        choices = [prior.name for prior in priors if prior.kind == kind] or dict.fromkeys(
            prior.kind for prior in priors
        )
        raise ValueError(f"No parameter matches {pattern!r}. Choose from: {', '.join(choices)}.")
    return matches


def parse_value(prior: Prior, text: str) -> float:
    """Return the number `text`. Raises ValueError unless the parameter of `prior` can have that value."""
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    is_above_minimum = prior.is_signed or value > 0 or (value == 0 and prior.scale > 0)
    if not (math.isfinite(value) and is_above_minimum and value <= prior.maximum):
        minimum = "(-inf" if prior.is_signed else "[0" if prior.scale > 0 else "(0"
        raise ValueError(
            f"{prior.name} cannot be frozen at {text!r}. Give a number in {minimum}, {prior.maximum:g}]."
        )
    return value
