"""Train a model of an MJCF arm, and use MPC to reach two targets without retraining.

The CLI accepts the same reward: gnrl run examples/arm.xml --reward examples/control_arm.py
"""

from pathlib import Path

import gnrl
import gnrl_envs
from gnrl_agents import MPC

# Default task parameters: the target's world position in meters.
PARAMS = {"target": (0.3, 0.2, 0.4)}


def reward(frames, action, params, time):
    """Return the [batch] reward: minus the tip's smoothed distance to the target and a speed penalty."""
    offset = frames.position("site", "tip") - params["target"]
    distance = (offset.square().sum(-1) + 0.01**2).sqrt()
    squared_speed = frames.state.qvel.square().sum(-1)
    return -distance - 0.001 * squared_speed


def main(steps=10_000, updates=500, decisions=40):
    """Return the tip's final distance to each target, in meters.

    Args:
        steps: Control steps of random motion to collect.
        updates: Gradient steps of model training.
        decisions: MPC decisions per target.
    """
    env = gnrl_envs.make(Path(__file__).with_name("arm.xml"), seed=0, repeat=2, reward=reward, params=PARAMS)
    model = gnrl.train(gnrl_envs.collect(env, steps), updates=updates)
    agent = MPC(model, env.robot, env.task, lookahead=0.3)

    env.reset()
    distances = []
    for target in (PARAMS["target"], (0.35, -0.2, 0.25)):
        observation = env.set_params(target=target)
        for _ in range(decisions):
            action, _ = agent.predict(observation)
            observation, *_ = env.step(action)
        tip_position = gnrl.Frames(env.robot, env.state()).position("site", "tip")
        distances.append((tip_position - tip_position.new_tensor(target)).norm().item())
    return distances


if __name__ == "__main__":
    for distance in main():
        print(f"Final distance to the target: {1000 * distance:.0f} mm")
