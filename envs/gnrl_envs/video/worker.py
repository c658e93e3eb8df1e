"""The rendering subprocess: worker.py DIRECTORY OUTPUT, where DIRECTORY has model.mjb and motion.npz."""

import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

import mujoco
import numpy as np
from PIL import Image

# The RGBA color of target markers.
MARKER_COLOR = np.array([0.9, 0.2, 0.2, 0.7], np.float32)
# The radius of target markers, as a fraction of the robot's size.
MARKER_RADIUS = 0.03
# The distance of the tracking camera, as a multiple of the robot's size.
CAMERA_DISTANCE = 2.5


def render_frames(model: mujoco.MjModel, motion: Mapping[str, np.ndarray]) -> Iterator[np.ndarray]:
    """Yield an RGB image [height, width, 3] for each pose in `motion`, the arrays of motion.npz."""
    width, height = motion["size"].tolist()
    model.vis.global_.offwidth = width
    model.vis.global_.offheight = height
    data = mujoco.MjData(model)
    options = make_view_options(model)
    data.mocap_pos = motion["mocap_pos"]
    data.mocap_quat = motion["mocap_quat"]
    is_moving = model.body_treeid >= 0
    centers = []
    size = 0.05
    for qpos in motion["qpos"]:
        data.qpos = qpos
        mujoco.mj_kinematics(model, data)
        max_geom_radius = model.geom_rbound[is_moving[model.geom_bodyid]].max(initial=0)
        points = np.vstack([data.xpos[is_moving], data.xipos[is_moving]])
        centers.append(points.mean(0))
        size = max(size, np.linalg.norm(np.ptp(points, axis=0)) + max_geom_radius)
    is_tracking = np.ptp(centers, axis=0).max() > size
    camera = mujoco.MjvCamera()
    mujoco.mjv_defaultFreeCamera(model, camera)
    camera.distance = CAMERA_DISTANCE * size
    camera.elevation = -20
    with mujoco.Renderer(model, height, width) as renderer:
        for qpos, center in zip(motion["qpos"], centers, strict=True):
            data.qpos = qpos
            mujoco.mj_fwdPosition(model, data)
            camera.lookat = center if is_tracking else np.mean(centers, 0)
            renderer.update_scene(data, camera if motion["camera"] < 0 else int(motion["camera"]), options)
            for position in motion["markers"]:
                add_marker(renderer.scene, position, MARKER_RADIUS * size)
            yield renderer.render()


def make_view_options(model: mujoco.MjModel) -> mujoco.MjvOption:
    """Return options that show visual geoms, or else collision geoms, or else inertia boxes."""
    options = mujoco.MjvOption()
    groups = model.geom_group[model.body_treeid[model.geom_bodyid] >= 0].clip(0, len(options.geomgroup) - 1)
    if not options.geomgroup[groups].any():
        options.geomgroup[groups] = True
    drawn_bodies = np.unique(model.body_weldid[model.geom_bodyid])
    options.flags[mujoco.mjtVisFlag.mjVIS_INERTIA] = np.isin(model.jnt_bodyid, drawn_bodies).mean() < 0.5
    return options


def add_marker(scene: mujoco.MjvScene, position: np.ndarray, radius: float) -> None:
    """Add a sphere to `scene`, at `position` [3] and with `radius` in meters."""
    sphere = mujoco.mjtGeom.mjGEOM_SPHERE
    mujoco.mjv_initGeom(
        scene.geoms[scene.ngeom], sphere, np.full(3, radius), position, np.eye(3).ravel(), MARKER_COLOR
    )
    scene.ngeom += 1


def main(input_directory: Path, output_path: Path) -> None:
    """Render the files in `input_directory` to the GIF or MP4 file `output_path`."""
    motion = dict(np.load(input_directory / "motion.npz"))
    frames = render_frames(mujoco.MjModel.from_binary_path(str(input_directory / "model.mjb")), motion)
    frame_seconds = float(motion["frame_seconds"])
    if output_path.suffix.lower() == ".gif":
        images = (Image.fromarray(frame).quantize(method=Image.Quantize.FASTOCTREE) for frame in frames)
        next(images).save(
            output_path, save_all=True, append_images=images, duration=round(1000 * frame_seconds), loop=0
        )
        return
    import imageio.v2 as imageio

    with imageio.get_writer(output_path, fps=1 / frame_seconds, macro_block_size=2) as writer:
        for frame in frames:
            writer.append_data(frame)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
