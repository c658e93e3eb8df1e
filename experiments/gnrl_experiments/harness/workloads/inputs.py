"""Generators of input files for the workloads. Each writes into `directory` and returns the path."""

from pathlib import Path

import numpy as np

import gnrl_envs
from gnrl_envs.particles import simulate


def write_chain_urdf(directory: Path, link_count: int) -> Path:
    """Write `chain.urdf`: a hanging chain of `link_count` rods with alternating hinge axes."""
    inertia = '<mass value="0.3"/><inertia ixx=".002" iyy=".002" izz=".001" ixy="0" ixz="0" iyz="0"/>'
    elements = "".join(
        f'<link name="l{link}"><inertial><origin xyz="0 0 -0.1"/>{inertia}</inertial></link>'
        f'<joint name="j{link}" type="revolute"><parent link="l{link - 1}"/><child link="l{link}"/>'
        f'<origin xyz="0 0 -0.2"/><axis xyz="{link % 2} {1 - link % 2} 0"/><dynamics damping="0.3"/>'
        '<limit lower="-1" upper="1" effort="2" velocity="5"/></joint>'
        for link in range(1, link_count + 1)
    )
    path = directory / "chain.urdf"
    path.write_text(f'<robot name="chain"><link name="l0"/>{elements}</robot>')
    return path


def write_log_file(directory: Path, row_count: int) -> Path:
    """Write `log.csv`: the time, two positions and two controls of a point mass."""
    data = gnrl_envs.collect(gnrl_envs.make("point_mass-easy", 0), row_count)
    table = np.column_stack([data.dt * np.arange(row_count), data.qpos[:row_count], data.actions])
    path = directory / "log.csv"
    np.savetxt(path, table, "%.9g", ",", header="t,q1,q2,u1,u2", comments="")
    return path


def write_tracks_file(directory: Path, frame_count: int) -> Path:
    """Write `tracks.csv`: the positions of seven particles with springs, one row per frame and particle."""
    positions = simulate("springs", 1, 7, frame_count).states[0, ..., :2]
    table = np.column_stack([*np.indices(positions.shape[:2]).reshape(2, -1), positions.reshape(-1, 2)])
    path = directory / "tracks.csv"
    np.savetxt(path, table, "%.9g", ",", header="time,object,x,y", comments="")
    return path


def write_motion_files(directory: Path, bone_count: int, frame_count: int) -> tuple[Path, Path]:
    """Write `tail.asf` and `tail.amc`: the skeleton of a serial chain, and a motion with a constant pose."""
    names = ["root", *(f"bone{index}" for index in range(bone_count))]
    bone_data = "".join(
        f"begin\nname {name}\ndirection 0 -1 0\nlength 1\naxis 0 0 0 XYZ\ndof rx\nend\n" for name in names[1:]
    )
    hierarchy = "".join(f"{names[index]} {names[index + 1]}\n" for index in range(bone_count))
    skeleton_path = directory / "tail.asf"
    skeleton_path.write_text(
        f":root\norder TX TY TZ RX RY RZ\naxis XYZ\n:bonedata\n{bone_data}:hierarchy\nbegin\n{hierarchy}end\n"
    )
    pose = "root 0 0 0 0 0 0\n" + "".join(f"{name} 5\n" for name in names[1:])
    motion_path = directory / "tail.amc"
    motion_path.write_text("".join(f"{frame + 1}\n{pose}" for frame in range(frame_count)))
    return skeleton_path, motion_path
