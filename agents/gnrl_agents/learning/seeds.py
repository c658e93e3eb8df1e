"""The random streams of the learning loops."""

from enum import IntEnum

import numpy as np


class Phase(IntEnum):
    """The parts of a round that have separate random streams. The values enter the seeds."""

    COLLECTION = 0
    TRAINING = 1
    EVALUATION = 2


def derive_seed(seed: int, *key: int) -> int:
    """Return the run's seed for `key`: a round index, a `Phase`, and optionally an ensemble member."""
    return int(np.random.SeedSequence([seed, len(key), *key]).generate_state(1)[0])
