"""Define mpe2's simple_spread as a gnrl game. Requires `pip install mpe2`.

gnrl agent examples/spread.py --steps 40000 --team-steps 150000 --teams 1 --watch-steps 30000 --compare
"""

import numpy as np
from mpe2 import simple_spread_v4

# Number of agents, which is also the number of landmarks.
AGENT_COUNT = 3


def parallel_env():
    """Create the PettingZoo parallel env."""
    return simple_spread_v4.parallel_env(N=AGENT_COUNT)


def entities(observations):
    """Return [entity, 5] features from the first agent's observation.

    Each row is a world position and a one-hot entity type: self, teammate or landmark.
    """
    position, *offsets = observations["agent_0"][2 : 2 + 4 * AGENT_COUNT].reshape(-1, 2)
    landmark_offsets = offsets[:AGENT_COUNT]
    teammate_offsets = offsets[AGENT_COUNT:]
    positions = position + np.array([(0, 0), *teammate_offsets, *landmark_offsets])
    entity_types = np.eye(3)[[0] + [1] * len(teammate_offsets) + [2] * len(landmark_offsets)]
    return np.hstack([positions, entity_types])
