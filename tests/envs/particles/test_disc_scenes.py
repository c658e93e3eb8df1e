import pytest
import torch
from torch.testing import assert_close

from gnrl_envs.particles import Billiards, LinkedDots, render_discs


def test_linked_dots_keep_constant_distance():
    scenes = LinkedDots.draw(50, 10)
    positions = scenes.simulate_positions(32)
    distance_std = torch.cdist(positions, positions).std(1)
    adjacency = scenes.get_adjacency()
    assert distance_std[adjacency].mean() < 0.04
    assert distance_std[~adjacency].mean() > 0.1


def test_billiards_conserve_kinetic_energy():
    initial_scenes = Billiards.draw(50, 3)
    scenes = initial_scenes
    for _ in range(100):
        scenes = scenes.step()
    energy_ratio = scenes.velocity.square().sum((1, 2)) / initial_scenes.velocity.square().sum((1, 2))
    assert energy_ratio.median() == pytest.approx(1)


def test_render_discs_colours_pixel_at_each_centre():
    scenes = Billiards.draw(50, 3)
    frames = render_discs(scenes.position[:, None], scenes.RADIUS)
    columns, rows = (32 * scenes.position).long().permute(2, 1, 0)
    assert_close(frames[torch.arange(50), 0, rows, columns], torch.eye(3)[:, None].expand(-1, 50, -1))
