"""Checkpoints of gnrl 0.1.0, whose default architecture was larger."""

import math
from collections.abc import Sequence
from dataclasses import replace

from gnrl.models import ForceConfig
from gnrl.robot import Robot


def apply_release_defaults(config: ForceConfig, robots: Sequence[Robot]) -> ForceConfig:
    """Return `config` with the width and the contact count that 0.1.0 chose where it has none."""
    max_dof_count = max(robot.topology.nv for robot in robots)
    contact_count = min(8 * math.ceil(max_dof_count / 12), 32)
    return replace(config, width=config.width or 32, contacts=config.contacts or contact_count)
