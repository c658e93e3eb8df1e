"""Public logs of four real robots and of one from another simulator, in fixed splits."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import gnrl
import gnrl_envs

WHOLE_LOG_STEPS = 10**7
"""The episode length of held-out data, which leaves each log in one piece."""
VALIDATION_FRACTION = 0.2
"""The fraction of the training episodes that is held out for tuning, where there are no validation logs."""
ARM_SAMPLE_SECONDS = 0.004
"""The sampling period of the Schunk arm's logs."""


@dataclass(frozen=True)
class LogSet:
    """One robot's logs. Recordings that replay the same commands are in the same split."""

    directory: str
    """The directory in `--data`."""
    import_logs: Callable[..., gnrl.Episodes]
    """Maps the directory, log names, a robot or None, and options of `gnrl.import_logs` to episodes."""
    training_logs: tuple[str, ...]
    validation_logs: tuple[str, ...]
    test_logs: tuple[str, ...]


@cache
def load_split(data_directory: Path, case: str, is_tuning: bool) -> tuple[gnrl.Episodes, gnrl.Episodes]:
    """Return the training data and the held-out data of `LOG_SETS[case]`.

    If `is_tuning`, the validation logs are held out and the test logs are not read. Otherwise the test logs
    are held out, and the training data includes the validation logs.
    """
    log_set = LOG_SETS[case]
    directory = data_directory / log_set.directory
    training_logs = log_set.training_logs + (() if is_tuning else log_set.validation_logs)
    held_out_logs = log_set.validation_logs if is_tuning else log_set.test_logs
    train_data = log_set.import_logs(directory, sorted(training_logs), None)
    if not held_out_logs:
        return train_data.split(VALIDATION_FRACTION, 0)
    return train_data, log_set.import_logs(
        directory, held_out_logs, train_data.robot, episode_length=WHOLE_LOG_STEPS
    )


def select_tenth(episodes: gnrl.Episodes, seed: int) -> gnrl.Episodes:
    """Return random episodes, one from each of several equal parts, with at most a tenth of the steps."""
    candidates = np.flatnonzero(episodes.lengths == episodes.lengths.max())
    count = episodes.lengths.sum() // 10 // episodes.lengths.max()
    rng = np.random.default_rng(seed)
    indices = [rng.choice(part) for part in np.array_split(candidates, count)]
    return episodes.select(np.isin(np.arange(len(episodes)), indices))


def import_go2(
    directory: Path, names: Collection[str], robot: gnrl.Robot | None, **options: Any
) -> gnrl.Episodes:
    """Import logs of the suspended Unitree Go2, whose commands are the targets of a PD controller."""
    robot = robot or gnrl_envs.load_robot(directory / "go2.xml", fixed_base=True, kp=25, kd=1.5)
    return gnrl.import_logs(
        [directory / f"go2_{name}.npz" for name in names],
        time="time",
        positions="dof_pos",
        velocities="dof_vel",
        controls="des_dof_pos",
        robot=robot,
        step=0.01,
        **options,
    ).episodes


def import_so101(
    directory: Path, names: Collection[str], robot: gnrl.Robot | None, **options: Any
) -> gnrl.Episodes:
    """Import logs of the SO-101 arm, whose gripper column runs from 0 to 1 over the joint's range."""
    robot = robot or gnrl_envs.load_robot(directory / "robot/so101.xml")
    return gnrl.import_logs(
        [directory / "logs" / name for name in names],
        time="timestamp",
        time_unit="us",
        positions="state_motor.csv:positions",
        velocities="state_motor.csv:velocities",
        controls="control.csv:positions",
        # The span is that of the encoder's ticks, and the offset centers it on the file's joint range.
        scale={"positions[5]": 2.336},
        offset={"positions[5]": -0.383},
        robot=robot,
        **options,
    ).episodes


def import_pendulum(
    directory: Path, names: Collection[str], robot: gnrl.Robot | None, **options: Any
) -> gnrl.Episodes:
    """Import logs of DFKI's double pendulum."""
    if robot is None:
        robot = gnrl_envs.load_robot(directory / "acrobot.urdf")
        # The URDF limits each joint to half a turn, but the hardware has no such stops.
        robot = robot.replace(limits=robot.limits * np.inf)
    return gnrl.import_logs(
        [directory / f"{name}.csv" for name in names],
        time="time",
        positions=("pos_meas1", "pos_meas2"),
        velocities=("vel_meas1", "vel_meas2"),
        controls=("tau_con1", "tau_con2"),
        robot=robot,
        step=0.01,
        gap=0.1,
        **options,
    ).episodes


def import_arm(
    directory: Path, names: Collection[str], robot: gnrl.Robot | None, **options: Any
) -> gnrl.Episodes:
    """Import the recordings of the motions `names` from the Schunk arm's archive, which has no timestamps."""
    with np.load(directory / "schunk_arm.npz") as archive, TemporaryDirectory() as temporary_directory:
        arrays = {}
        for number in np.flatnonzero(np.isin(archive["motion"], list(map(int, names)))) + 1:
            states = archive[f"state_{number:03}"]
            arrays[f"state_{number:03}"] = states
            arrays[f"torque_{number:03}"] = archive[f"torque_{number:03}"]
            arrays[f"time_{number:03}"] = ARM_SAMPLE_SECONDS * np.arange(len(states))
        subset_path = Path(temporary_directory) / "arm.npz"
        np.savez(subset_path, **arrays)
        return gnrl.import_logs(
            subset_path,
            time="time_*",
            positions="state_*[0:6]",
            velocities="state_*[6:12]",
            controls="torque_*[0:6]",
            robot=robot,
            step=0.02,
            **options,
        ).episodes


def import_quadruped(
    directory: Path, names: Collection[str], robot: gnrl.Robot | None, **options: Any
) -> gnrl.Episodes:
    """Import logs of a floating-base quadruped that PyBullet simulated."""
    robot = robot or gnrl_envs.load_robot(directory / "quadruped.urdf", floating_base=True, floor=True)
    # Each recording has 200 steps, which the default episode length would split.
    options.setdefault("episode_length", 200)
    return gnrl.import_logs(
        [directory / f"quadruped_{name}.npz" for name in names],
        time="time",
        positions="joint_position",
        velocities="joint_velocity",
        controls="joint_torque",
        base_position="base_position",
        base_quaternion="base_quaternion_xyzw",
        base_linear_velocity="base_linear_velocity",
        base_angular_velocity="base_angular_velocity",
        robot=robot,
        **options,
    ).episodes


LOG_SETS = {
    "go2": LogSet(
        "iit_go2",
        import_go2,
        ("excitation_1", "excitation_2"),
        ("excitation_3",),
        ("excitation_4", "trajectory_1"),
    ),
    "so101": LogSet(
        "sage_so101",
        import_so101,
        ("chirp_sweep", "coupled_joints", "prbs_excitation", "step_response"),
        ("friction_gravity", "multisine"),
        ("pick_place", "random_waypoints"),
    ),
    "pendulum": LogSet(
        "dfki_double_pendulum",
        import_pendulum,
        ("acrobot_lqr_172144", "excitation_00", "excitation_01", "excitation_03", "excitation_13"),
        ("excitation_05", "excitation_06", "excitation_12"),
        ("excitation_02", "excitation_04", "acrobot_tvlqr_180839", "acrobot_tvlqr_184506"),
    ),
    "arm": LogSet("schunk_arm", import_arm, ("0", "3", "4"), ("2",), ("1", "5")),
    "bullet-quadruped": LogSet("bullet_quadruped", import_quadruped, ("train",), (), ("test",)),
}
"""The logs of each case."""
