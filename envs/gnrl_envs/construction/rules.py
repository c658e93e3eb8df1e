"""The score, the transition function and the termination conditions of each construction task."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gnrl_envs.construction import layouts
from gnrl_envs.construction.layouts import LARGER
from gnrl_envs.construction.physics import drop_block
from gnrl_envs.construction.scene import FLOOR, FLOOR_HALF_WIDTH, Box, Kind, Scene

MIN_FILL_FRACTION = 0.9
"""A block fills a silhouette target if it covers more than this fraction of the target's area."""
MAX_TILT = 0.05
"""A block fills a silhouette target only if the magnitude of its angle's sine is below this."""
COMPLETION_FRACTION = 0.99
"""An episode is complete when its score exceeds this fraction of the maximum."""


def is_target_filled(target: Box, blocks: list[Box]) -> bool:
    """Return whether a horizontal block of the same size covers `MIN_FILL_FRACTION` of `target`."""

    def fills_target(block: Box) -> bool:
        if abs(block.width - target.width) >= 1e-6:
            return False
        x_overlap = max(1 - abs(block.x - target.x) / target.width, 0)
        y_overlap = 1 - abs(block.y - target.y) / target.height
        return abs(math.sin(block.angle)) < MAX_TILT and x_overlap * y_overlap > MIN_FILL_FRACTION

    return any(map(fills_target, blocks))


def is_target_reached(target: Box, blocks: list[Box]) -> bool:
    """Return whether the center of `target` lies inside any of `blocks`."""

    def contains_target(block: Box) -> bool:
        cos = math.cos(block.angle)
        sin = math.sin(block.angle)
        dx = target.x - block.x
        dy = target.y - block.y
        return abs(cos * dx + sin * dy) <= block.width / 2 and abs(cos * dy - sin * dx) <= block.height / 2

    return any(map(contains_target, blocks))


def compute_covered_length(obstacle: Box, blocks: list[Box]) -> float:
    """Return the length of `obstacle` that has one of `blocks` anywhere above it."""
    sweep_x, _, obstacle_right, _ = obstacle.compute_bounds()
    bounds_above = [block.compute_bounds() for block in blocks if block.y > obstacle.y + obstacle.height]
    length = 0.0
    for left, _, right, _ in sorted(bounds_above):
        length += max(min(right, obstacle_right) - max(left, sweep_x), 0)
        sweep_x = max(sweep_x, right)
    return length


class Rules(NamedTuple):
    """The definition of one construction task."""

    sample_layout: Callable[[np.random.Generator, int], layouts.Layout]
    """Samples the obstacles, the targets and the step limit for a level."""
    level_count: int
    goal_kind: Kind
    """The kind of the boxes that are scored."""
    score_goal: Callable[[Box, list[Box]], float]
    """Scores one goal box, given the placed blocks."""
    sticky_cost: float
    """Subtracted from the reward of a step that places a sticky block."""
    consumes_blocks: bool = False
    """Whether each available block can be placed only once."""

    def compute_score(self, scene: Scene) -> float:
        """Return the sum of the scores of the goals in `scene`."""
        blocks = scene.get_boxes(Kind.PLACED)
        return float(sum(self.score_goal(goal, blocks) for goal in scene.get_boxes(self.goal_kind)))

    def compute_max_score(self, scene: Scene) -> float:
        """Return the score that `scene` has when every goal is fully met."""
        goals = scene.get_boxes(self.goal_kind)
        return sum(goal.width if self.goal_kind == Kind.OBSTACLE else 1.0 for goal in goals)


TASKS = {
    "silhouette": Rules(layouts.sample_silhouette, 8, Kind.TARGET, is_target_filled, sticky_cost=0.5),
    "connecting": Rules(layouts.sample_connecting, 10, Kind.TARGET, is_target_reached, sticky_cost=0),
    "covering": Rules(layouts.sample_covering, 3, Kind.OBSTACLE, compute_covered_length, sticky_cost=2),
    "covering-hard": Rules(
        layouts.sample_covering_hard,
        2,
        Kind.OBSTACLE,
        compute_covered_length,
        sticky_cost=0.5,
        consumes_blocks=True,
    ),
}
"""The rules of each task, by name."""


class StepResult(NamedTuple):
    """The next scene, the reward, and the termination reason of one step."""

    scene: Scene
    reward: float
    ending: str | None
    """None while the episode continues. Otherwise "complete", "steps" (the step limit), or one of the
    failures "invalid", "overlap" and "obstacle", which have reward 0 and leave the scene unchanged."""


def get_rules(task: str, level: int | None = None) -> Rules:
    """Return the rules of `task`.

    Raises:
        ValueError: If `task` is not in `TASKS`, or `level` is given and is not one of its levels or `LARGER`.
    """
    if task not in TASKS:
        raise ValueError(f"Unknown construction task {task!r}. Choose from: {', '.join(TASKS)}.")
    rules = TASKS[task]
    if level is not None and level not in range(LARGER, rules.level_count):
        raise ValueError(f"{task} has the levels 0 to {rules.level_count - 1} and LARGER, got level={level}.")
    return rules


def new_scene(task: str, level: int, rng: np.random.Generator) -> Scene:
    """Sample the initial scene of an episode.

    Args:
        task: A key of `TASKS`.
        level: The difficulty, from 0 to the task's `level_count - 1`, or `LARGER`.
        rng: The generator for the layout.

    Raises:
        ValueError: If `task` or `level` does not exist.
    """
    boxes, step_limit = get_rules(task, level).sample_layout(rng, level)
    return Scene(task, (FLOOR, *boxes), step_limit)


def step(scene: Scene, block: Box) -> StepResult:
    """Place a block and simulate until the scene is at rest. This is a pure, deterministic function.

    Args:
        scene: The state before the step.
        block: The block to place, from `make_block` or `make_relative_block`.

    Returns:
        The result, whose reward is the change in score minus the cost of a sticky block.
    """
    rules = TASKS[scene.task]
    available_widths = list(scene.available_widths)
    is_in_bounds = abs(block.x) <= FLOOR_HALF_WIDTH and 0 <= block.y <= 2 * FLOOR_HALF_WIDTH
    if block.width not in available_widths or not is_in_bounds:
        return StepResult(scene, 0.0, "invalid")
    boxes_or_failure = drop_block(scene.boxes, block)
    if isinstance(boxes_or_failure, str):
        return StepResult(scene, 0.0, boxes_or_failure)
    if rules.consumes_blocks:
        available_widths.remove(block.width)
    next_scene = Scene(scene.task, boxes_or_failure, scene.steps_left - 1, tuple(available_widths))
    score = rules.compute_score(next_scene)
    reward = score - rules.compute_score(scene) - rules.sticky_cost * block.sticky
    if score > COMPLETION_FRACTION * rules.compute_max_score(scene):
        return StepResult(next_scene, reward, "complete")
    return StepResult(next_scene, reward, None if next_scene.steps_left else "steps")
