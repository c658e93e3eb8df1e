"""Data collection: random actions and their scale, open-loop rollouts, and `collect`."""
