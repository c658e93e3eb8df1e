"""The default model: a graph network predicts impulse laws, and an implicit solver integrates them.

`substep.py` calls the stages in order: `terms.py`, `rows.py`, `features.py`, `network.py`,
`joint_and_contact_laws.py` and `solver.py`. docs/model.md has their equations.
"""

from gnrl.models.force.config import ForceConfig
from gnrl.models.force.model import ForceGN

__all__ = ["ForceConfig", "ForceGN"]
