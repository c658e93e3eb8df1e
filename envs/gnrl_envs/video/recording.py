"""Video rendering in a subprocess, since a missing display or OpenGL library can abort a process."""

import math
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import gymnasium
import mujoco
import numpy as np

from gnrl.files import replacing
from gnrl.robot import State
from gnrl_envs.base import unwrap_robot_env
from gnrl_envs.validation import validate_integer

# The target interval between video frames.
FRAME_SECONDS = 0.04
# The limit on the width and the height, in pixels.
MAX_IMAGE_SIDE = 4096


def write_video(
    env: gymnasium.Env,
    states: State,
    dt: float,
    path: str | Path,
    *,
    camera: str | None = None,
    size: tuple[int, int] = (480, 360),
) -> None:
    """Render a trajectory in the env's current scene to a real-time video.

    Args:
        env: An env from `make` or `wrap`.
        states: The trajectory, [time, n].
        dt: The seconds between two states.
        path: The output file, ending in .mp4 or .gif.
        camera: A camera's name. By default, the model's first camera, or else one that tracks the robot.
        size: The width and height, in pixels.

    Raises:
        ValueError: If an argument is invalid.
        OSError: If no OpenGL backend works on this machine.
    """
    robot_env = unwrap_robot_env(env)
    path = Path(path)
    validate_video_path(path)
    model = robot_env.model
    qpos = states.qpos.detach().cpu().double().numpy()
    if qpos.ndim != 2 or qpos.shape[1] != model.nq or not qpos.size or not np.isfinite(qpos).all():
        raise ValueError(
            f"A video needs one finite trajectory of shape (time, {model.nq}), but got {qpos.shape}."
        )
    if not 0 < dt < math.inf:
        raise ValueError(f"dt is {dt}, but must be the positive number of seconds between two states.")
    cameras = [model.camera(index).name for index in range(model.ncam)]
    if camera is not None and camera not in cameras:
        raise ValueError(
            f"{robot_env.robot.name} has no camera {camera!r}. It has: {', '.join(cameras) or 'none'}."
        )
    stride = max(round(FRAME_SECONDS / dt), 1)
    target = robot_env.settable_params.get("target", np.zeros(0))
    with TemporaryDirectory() as directory, replacing(path) as temporary_path:
        mujoco.mj_saveModel(model, str(Path(directory, "model.mjb")))
        np.savez(
            Path(directory, "motion.npz"),
            qpos=qpos[::stride],
            frame_seconds=stride * dt,
            mocap_pos=robot_env.data.mocap_pos,
            mocap_quat=robot_env.data.mocap_quat,
            markers=target.reshape(-1, 3) if target.shape[-1] == 3 else np.zeros((0, 3)),
            camera=cameras.index(camera) if camera else (0 if cameras else -1),
            size=[validate_integer("size", side, 16, MAX_IMAGE_SIDE) for side in size],
        )
        _run_worker(directory, temporary_path.absolute())


def validate_video_path(path: Path) -> None:
    """Raise a `ValueError` unless `path` names a .gif file, or an .mp4 file with ffmpeg installed."""
    if path.suffix.lower() not in (".mp4", ".gif") or path.is_dir():
        raise ValueError(f"A video needs a file name that ends in .mp4 or .gif, not {path}.")
    if path.suffix.lower() == ".mp4" and find_spec("imageio_ffmpeg") is None:
        raise ValueError("MP4 needs ffmpeg. Run pip install '.[video]', or name a .gif file.")


def _run_worker(directory: str, path: Path) -> None:
    # Run as a script, the worker starts without importing torch.
    command = [sys.executable, "-P", str(Path(__file__).with_name("worker.py")), directory, str(path)]
    failures = []
    for backend in _list_gl_backends():
        environment = os.environ | {"MUJOCO_GL": backend}
        process = subprocess.run(
            command, env=environment, cwd=directory, capture_output=True, errors="replace"
        )
        if not process.returncode:
            return
        error_lines = process.stderr.strip().splitlines() or [f"status {process.returncode}"]
        failures.append(f"{backend or 'default'}: {error_lines[-1]}")
    raise OSError(
        f"MuJoCo cannot render here ({'; '.join(failures)}). With no display it needs EGL or OSMesa, "
        "such as Debian's libegl1 and libgl1-mesa-dri, and MUJOCO_GL unset or naming one of them."
    )


def _list_gl_backends() -> list[str]:
    """Return the values of MUJOCO_GL to try. "" is MuJoCo's default, which needs a display on Linux."""
    if "MUJOCO_GL" in os.environ or sys.platform != "linux":
        return [os.environ.get("MUJOCO_GL", "")]
    has_display = bool({"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys())
    return ["", "egl", "osmesa"] if has_display else ["egl", "osmesa"]
