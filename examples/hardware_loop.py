"""Control a robot that does not wait, through your own driver. Replace `SimulatedDriver` with it."""

import time
from pathlib import Path

import numpy as np

import gnrl
import gnrl_envs
from gnrl_agents import MPC, AsyncMPC

ROBOT_FILE = Path(__file__).with_name("arm.xml")
REWARD_FILE = Path(__file__).with_name("control_arm.py")
# The target's world position in meters, which is the reward's only parameter.
TARGET = np.array([0.3, 0.2, 0.4])


class SimulatedDriver:
    """Stands in for hardware: the physics follows the clock, under the last action that was written."""

    def __init__(self):
        self.env = gnrl_envs.make(ROBOT_FILE, seed=0, episode_seconds=3600)
        self.observation, _ = self.env.reset()
        self.action = None
        self.start_time = None

    def read(self):
        """Return the joint positions, the joint velocities, and the time of their measurement in seconds."""
        while self.action is not None and self.observation["time"][0] < time.monotonic() - self.start_time:
            self.observation, *_ = self.env.step(self.action)
        return self.observation["qpos"], self.observation["qvel"], self.observation["time"][0]

    def write(self, action):
        """Apply an action in [-1, 1]. `robot.controls` converts it to the units of the robot file."""
        if self.action is None:
            self.start_time = time.monotonic() + self.env.step_seconds / 2
        self.action = action


def read_observation(driver):
    """Return the driver's measurement and the reward's parameters as an observation."""
    qpos, qvel, seconds = driver.read()
    return {"qpos": qpos, "qvel": qvel, "time": [seconds], "target": TARGET}


def main(steps=10_000, updates=500, seconds=3.0):
    """Return the tip's final distance to the target, in meters.

    Args:
        steps: Control steps of random motion to collect. For real hardware, import logs instead.
        updates: Gradient steps of model training.
        seconds: The duration of control.
    """
    env = gnrl_envs.make(ROBOT_FILE, seed=0, reward=REWARD_FILE)
    model = gnrl.train(gnrl_envs.collect(env, steps), updates=updates)
    driver = SimulatedDriver()

    with AsyncMPC(MPC(model, env.robot, env.task, lookahead=0.3)) as controller:
        # This waits for the first plan, so the robot must be at rest.
        controller.reset(read_observation(driver))
        start_time = time.monotonic()
        for step in range(round(seconds / env.step_seconds)):
            time.sleep(max(start_time + step * env.step_seconds - time.monotonic(), 0))
            output = controller.compute_action(read_observation(driver))
            # If output.error is set, this is the fallback action. Stop here if your robot should not resume.
            driver.write(output.action)

    tip_position = gnrl.Frames(env.robot, driver.env.state()).position("site", "tip").numpy()
    return float(np.linalg.norm(tip_position - TARGET))


if __name__ == "__main__":
    print(f"Final distance to the target: {1000 * main():.0f} mm")
