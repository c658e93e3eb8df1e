"""The division of matrices into tiles that fit in vector registers."""

import math
from itertools import pairwise

TILE_COLUMNS = 4


def split_range(length: int, max_size: int) -> list[slice]:
    """Return the fewest consecutive slices of at most `max_size` that cover `length`, of near-equal size."""
    count = math.ceil(length / max_size)
    bounds = [length * part // count for part in range(count + 1)] if count else []
    return [slice(start, stop) for start, stop in pairwise(bounds)]
