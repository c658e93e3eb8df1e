"""Utilities that the studies and benchmarks share."""
