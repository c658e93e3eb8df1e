"""Readers and generators of the datasets that the studies use."""
