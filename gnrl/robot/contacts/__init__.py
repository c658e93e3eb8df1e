"""Differentiable collision detection: the gaps and Jacobians of contacts, without their forces."""

from gnrl.robot.contacts.ground import compute_ground_clearance
from gnrl.robot.contacts.nearest import Contacts, find_nearest_contacts

__all__ = ["Contacts", "compute_ground_clearance", "find_nearest_contacts"]
