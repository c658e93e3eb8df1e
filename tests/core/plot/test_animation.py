import numpy as np
import pytest
import torch
from PIL import Image, ImageSequence

from gnrl import State, plot
from gnrl.plot.animation import gif
from gnrl.plot.animation.camera import HEIGHT, WIDTH
from gnrl.plot.animation.geometry import RobotGeometry
from gnrl.plot.animation.renderer import Renderer
from gnrl.plot.animation.robot import select_frames

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def read_frame_durations(path):
    with Image.open(path) as image:
        return [frame.info["duration"] for frame in ImageSequence.Iterator(image)][:-1]


def test_outline_areas_match_shapes(free_body):
    upright = State(torch.tensor([[0.0, 0, 0, 1, 0, 0, 0]]), torch.zeros(1, 6))
    x, y = RobotGeometry.from_motion(free_body[0], upright).solids.compute_outlines(np.eye(3)[[0, 2]])[0].T
    areas = (x * np.roll(y, -1, 0) - y * np.roll(x, -1, 0)).sum(0) / 2
    expected = [np.pi * 0.1**2, np.pi * 0.05**2 + 0.1 * 0.4, 0.2 * 0.3, np.pi * 0.1 * 0.05, 0.2 * 0.3]
    assert areas == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize(
    ("task", "view"),
    [
        ("cartpole-swingup", "side"),
        ("cheetah-run", "side"),
        ("reacher-easy", "top"),
        ("swimmer-swimmer15", "top"),
    ],
)
def test_planar_motion_uses_axis_aligned_view(get_episodes, task, view):
    episodes, motion = get_episodes(task)
    assert Renderer(episodes.robot, {"true": motion}, {}).camera.view == view


def test_spatial_motion_uses_oblique_view(free_body, tmp_path):
    robot, motion = free_body
    assert Renderer(robot, {"true": motion}, {}).camera.view == "oblique"
    plot.animate(robot, {"true": motion}, 0.1, path=tmp_path / "lump.gif")
    assert read_frame_durations(tmp_path / "lump.gif") == [100] * 9


def test_camera_tracks_moving_robot(get_episodes):
    episodes, motion = get_episodes("cheetah-run")
    qpos = motion.qpos.clone()
    qpos[:, 0] += 0.4 * torch.arange(len(qpos))
    renderer = Renderer(episodes.robot, {"true": State(qpos, motion.qvel)}, {})
    for frame, outlines in enumerate(renderer.outlines["true"]):
        pixels = renderer.camera.to_pixels(outlines, frame)
        assert ((pixels > 0) & (pixels < [WIDTH, HEIGHT])).all()
        assert np.ptp(pixels[..., 0]) > 100


@pytest.mark.parametrize("distance", [0.1, 100.0])
def test_target_is_drawn_at_any_distance(get_episodes, distance):
    episodes, motion = get_episodes("reacher-easy")
    params = {"target": np.array([distance, 0.1, 0]), "target_radius": np.array([0.05])}
    for task_params, expected in ((params, True), ({}, False)):
        pixels = np.asarray(
            Renderer(episodes.robot, {"true": motion}, task_params).render_frame(0, ""), dtype=int
        )
        assert (pixels[..., 0] - pixels[..., 2] > 80).any() == expected


def test_playback_is_real_time_when_frames_are_dropped(get_episodes, tmp_path, monkeypatch):
    episodes, motion = get_episodes("cheetah-run")
    path = tmp_path / "run.gif"
    plot.animate(episodes.robot, {"true": motion}, 0.025, path=path)
    assert sum(read_frame_durations(path)) == pytest.approx(25 * 25, abs=10)
    monkeypatch.setattr(gif, "MAX_BYTES", path.stat().st_size // 2)
    plot.animate(episodes.robot, {"true": motion}, 0.025, path=path)
    assert path.stat().st_size < gif.MAX_BYTES
    assert sum(read_frame_durations(path)) == pytest.approx(25 * 25, abs=10)


def test_long_episodes_play_faster():
    assert select_frames(301, 0.04)[1] == 1
    steps, speed = select_frames(1001, 0.03)
    assert (speed, steps[1], steps[-1]) == (3, 4, 1000)


@pytest.mark.parametrize("value", [torch.nan, torch.inf, 1e30, 1e4])
def test_animate_handles_diverged_prediction(get_episodes, tmp_path, value):
    episodes, motion = get_episodes("cheetah-run")
    qpos = motion.qpos.clone()
    qpos[3:] = value
    motions = {"true": motion[:6], "predicted": State(qpos, motion.qvel)[:6]}
    plot.animate(episodes.robot, motions, 0.1, path=tmp_path / "both.gif")
    assert len(read_frame_durations(tmp_path / "both.gif")) == 5


def test_single_state_gives_single_frame(get_episodes, tmp_path):
    episodes, motion = get_episodes("reacher-easy")
    plot.animate(episodes.robot, {"true": motion[:1]}, 0.1, path=tmp_path / "still.gif")
    assert read_frame_durations(tmp_path / "still.gif") == []


def test_animate_rejects_invalid_arguments_without_writing_file(free_body, tmp_path):
    robot, motion = free_body
    for motions, dt, name, message in [
        ({"true": motion}, 0.1, "a.mp4", r"End the name with \.gif"),
        ({"true": motion}, 0.0, "a.gif", "dt is 0"),
        ({}, 0.1, "a.gif", "one motion or two"),
        ({"true": motion[None]}, 0.1, "a.gif", r"qpos \[time, 7\]"),
        ({"true": motion, "predicted": motion[1:]}, 0.1, "a.gif", "the same time"),
        ({"true": motion.map(lambda values: values * torch.nan)}, 0.1, "a.gif", "no finite state"),
    ]:
        with pytest.raises(ValueError, match=message):
            plot.animate(robot, motions, dt, path=tmp_path / name)
    assert not list(tmp_path.iterdir())
