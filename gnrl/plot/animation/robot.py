"""Animation of a robot's motion, drawn from its forward kinematics."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from gnrl.files import replacing
from gnrl.plot.animation.gif import encode_gif
from gnrl.plot.animation.renderer import Renderer
from gnrl.robot import Robot, State

MAX_DURATION_SECONDS = 12.0
"""Longer motions are played faster."""
MIN_FRAME_SECONDS = 0.04
"""Minimum playback time between frames."""


def animate(
    robot: Robot,
    motions: Mapping[str, State],
    dt: float,
    params: Mapping[str, ArrayLike] | None = None,
    *,
    path: str | Path,
) -> None:
    """Write a GIF of one motion, or of two with the second overlaid on the first.

    It plays in real time, or faster by an integer factor if that would take more than 12 s.

    Args:
        robot: The robot to draw.
        motions: States with a leading time axis, by name. The camera follows the first, so the second may
            diverge.
        dt: Seconds between states.
        params: The episode's task parameters. Each 3-vector is drawn as a point, with the radius
            `NAME_radius` if that is given. Those named `robot_*` override fields of `robot`.
        path: Output file, ending in `.gif`.

    Raises:
        ValueError: If `path` or `dt` is invalid, there are not one or two motions of shape `[time, nq]` with
            the same length, or the first has no finite state.
    """
    path = Path(path)
    if path.suffix.lower() != ".gif":
        raise ValueError(f"An animation is a GIF, and cannot be saved as {path}. End the name with .gif.")
    if not 0 < dt < math.inf:
        raise ValueError(f"dt is {dt}, but must be the positive number of seconds between two states.")
    steps, speed = select_frames(_get_common_length(robot, motions), dt)
    subsampled = {name: motion[steps.tolist()] for name, motion in motions.items()}
    renderer = Renderer(robot, subsampled, params or {})
    speed_label = f"{speed}\N{MULTIPLICATION SIGN} speed \N{MIDDLE DOT} " if speed > 1 else ""
    frames = (
        renderer.render_frame(frame, f"{speed_label}{step * dt:.1f} s") for frame, step in enumerate(steps)
    )
    with replacing(path) as temporary:
        temporary.write_bytes(encode_gif(frames, steps * dt / speed))


def _get_common_length(robot: Robot, motions: Mapping[str, State]) -> int:
    """Validate the shapes of `motions`, and return their number of time steps."""
    if len(motions) not in (1, 2):
        raise ValueError(f"An animation shows one motion or two, but got {len(motions)}.")
    shapes = {name: tuple(motion.qpos.shape) for name, motion in motions.items()}
    shape = next(iter(shapes.values()))
    nq = robot.topology.nq
    if len(set(shapes.values())) > 1 or shape[1:] != (nq,) or not shape[0]:
        raise ValueError(
            f"Motions of {robot.name} need qpos [time, {nq}] with the same time, but got {shapes}. "
            "Pick one episode of a batch with state[0]."
        )
    return shape[0]


def select_frames(length: int, dt: float) -> tuple[np.ndarray, int]:
    """Return the indices of the steps to draw, including the last, and the playback speed factor."""
    speed = max(math.ceil((length - 1) * dt / MAX_DURATION_SECONDS - 1e-9), 1)
    stride = math.ceil(MIN_FRAME_SECONDS * speed / dt - 1e-9)
    return np.append(np.arange(0, length - 1, max(stride, 1)), length - 1), speed
