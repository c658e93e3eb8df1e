"""Conversion of a MuJoCo model to a `Robot`."""

from gnrl_envs.description.robot import robot_from_mujoco

__all__ = ["robot_from_mujoco"]
