"""Lowering: from a tensor trace to a graph of scalar operations."""

from gnrl.compiler.lowering.interpreter import GUARD_FAILURES, RULES, lower_trace

__all__ = ["GUARD_FAILURES", "RULES", "lower_trace"]
