"""A robot's description and state, and its differentiable kinematics and rigid-body terms."""

from gnrl.robot.frames import Frames
from gnrl.robot.rigid import RigidBodies
from gnrl.robot.robot import Robot
from gnrl.robot.state import State
from gnrl.robot.topology import WORLD, Topology

__all__ = ["WORLD", "Frames", "RigidBodies", "Robot", "State", "Topology"]
