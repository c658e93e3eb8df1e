import torch
from torch.testing import assert_close

from gnrl_experiments.datasets.scene_classes import enumerate_forests, sample_scenes
from gnrl_experiments.datasets.sort_of_clevr import PALETTE, sample_examples


def test_sort_of_clevr_answers_match_pixels():
    images, questions, answers = sample_examples(30)
    colour_masks = (images[:, None] == torch.tensor(PALETTE)[:, None, None]).all(-1)
    match_count = 0
    for masks, image_questions, image_answers in zip(colour_masks, questions, answers, strict=True):
        centres = torch.stack([mask.nonzero().float().mean(0) for mask in masks])
        is_disc = masks.sum((1, 2)) <= 81
        neighbours = torch.cdist(centres, centres).argsort()
        left, top = (2 + (centres.flip(1) < 37.5)).T
        nearest, farthest = is_disc[neighbours[:, [1, 5]]].T
        count = 3 + (is_disc[:, None] == is_disc).sum(1)
        expected = torch.cat([is_disc, left, top, nearest, farthest, count])
        match_count += (expected[image_questions] == image_answers).sum()
    assert match_count > 0.97 * answers.numel(), "only overlaps and ties may differ"


def test_forest_count_matches_cayleys_formula():
    assert len(enumerate_forests()) == 5**3


def test_scene_class_correlates_children_with_parents_and_keeps_marginals():
    scenes = sample_scenes(torch.tensor([[0, 0, 1, 3]]).expand(2000, -1))
    # [object, type]: the mean distance to the nearest object of that type.
    distances = torch.cdist(scenes[..., :2], scenes[..., :2]).unflatten(2, (4, 4)).amin(3).mean(0)
    assert distances[4:8, 0].max() < 0.15
    assert distances[8:12, 1].max() < 0.15
    assert distances[12:, 0].min() > 0.7
    assert_close(scenes[..., :6].std(0), torch.ones(16, 6), atol=0.1, rtol=0)
