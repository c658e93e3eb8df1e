"""The interface between planners and objectives: action sequences in, one value for each out."""

from collections.abc import Callable

from jaxtyping import Float
from torch import Tensor

Actions = Float[Tensor, "env time action"]
"""One action sequence per environment, in [-1, 1]."""
Candidates = Float[Tensor, "env plan time action"]
"""Several action sequences per environment, in [-1, 1]."""
Values = Float[Tensor, "env plan"]
"""The value of each candidate. Higher is better."""
Objective = Callable[[Candidates], Values]
"""The function that a planner maximizes."""
