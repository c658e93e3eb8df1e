"""Page layout of a robot's kinematic tree."""

import numpy as np

from gnrl.robot import WORLD, Topology

CHAIN_COLUMNS = 6
"""Columns after which an unbranched robot wraps."""
TREE_COLUMNS = 8
"""Columns after which a limb of a branched robot wraps."""
COLUMN_INCHES = 1.25
"""Distance between columns."""
ROW_INCHES = 0.85
"""Distance between rows."""


def compute_layout(topology: Topology) -> dict[int, np.ndarray]:
    """Return the (x, y) position in inches of each body and of `WORLD`.

    Depth in the tree increases to the right. A chain that is too long for the page wraps back and forth if it
    ends in a leaf, and otherwise runs downward.
    """
    children: dict[int, list[int]] = {body: [] for body in range(WORLD, len(topology.bodies))}
    for body, parent in enumerate(topology.body_parent):
        children[parent].append(body)
    depth: dict[int, int] = {}
    for body in reversed(children):
        depth[body] = 1 + max((depth[child] for child in children[body]), default=0)
    columns = CHAIN_COLUMNS if depth[WORLD] == len(children) else TREE_COLUMNS
    cells: dict[int, tuple[float, float]] = {}

    def lay_out_subtree(root: int, left: int, top: int) -> int:
        """Lay out the subtree of `root` from the cell (`left`, `top`), and return its number of rows."""
        chain = [root]
        while len(children[chain[-1]]) == 1:
            chain += children[chain[-1]]
        if not children[chain[-1]]:
            width = max(columns - left, 2)
            for index, body in enumerate(chain):
                row, column = divmod(index, width)
                cells[body] = left + (width - 1 - column if row % 2 else column), top + row
            return row + 1
        is_vertical = len(chain) > 2 and left + depth[root] > columns
        row_count = 0
        for child in children[chain[-1]]:
            row_count += lay_out_subtree(child, left + (1 if is_vertical else len(chain)), top + row_count)
        for index, body in enumerate(chain):
            cells[body] = (left, top + index) if is_vertical else (left + index, top + (row_count - 1) / 2)
        return max(row_count, len(chain)) if is_vertical else row_count

    lay_out_subtree(WORLD, 0, 0)
    return {body: np.array(cells[body]) * [COLUMN_INCHES, -ROW_INCHES] for body in children}
