import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import check_env

from gnrl_envs.construction import (
    LARGER,
    TASKS,
    Box,
    ConstructionEnv,
    Kind,
    Scene,
    make_block,
    new_scene,
    step,
)
from gnrl_envs.construction.physics import are_overlapping
from gnrl_envs.construction.scene import FLOOR, get_layer_y

LAYER_0_Y = get_layer_y(0)
LAYER_1_Y = get_layer_y(1)
DROP_Y = 5.0
FAR_TARGET = Box(Kind.TARGET, -6, DROP_Y, 0.35, 0.35)


def make_scene(task, *boxes, steps=7):
    return Scene(task, (FLOOR, *boxes), steps)


def make_obstacle(x, width, layer=0):
    return Box(Kind.OBSTACLE, x, get_layer_y(layer), width, 0.35)


def place_blocks(scene, *blocks):
    """Return the final scene, the approximate rewards and the termination reason."""
    rewards = []
    ending = None
    for block in blocks:
        assert ending is None
        scene, reward, ending = step(scene, block)
        rewards.append(reward)
    return scene, pytest.approx(rewards, abs=0.01), ending


@pytest.mark.parametrize(
    ("block", "reward"),
    [
        (make_block(2.1, 0, 1), 1),
        (make_block(2.1, 0.2, 1), 1),
        (make_block(2.1, 0.22, 1), 0),
        (make_block(3.5, 0, 1), 0),
        (make_block(2.1, 0, 1, sticky=True), 0.5),
    ],
)
def test_silhouette_rewards_90_percent_overlap_by_a_block_of_equal_size(block, reward):
    scene = make_scene("silhouette", Box(Kind.TARGET, 0, LAYER_0_Y, 2.1, 0.7), steps=1)
    assert place_blocks(scene, block)[1:] == ([reward], "complete" if reward else "steps")


def test_silhouette_does_not_score_a_tilted_block():
    target = Box(Kind.TARGET, 0, LAYER_0_Y, 2.1, 0.7)
    tilted = [
        make_scene("silhouette", target, make_block(2.1, 0, LAYER_0_Y)._replace(angle=angle))
        for angle in (0.04, 0.06)
    ]
    assert [TASKS["silhouette"].compute_score(scene) for scene in tilted] == [1, 0]


def test_connecting_rewards_a_target_center_inside_a_block_without_sticky_cost():
    scene = make_scene("connecting", Box(Kind.TARGET, 0, LAYER_1_Y, 0.35, 0.35))
    assert place_blocks(scene, make_block(2.1, 0, DROP_Y), make_block(0.7, 0.3, DROP_Y, True))[1:] == (
        [0, 1],
        "complete",
    )
    assert place_blocks(scene, make_block(2.1, 0, DROP_Y), make_block(0.7, 0.4, DROP_Y))[1:] == ([0, 0], None)


def test_reward_is_negative_when_the_score_decreases():
    scene = make_scene("connecting", Box(Kind.TARGET, -0.7, LAYER_1_Y, 0.35, 0.35), FAR_TARGET)
    seesaw = make_block(0.7, 0, DROP_Y), make_block(2.1, 0.2, DROP_Y), make_block(0.7, 1.1, DROP_Y)
    assert place_blocks(scene, *seesaw)[1] == [0, 1, -1]


@pytest.mark.parametrize(("task", "cost"), [("covering", 2), ("covering-hard", 0.5)])
def test_covering_rewards_each_length_once_minus_sticky_cost(task, cost):
    blocks = (
        make_block(0.7, -1.5, DROP_Y, True),
        make_block(2.1, -0.5, DROP_Y),
        make_block(0.7, 0, DROP_Y),
        make_block(2.1, 1, DROP_Y, True),
    )
    _, rewards, ending = place_blocks(make_scene(task, make_obstacle(0, 2)), *blocks)
    assert (rewards, ending) == ([-cost, 1.55, 0, 0.45 - cost], "complete")


def test_block_below_an_obstacle_covers_nothing():
    assert place_blocks(make_scene("covering", make_obstacle(0, 2, layer=2)), make_block(3.5, 0, LAYER_0_Y))[
        1
    ] == [0]


def test_only_covering_hard_consumes_blocks():
    wide_blocks = make_block(3.5, -4, DROP_Y), make_block(3.5, -4, DROP_Y)
    endings = [
        place_blocks(make_scene(task, make_obstacle(4, 1)), *wide_blocks)[2]
        for task in ("covering", "covering-hard")
    ]
    assert endings == [None, "invalid"]


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(
    ("block", "ending"),
    [
        (make_block(2.1, 0.5, 0.8, True), "overlap"),
        (make_block(2.1, 5, 0.1), "overlap"),
        (make_block(0.7, 2, DROP_Y, True), "obstacle"),
        (make_block(2.1, 0.7, DROP_Y), "obstacle"),
        (make_block(0.7, 8, DROP_Y), "invalid"),
        (make_block(1.0, 5, DROP_Y), "invalid"),
    ],
)
def test_failed_placement_ends_episode_with_zero_reward_and_unchanged_scene(task, block, ending):
    scene = place_blocks(make_scene(task, make_obstacle(1.6, 1.5), FAR_TARGET), make_block(0.7, 0, DROP_Y))[0]
    assert step(scene, block) == (scene, 0, ending)


@pytest.mark.parametrize(
    ("sticky_base", "sticky_top", "is_stable"),
    [(False, False, False), (False, True, False), (True, False, True)],
)
def test_overhang_is_stable_only_when_bonded_to_the_floor(sticky_base, sticky_top, is_stable):
    scene = place_blocks(
        make_scene("connecting", FAR_TARGET),
        make_block(0.7, 0, DROP_Y, sticky_base),
        make_block(3.5, 1.5, DROP_Y, sticky_top),
    )[0]
    assert (abs(scene.boxes[-1].angle) < 0.01) == is_stable
    assert scene.boxes[-1].compute_bounds()[1] > -0.1


def test_tower_remains_at_its_placement_positions():
    scene = place_blocks(
        make_scene("connecting", FAR_TARGET), *(make_block(width, 0, DROP_Y) for width in [0.7, 3.5, 2.1] * 2)
    )[0]
    positions = [(box.x, box.y) for box in scene.get_boxes(Kind.PLACED)]
    np.testing.assert_allclose(positions, [(0, get_layer_y(layer)) for layer in range(6)], atol=0.02)


@pytest.mark.parametrize("task", TASKS)
def test_scenes_are_in_bounds_disjoint_and_grow_with_level(task):
    rng = np.random.default_rng(0)
    sizes = []
    for level in (0, TASKS[task].level_count - 1, LARGER):
        scenes = [new_scene(task, level, rng) for _ in range(10)]
        sizes.append(sum(len(scene.boxes) for scene in scenes))
        for boxes in (scene.boxes for scene in scenes):
            assert all(abs(box.x) + box.width / 2 <= 7 for box in boxes)
            assert not any(
                are_overlapping(box, other) for index, box in enumerate(boxes) for other in boxes[:index]
            )
    assert sizes == sorted(set(sizes))


@pytest.mark.parametrize("actions", ["relative", "absolute"])
@pytest.mark.parametrize("task", TASKS)
def test_env_passes_gymnasium_checker(task, actions):
    env = ConstructionEnv(task, actions, render_mode="rgb_array")
    check_env(env, skip_render_check=True)
    assert len(np.unique(env.render().reshape(-1, 3), axis=0)) >= 3


@pytest.mark.parametrize("actions", ["relative", "absolute"])
def test_action_derived_from_observation_fills_a_target(actions):
    env = ConstructionEnv("silhouette", actions, level=0)
    nodes = env.reset(seed=3)[0].nodes
    block_index = int(np.argmax(nodes[:7, 4] == nodes[-1, 4]))
    action = (
        [block_index, len(nodes) - 1, 7, 0]
        if actions == "relative"
        else [(block_index - 3) / 3.5, nodes[-1, 0] / 7, 0, -1]
    )
    with pytest.raises(ValueError, match="4 finite numbers"):
        env.step([np.nan] * 4)
    assert env.step(np.array(action))[1:] == (1, True, False, {"ending": "complete", "score": 1})
    with pytest.raises(ResetNeeded):
        env.step(np.array(action))


def test_env_samples_every_level_up_to_its_maximum():
    env = ConstructionEnv("connecting", level=2)
    assert {env.reset(seed=seed)[1]["level"] for seed in range(20)} == {0, 1, 2}
    assert env.step(np.array([0, 3, 7, 0]))[4]["ending"] == "invalid"
    with pytest.raises(ValueError, match="levels 0 to 9"):
        env.reset(options={"level": 10})
