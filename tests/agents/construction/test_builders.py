from functools import partial

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from gnrl_agents.construction import Builder, build, greedy, searched, train_builder
from gnrl_agents.construction.network import encode_scene
from gnrl_envs.construction import Box, Kind, Scene, new_scene
from gnrl_envs.construction.scene import FLOOR


def sample_scenes(task, level, count):
    rng = np.random.default_rng(1)
    return [new_scene(task, level, rng) for _ in range(count)]


@pytest.mark.parametrize("relative", [True, False])
def test_q_values_are_independent_of_other_scenes_in_the_batch(relative):
    small = sample_scenes("covering-hard", 0, 1)[0]._replace(available_widths=(0.7, 3.5))
    large = sample_scenes("silhouette", 7, 1)[0]
    builder = Builder(relative)
    unbatched = builder([encode_scene(small)])[0]
    batched = builder([encode_scene(small), encode_scene(large)])[0]
    assert_close(batched[: len(unbatched)], unbatched)
    assert batched[len(unbatched) :].isneginf().all()
    valid_actions = unbatched.isfinite().nonzero()[:, 0].tolist()
    assert {builder.decode_action(small, action).width for action in valid_actions} == {0.7, 3.5}


def test_q_learning_learns_to_fill_targets():
    builder = train_builder("silhouette", steps=2400)
    assert build(partial(greedy, builder), sample_scenes("silhouette", 0, 30))[1].mean() > 0.25


def test_tree_search_solves_a_scene_that_the_untrained_greedy_policy_fails():
    scene = Scene("connecting", (FLOOR, Box(Kind.TARGET, 5, 0.35, 0.35, 0.35)), 1)
    builder = Builder()
    with torch.no_grad():
        for weight in builder.head.parameters():
            weight.zero_()
    assert [build(partial(searched, builder, count), [scene])[1][0] for count in (0, 60)] == [0, 1]
