"""Train a model on CSV logs, and evaluate it on a held-out log.

A simulated arm generates the logs here. For a real robot, change the paths and the column names.

    python examples/fit_logs.py
"""

from pathlib import Path

import numpy as np

import gnrl
import gnrl_envs

POSITION_COLUMNS = ("shoulder", "wrist")
VELOCITY_COLUMNS = ("shoulder_speed", "wrist_speed")
CONTROL_COLUMNS = ("shoulder_torque", "wrist_torque")
# Data rows in each generated log.
ROW_COUNT = 900


def write_log(path: Path, seed: int) -> Path:
    """Write one simulated episode of random motion to `path` as CSV, and return `path`."""
    env = gnrl_envs.make("reacher-easy", seed=seed)
    episodes = gnrl_envs.collect(env, steps=2 * ROW_COUNT, episode_length=ROW_COUNT)
    first_episode = [values[:ROW_COUNT] for values in (episodes.qpos, episodes.qvel, episodes.actions)]
    table = np.column_stack([episodes.dt * np.arange(ROW_COUNT), *first_episode])
    header = ",".join(["time", *POSITION_COLUMNS, *VELOCITY_COLUMNS, *CONTROL_COLUMNS])
    np.savetxt(path, table, delimiter=",", header=header, comments="")
    return path


def load_logs(paths: list[Path], robot: gnrl.Robot | None) -> gnrl.Episodes:
    """Import the logs at `paths` for `robot`, or for the default hinge chain if `robot` is None."""
    imported = gnrl.import_logs(
        paths,
        time="time",
        positions=POSITION_COLUMNS,
        velocities=VELOCITY_COLUMNS,
        controls=CONTROL_COLUMNS,
        robot=robot,
    )
    print(*imported.counts, *imported.notes, sep="\n")
    return imported.episodes


def main(output_directory: Path = Path("runs/fit_logs"), updates: int = 1000) -> dict[str, float]:
    """Train for `updates` gradient steps, and return the test joint error in degrees by horizon."""
    output_directory.mkdir(parents=True, exist_ok=True)
    *train_paths, test_path = (write_log(output_directory / f"run{seed}.csv", seed) for seed in range(4))

    # With a robot description, pass robot=gnrl_envs.load_robot("arm.urdf") and train "gn".
    train_data = load_logs(train_paths, robot=None)
    model = gnrl.train(train_data, "mlp", updates=updates)
    model.save(output_directory / "model")

    # Reuse the training robot, so that test actions have the same scale.
    test_data = load_logs([test_path], robot=train_data.robot)
    errors = gnrl.rollout_errors(model, test_data).at_horizons("degrees")
    print("Joint error in degrees, by horizon:", errors)
    return errors


if __name__ == "__main__":
    main()
