"""A software renderer that writes motions as GIFs."""

from gnrl.plot.animation.discs import animate_discs
from gnrl.plot.animation.robot import animate

__all__ = ["animate", "animate_discs"]
