"""Validation rules for configs, which are frozen pydantic dataclasses.

Sizes are bounded because a file's header sets them before its weights are read.
"""

from typing import Annotated

from pydantic import ConfigDict, Field

STRICT_CONFIG = ConfigDict(extra="forbid", allow_inf_nan=False)
"""Rejects unknown fields, NaN and infinity."""
Width = Annotated[int, Field(ge=1, le=1024)]
"""The number of units in a layer."""
Count = Annotated[int, Field(ge=1, le=16)]
"""A small positive count, such as of layers or ensemble members."""
Steps = Annotated[int, Field(ge=0, le=64)]
"""A number of history steps."""
