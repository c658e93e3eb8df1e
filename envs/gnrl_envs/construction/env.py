"""The construction tasks as Gymnasium envs."""

import math
from typing import Any, ClassVar, Literal

import gymnasium
import numpy as np
from gymnasium import spaces

from gnrl_envs.construction.rendering import picture
from gnrl_envs.construction.rules import LARGER, StepResult, get_rules, new_scene, step
from gnrl_envs.construction.scene import (
    BLOCK_HEIGHT,
    BLOCK_WIDTHS,
    FLOOR_HALF_WIDTH,
    OFFSETS,
    Box,
    Kind,
    Scene,
    make_block,
    make_relative_block,
)

MAX_NODES = 52
"""The number of node indices in the relative action space."""
MAX_FEATURE = 1000.0
"""The bound on the magnitude of each feature in the observation space."""


def get_node_features(box: Box) -> list[float]:
    """Return x, y, the angle's cosine and sine, width, height, stickiness, and the one-hot kind of `box`."""
    features = [box.x, box.y, math.cos(box.angle), math.sin(box.angle), box.width, box.height, box.sticky]
    return features + [box.kind == kind for kind in Kind]


class ConstructionEnv(gymnasium.Env[spaces.GraphInstance, np.ndarray]):
    """A construction task with graph observations.

    The observation is a complete graph. Its nodes are the available blocks and then the scene's boxes, and
    each edge holds its sender's position minus its receiver's.

    Args:
        task: A key of `TASKS`.
        actions: A "relative" action is the integers (available block's node, reference node, offset index,
            sticky). An "absolute" action is (block, x, y, sticky), each in [-1, 1].
        level: Each episode's level is uniform from 0 to this, which a curriculum may raise. The default is
            the task's highest level. With `LARGER`, every episode has that level.
        render_mode: "rgb_array" or None.

    Raises:
        ValueError: If `task`, `actions` or `level` is invalid.
    """

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array"], "render_fps": 2}  # type: ignore[misc]
    scene: Scene

    def __init__(
        self,
        task: str,
        actions: Literal["relative", "absolute"] = "relative",
        level: int | None = None,
        render_mode: str | None = None,
    ) -> None:
        self.task = task
        self.rules = get_rules(task, level)
        self.render_mode = render_mode
        if actions not in ("relative", "absolute"):
            raise ValueError(f'actions must be "relative" or "absolute", got {actions!r}.')
        self.level = self.rules.level_count - 1 if level is None else level
        self.is_relative = actions == "relative"
        if self.is_relative:
            self.action_space = spaces.MultiDiscrete([len(BLOCK_WIDTHS), MAX_NODES, len(OFFSETS), 2])
        else:
            self.action_space = spaces.Box(-1, 1, (4,))
        node_space = spaces.Box(-MAX_FEATURE, MAX_FEATURE, (7 + len(Kind),))
        edge_space = spaces.Box(-MAX_FEATURE, MAX_FEATURE, (2,))
        self.observation_space = spaces.Graph(node_space, edge_space)
        self.is_running = False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[spaces.GraphInstance, dict[str, Any]]:
        """Start an episode, at `options["level"]` if that is given.

        Returns:
            The observation, and an info dict with the episode's "level" and its maximum score as "most".
        """
        super().reset(seed=seed)
        sampled_level = LARGER if self.level == LARGER else int(self.np_random.integers(self.level + 1))
        level = (options or {}).get("level", sampled_level)
        self.scene = new_scene(self.task, level, self.np_random)
        self.is_running = True
        return self._get_observation(), {"level": level, "most": self.rules.compute_max_score(self.scene)}

    def step(self, action: np.ndarray) -> tuple[spaces.GraphInstance, float, bool, bool, dict[str, Any]]:
        """Place one block. The step limit counts as termination, since the placed blocks make it observable.

        Returns:
            Gymnasium's step tuple. The info dict has the "score" and the `StepResult`'s "ending".

        Raises:
            gymnasium.error.ResetNeeded: If no episode is running.
            ValueError: If `action` is not 4 finite numbers.
        """
        if not self.is_running:
            raise gymnasium.error.ResetNeeded("No episode is running. Call reset() before step().")
        if np.shape(action) != (4,) or not np.isfinite(action).all():
            raise ValueError(f"action must be 4 finite numbers, got {action}.")
        if self.is_relative:
            block = self._decode_relative_action(*map(int, action))
        else:
            block = self._decode_absolute_action(*np.clip(action, -1, 1).tolist())
        result = StepResult(self.scene, 0.0, "invalid") if block is None else step(self.scene, block)
        self.scene = result.scene
        self.is_running = result.ending is None
        info = {"ending": result.ending, "score": self.rules.compute_score(self.scene)}
        return self._get_observation(), result.reward, not self.is_running, False, info

    def render(self) -> Any:
        """Return a [row, column, 3] uint8 image if `render_mode` is "rgb_array", and otherwise None."""
        return picture(self.scene) if self.render_mode == "rgb_array" else None

    def _decode_relative_action(
        self, block_index: int, node_index: int, offset_index: int, sticky: int
    ) -> Box | None:
        """Return None if an index is out of range."""
        widths = self.scene.available_widths
        boxes = self.scene.boxes
        box_index = node_index - len(widths)
        if (
            0 <= block_index < len(widths)
            and 0 <= box_index < len(boxes)
            and 0 <= offset_index < len(OFFSETS)
        ):
            return make_relative_block(widths[block_index], boxes[box_index], offset_index, bool(sticky))
        return None

    def _decode_absolute_action(self, selector: float, x: float, y: float, sticky: float) -> Box:
        widths = self.scene.available_widths
        width = widths[min(int((selector + 1) / 2 * len(widths)), len(widths) - 1)]
        scene_y = BLOCK_HEIGHT / 2 + FLOOR_HALF_WIDTH * (y + 1) / 2
        return make_block(width, FLOOR_HALF_WIDTH * x, scene_y, sticky > 0)

    def _get_observation(self) -> spaces.GraphInstance:
        available_blocks = [
            Box(Kind.AVAILABLE, 0, -2 * BLOCK_HEIGHT, width, BLOCK_HEIGHT)
            for width in self.scene.available_widths
        ]
        boxes = (*available_blocks, *self.scene.boxes)
        nodes = np.array([get_node_features(box) for box in boxes], np.float32)
        links = np.argwhere(~np.eye(len(nodes), dtype=bool))
        return spaces.GraphInstance(nodes, nodes[links[:, 0], :2] - nodes[links[:, 1], :2], links)
