"""The options of two-stage identification."""

from pydantic.dataclasses import dataclass

from gnrl.config import STRICT_CONFIG


@dataclass(frozen=True, config=STRICT_CONFIG)
class IdentificationConfig:
    """How logs are fitted. A pattern is `kind` or `kind:target`, with the wildcards of `fnmatch`."""

    freeze: tuple[str, ...] = ()
    """Patterns of parameters that keep their nominal value. `pattern=number` sets them to that number."""
    tie: tuple[str, ...] = ()
    """Patterns of parameters that share a value: one value for each pattern and kind."""
    network: bool = True
    """Whether to train the network after the physical parameters."""
