"""The sequence of fits that identifies a robot's physical parameters."""

import math
import time
from collections.abc import Sequence

import numpy as np
import torch
from tqdm import tqdm

from gnrl.compiler import KernelMonitor
from gnrl.data import Episodes, Windows
from gnrl.models import ForceGN
from gnrl.models.force.parameters import PARAMETER_UNITS, Identification, Parameter
from gnrl.robot import RigidBodies
from gnrl.robot.contacts import find_nearest_contacts
from gnrl.training.physical.config import IdentificationConfig
from gnrl.training.physical.least_squares import (
    MAX_BLOCK_COUNT,
    Problem,
    compute_half_widths,
    minimize,
    search_kinds,
)
from gnrl.training.physical.priors import list_priors
from gnrl.training.physical.simulation import Simulation
from gnrl.training.physical.space import Coordinates, ParameterSpace

DISTURBANCE_KINDS = ("observer_disturbance", "observer_time")
"""These are fitted last and alone, since an estimated disturbance hides errors in the physical parameters."""
EXTENDED_KINDS = (
    "motor_friction",
    "load_friction",
    "stribeck_friction",
    "stribeck_velocity",
    "speed_droop",
    "time_constant",
    "backlash",
)
"""The laws that MJCF cannot express."""
BASIC_KINDS = tuple(kind for kind in PARAMETER_UNITS if kind not in EXTENDED_KINDS + DISTURBANCE_KINDS)
"""The kinds of the first fit."""
SEARCH_KINDS = ("gain", "delay", "damping", "servo_damping", "friction", "armature", "gain", "damping")
"""The kinds whose nominal values may be wrong by orders of magnitude, in the order of the initial search."""
HORIZON_SECONDS = 0.5
"""The length of the fitted rollouts."""
SHORT_HORIZON_SECONDS = 0.12
"""Their length in the first iterations."""
CONTACT_HORIZON_SECONDS = 0.03
"""Their length in data with contacts. In longer ones, errors of the default contact law bias every joint."""
MAX_PROBLEM_SIZE = 55_000
"""The limit on windows times dofs times the substeps in a window, which count as at least 60."""
MAX_WINDOW_COUNT = 256
"""The limit on the number of windows."""
OBSERVATIONS_PER_WINDOW = 4
"""The number of independent errors that a dof has in one window. It weights the data against the prior."""
MAX_ITERATIONS = 8
"""The limit on the iterations of each fit."""
MIN_CONTACT_FRACTION = 0.05
"""The fraction of the steps with a contact from which the fits simulate contacts."""
SAMPLE_STEPS = 2048
"""The number of steps from which scales and contacts are measured."""


def has_frequent_contacts(episodes: Episodes) -> bool:
    """Return whether at least `MIN_CONTACT_FRACTION` of the steps of `episodes` have a contact."""
    qpos = Windows(episodes, 1).spread(SAMPLE_STEPS // 4).states.qpos[:, 0]
    contacts = find_nearest_contacts(episodes.robot, RigidBodies(episodes.robot, qpos), 1)
    return contacts is not None and bool((contacts.gap < 1e-3).float().mean() >= MIN_CONTACT_FRACTION)


@torch.no_grad()
def identify_parameters(
    model: ForceGN, episodes: Episodes, config: IdentificationConfig, compile: bool | None, progress: bool
) -> Identification:
    """Fit the physical parameters of `episodes.robot`. The result depends on no random numbers.

    Args:
        model: A calibrated model on the CPU, which gives the substep and the memory length. It is unchanged.
        episodes: The training data.
        config: The parameters to freeze and to tie.
        compile: Whether to run native kernels. None does so.
        progress: Whether to show a progress bar.

    Raises:
        ValueError: If a pattern of `config` matches no parameter, or a frozen value is invalid.
    """
    robot = episodes.robot
    has_contacts = has_frequent_contacts(episodes)
    sample = Windows(episodes, 1).spread(SAMPLE_STEPS)
    priors = list_priors(robot, sample, episodes.dt, model.memory_steps * episodes.dt, has_contacts)
    space = ParameterSpace(robot, priors, config)
    simulation = Simulation.from_model(model, robot, has_contacts, compile)
    horizons = [CONTACT_HORIZON_SECONDS] if has_contacts else [SHORT_HORIZON_SECONDS, HORIZON_SECONDS]
    half_widths = torch.zeros(2, len(space.kinds), dtype=torch.float64)
    progress_bar = tqdm(
        total=len(horizons) + 2,
        desc="identify",
        bar_format="{desc}: {percentage:3.0f}%|{bar}| {elapsed}",
        disable=not progress,
    )

    def fit(start: Coordinates, kinds: Sequence[str], seconds: float) -> Coordinates:
        problem = make_problem(simulation, space, episodes, kinds, seconds)
        coordinates = minimize(problem, start, MAX_ITERATIONS) if len(problem.active) else start
        progress_bar.update()
        return coordinates

    def fit_with_intervals(start: Coordinates, kinds: Sequence[str]) -> Coordinates:
        coordinates = fit(start, kinds, horizons[-1])
        problem = make_problem(simulation.to_float64(), space, episodes, kinds, horizons[-1])
        if len(problem.active):
            half_widths[:, problem.active] = torch.stack(compute_half_widths(problem, coordinates))
        return coordinates

    with progress_bar, KernelMonitor(time.process_time) as monitor:
        start_time = monitor.get_seconds()
        problem = make_problem(simulation, space, episodes, BASIC_KINDS, horizons[0])
        coordinates = search_kinds(problem, torch.zeros_like(space.nominal), SEARCH_KINDS)
        for horizon_seconds in horizons:
            coordinates = fit(coordinates, BASIC_KINDS, horizon_seconds)
        mjcf_coordinates = coordinates
        mjcf_seconds = monitor.get_seconds() - start_time
        coordinates = fit_with_intervals(mjcf_coordinates, BASIC_KINDS + EXTENDED_KINDS)
        coordinates = fit_with_intervals(coordinates, DISTURBANCE_KINDS)
        seconds = monitor.get_seconds() - start_time
    return Identification(
        list_parameters(space, coordinates, mjcf_coordinates, half_widths), seconds, mjcf_seconds
    )


def make_problem(
    simulation: Simulation, space: ParameterSpace, episodes: Episodes, kinds: Sequence[str], seconds: float
) -> Problem:
    """Return the fit of `kinds` to evenly spaced rollouts of `seconds`, or shorter ones if episodes are."""
    history_steps, horizon = limit_window(
        episodes, simulation.module.config.memory, math.ceil(seconds / episodes.dt - 1e-6)
    )
    windows = Windows(episodes, history_steps + horizon)
    disjoint_count = np.ceil(windows.counts / horizon).sum()
    size = episodes.robot.topology.nv * max(windows.length * simulation.substep_count, 60)
    max_count = min(MAX_WINDOW_COUNT, max(MAX_PROBLEM_SIZE // size, MAX_BLOCK_COUNT))
    if simulation.has_contacts:
        max_count = MAX_WINDOW_COUNT
    count = int(min(max_count, 3 * disjoint_count, len(windows)))
    trajectory = windows.take(np.linspace(0, len(windows) - 1, count).round().astype(int))
    return Problem(
        space,
        lambda candidates: simulation.compute_errors(
            space.make_values(candidates), trajectory, history_steps
        ),
        space.select(kinds),
        OBSERVATIONS_PER_WINDOW * min(count, disjoint_count),
        has_outliers=simulation.has_contacts,
    )


def limit_window(episodes: Episodes, history_steps: int, horizon: int) -> tuple[int, int]:
    """Shorten a window's history and horizon to fit the episodes that hold half of the steps."""
    length = int(np.median(np.repeat(episodes.lengths, episodes.lengths)))
    history_steps = min(history_steps, length // 2)
    return history_steps, min(horizon, length - history_steps)


def list_parameters(
    space: ParameterSpace, coordinates: Coordinates, mjcf_coordinates: Coordinates, half_widths: torch.Tensor
) -> tuple[Parameter, ...]:
    """Decode the coordinates. `half_widths` has a row for the intervals and one for the priors."""
    rows = [coordinates, coordinates - half_widths[0], coordinates + half_widths[0], mjcf_coordinates]
    # The clamp keeps the ends of an uninformative interval finite.
    values = space.decode(space.clamp(torch.stack(rows).clamp(-100, 100))).T.tolist()
    is_determined = [*(half_widths[0] <= half_widths[1] / 2).tolist(), False]
    return tuple(
        Parameter(
            kind=prior.kind,
            target=prior.target,
            index=prior.index,
            unit=prior.unit,
            nominal=prior.nominal,
            value=value,
            lower=lower,
            upper=upper,
            is_determined=is_determined[column],
            is_frozen=column < 0,
            mjcf_value=mjcf_value,
        )
        for prior, column, (value, lower, upper, mjcf_value) in zip(
            space.priors, space.columns.tolist(), values, strict=True
        )
    )
