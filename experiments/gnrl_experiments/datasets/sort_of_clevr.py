"""Sort-of-CLEVR: images of six coloured squares and discs, with questions about them."""

from typing import NamedTuple

import torch
from jaxtyping import Int, UInt8
from torch import Tensor

IMAGE_SIZE = 75
"""The side of an image, in pixels."""
OBJECT_RADIUS = 5
"""The radius of a disc and half the side of a square, in pixels."""
PALETTE = [(255, 0, 0), (0, 0, 255), (0, 255, 0), (255, 156, 0), (255, 255, 0), (128, 128, 128)]
"""The RGB colour of each object."""
OBJECT_COUNT = len(PALETTE)
"""The objects in an image."""
RELATIONAL_KINDS = ("nearest", "farthest", "count")
"""The questions about an object's relation to the others."""
QUESTION_KINDS = ("shape", "left", "top", *RELATIONAL_KINDS)
"""The non-relational and then the relational kinds of question."""
QUESTIONS_PER_GROUP = 10
"""The number of non-relational questions about an image, and also of relational ones."""
ANSWER_COUNT = 10
"""The answers are: 0 square, 1 disc, 2 no, 3 yes, and 4 to 9 for the counts 1 to 6."""


class Examples(NamedTuple):
    """Images with their questions and answers. An image's non-relational questions come first.

    A question's id is `OBJECT_COUNT` times its index in `QUESTION_KINDS`, plus the index of its colour.
    """

    images: UInt8[Tensor, "image row column 3"]
    questions: Int[Tensor, "image question"]
    answers: Int[Tensor, "image question"]


def compute_answers(
    centres: Int[Tensor, "image colour 2"], is_disc: Int[Tensor, "image colour"]
) -> Int[Tensor, "image kind colour"]:
    """Return the answer to every possible question. `centres` are x and y, in pixels."""
    squared_distances = (centres[:, :, None] - centres[:, None]).square().sum(-1)
    nearest = squared_distances.masked_fill(squared_distances == 0, 2 * IMAGE_SIZE**2).argmin(-1)
    farthest = squared_distances.argmax(-1)
    same_shape_count = (is_disc[:, :, None] == is_disc[:, None]).sum(-1)
    left, top = (2 + (centres < IMAGE_SIZE / 2)).unbind(-1)
    return torch.stack(
        [is_disc, left, top, is_disc.gather(1, nearest), is_disc.gather(1, farthest), 3 + same_shape_count], 1
    )


def sample_centres(image_count: int) -> Int[Tensor, "image colour 2"]:
    """Sample the objects' centres by rejection, so that any two are at least a diameter apart."""
    centres = torch.zeros(image_count, OBJECT_COUNT, 2, dtype=torch.long)
    is_rejected = torch.ones(image_count, OBJECT_COUNT, 1, dtype=torch.bool)
    while is_rejected.any():
        proposals = torch.randint(OBJECT_RADIUS, IMAGE_SIZE - OBJECT_RADIUS, centres.shape)
        centres = torch.where(is_rejected, proposals, centres)
        overlaps = torch.cdist(centres.float(), centres.float()) < 2 * OBJECT_RADIUS
        is_rejected = overlaps.tril(-1).any(-1, keepdim=True)
    return centres


def render_images(
    centres: Int[Tensor, "image colour 2"], is_disc: Int[Tensor, "image colour"]
) -> UInt8[Tensor, "image row column 3"]:
    """Draw the objects on a white background."""
    images = torch.full((len(centres), IMAGE_SIZE, IMAGE_SIZE, 3), 255, dtype=torch.uint8)
    axis_offsets = torch.arange(-OBJECT_RADIUS, OBJECT_RADIUS + 1)
    offsets = torch.cartesian_prod(axis_offsets, axis_offsets)
    for index, colour in enumerate(torch.tensor(PALETTE, dtype=torch.uint8)):
        is_inside = (is_disc[:, index, None] == 0) | (offsets.square().sum(1) <= OBJECT_RADIUS**2)
        columns, rows = (centres[:, index, None] + offsets)[is_inside].T
        images[is_inside.nonzero()[:, 0], rows, columns] = colour
    return images


def sample_examples(image_count: int) -> Examples:
    """Sample `image_count` images, each with distinct questions, with torch's global RNG."""
    is_disc = torch.randint(2, (image_count, OBJECT_COUNT))
    centres = sample_centres(image_count)
    group_size = len(RELATIONAL_KINDS) * OBJECT_COUNT
    indices_in_group = torch.rand(image_count, 2, group_size).argsort()[..., :QUESTIONS_PER_GROUP]
    questions = (indices_in_group + torch.tensor([[0], [group_size]])).flatten(1)
    answers = compute_answers(centres, is_disc).flatten(1).gather(1, questions)
    return Examples(render_images(centres, is_disc), questions, answers)
