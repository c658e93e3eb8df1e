"""Names of the agents' subdirectories in a run directory, which the CLI writes and the loaders read."""

DEFAULT_METHOD = "gnrl"
"""The method name of gnrl's default model or agent."""
PLAIN_METHOD = "plain"
"""The method name of an agent without a model, which is the baseline of `step_ratio`."""


def format_agent_directory(method: str, seed: int | str) -> str:
    """Return the name of the subdirectory that holds one agent. `seed` may be a glob pattern."""
    return f"{method}-seed{seed}"
