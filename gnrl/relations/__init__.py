"""Inference of which entities interact, independent of the robot code."""

from gnrl.relations.nri import NRI, NRIConfig
from gnrl.relations.pivots import pivot_misfit
from gnrl.relations.refinement import RefinementResult, compute_relaxed_residual, refine

__all__ = ["NRI", "NRIConfig", "RefinementResult", "compute_relaxed_residual", "pivot_misfit", "refine"]
