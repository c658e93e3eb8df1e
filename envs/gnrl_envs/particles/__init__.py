"""Batched particle systems: the benchmarks for relation inference and learned physics."""

from gnrl_envs.particles.discs import AttractingDiscs, Billiards, Discs, LinkedDots, SprungDiscs, render_discs
from gnrl_envs.particles.relational import FRAME_SECONDS, SYSTEMS, SimulationResult, simulate, spring_sheet
from gnrl_envs.particles.scenes import Balls, Bodies, Chain, Scenes, String

__all__ = [
    "FRAME_SECONDS",
    "SYSTEMS",
    "AttractingDiscs",
    "Balls",
    "Billiards",
    "Bodies",
    "Chain",
    "Discs",
    "LinkedDots",
    "Scenes",
    "SimulationResult",
    "SprungDiscs",
    "String",
    "render_discs",
    "simulate",
    "spring_sheet",
]
