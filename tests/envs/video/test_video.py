"""`write_video`, with and without OpenGL."""

import imageio.v2 as imageio
import numpy as np
import pytest
import torch

import gnrl
from gnrl_envs import make, write_video

SWING = gnrl.State(torch.linspace(0, 1, 6)[:, None], torch.zeros(6, 1))


@pytest.mark.parametrize("name", ["swing.mp4", "swing.gif"])
def test_video_shows_the_motion_of_a_robot_without_geoms(name, write_urdf, tmp_path):
    try:
        write_video(make(write_urdf("")), SWING, 0.02, tmp_path / name, size=(64, 48))
    except OSError as error:
        if "ffmpeg" in str(error) or "worker" in str(error):
            raise
        pytest.skip(str(error))
    first, _, last = (frame[..., :3].astype(int) for frame in imageio.mimread(tmp_path / name))
    assert first.shape == (48, 64, 3)
    assert np.abs(first - last).max() > 50


def test_missing_opengl_raises_and_writes_no_file(write_urdf, tmp_path, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "glfw")
    for variable in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(variable, raising=False)
    with pytest.raises(OSError, match="needs EGL or OSMesa"):
        write_video(make(write_urdf("")), SWING, 0.02, tmp_path / "out/swing.gif")
    assert not list((tmp_path / "out").iterdir())
