"""Visual question answering on Sort-of-CLEVR, from pixels."""

import itertools

import numpy as np
import torch
from jaxtyping import Bool, Float, Int, UInt8
from torch import Tensor, nn
from torch.nn import functional

from gnrl.nn import ImageCells, RelationNetwork, Slots, mlp
from gnrl_experiments.datasets.sort_of_clevr import (
    ANSWER_COUNT,
    OBJECT_COUNT,
    QUESTION_KINDS,
    QUESTIONS_PER_GROUP,
    RELATIONAL_KINDS,
    Examples,
    sample_examples,
)
from gnrl_experiments.harness.reasoning.budget import TrainingBudget, compute_percentage
from gnrl_experiments.harness.trials import TEST_SEED

WARMUP_UPDATES = 300
"""The first updates use only non-relational questions. Otherwise slots learn to group objects by shape."""
CELL_SIZE = 34
"""The features of an image cell or a slot. The last two are its position."""
QUESTION_SIZE = len(QUESTION_KINDS) + OBJECT_COUNT
"""The features of a question: its one-hot kind and its one-hot colour."""
FEATURE_SCALE = 4
"""The scale of the question's features and of the distances, which are few among many inputs."""


class VisualQuestionAnswerer(nn.Module):
    """A convolutional encoder and a reasoning head.

    Args:
        method: `gnrl` (2 rounds) and `one-round` relate one slot per colour, `cells` relates the 25 image
            cells as published, and `mlp` has no Relation Network.
    """

    def __init__(self, method: str) -> None:
        super().__init__()
        self.method = method
        self.encoder: nn.Module
        self.head: nn.Module
        if method in ("cells", "mlp"):
            self.encoder = ImageCells([16, 32, 32, 32])
            # Both methods build the MLP, because the seeded results depend on the random numbers it draws.
            self.head = mlp([25 * CELL_SIZE + QUESTION_SIZE, 256, 256, ANSWER_COUNT])
            if method == "cells":
                self.head = RelationNetwork(CELL_SIZE, ANSWER_COUNT, QUESTION_SIZE, contrasts=0)
        else:
            self.encoder = nn.Sequential(ImageCells([16, 32, 32]), Slots(CELL_SIZE, OBJECT_COUNT))
            rounds = 2 if method == "gnrl" else 1
            self.head = RelationNetwork(
                CELL_SIZE + 1, ANSWER_COUNT, QUESTION_SIZE + CELL_SIZE, pairs=1, rounds=rounds, contrasts=0
            )

    def forward(
        self, images: UInt8[Tensor, "image row column 3"], questions: Int[Tensor, "image question"]
    ) -> Float[Tensor, "image_question answer"]:
        """Return the answers' logits, with the image and question axes flattened."""
        objects = self.encoder((255 - images).float() / 255).repeat_interleave(questions.shape[1], 0)
        kinds = functional.one_hot(questions.flatten() // OBJECT_COUNT, len(QUESTION_KINDS)).float()
        colours = functional.one_hot(questions.flatten() % OBJECT_COUNT, OBJECT_COUNT).float()
        question = torch.cat([kinds, colours], 1)
        if self.method == "mlp":
            return self.head(torch.cat([objects.flatten(1), question], 1))
        if self.method == "cells":
            return self.head(objects, question)
        # The question's colour selects a slot. Without this binding, the slots collapse onto a few colours.
        slot_mask = colours[..., None]
        marked_objects = torch.cat([objects, FEATURE_SCALE * slot_mask], -1)
        positions = objects[..., -2:].float()
        distances = (
            (positions[:, None] - positions[:, :, None]).square().sum(-1, keepdim=True) + 1e-4
        ).sqrt()
        subject = (objects * slot_mask).sum(1)
        question = torch.cat(
            [FEATURE_SCALE * question, subject[:, :-2], 2 * FEATURE_SCALE * subject[:, -2:]], 1
        )
        return self.head(marked_objects, question, pairs=FEATURE_SCALE * (distances - 1))


def check_answers(model: VisualQuestionAnswerer, examples: Examples) -> Bool[Tensor, "image question"]:
    """Return whether `model` answers each question of `examples` correctly."""
    batches = zip(examples.images.split(8), examples.questions.split(8), strict=True)
    answers = torch.cat([model(images, questions).argmax(-1) for images, questions in batches])
    return answers.view_as(examples.answers) == examples.answers


def train_and_evaluate(method: str, budget: TrainingBudget) -> dict[str, float]:
    """Return the training cost, the relational `accuracy`, that of each kind, and `not_relational`."""
    train_data = sample_examples(budget.scale_count(9800))
    validation_data = sample_examples(budget.scale_count(200))
    model = VisualQuestionAnswerer(method)
    batch_size = 4 if method == "cells" else 16
    update_counter = itertools.count()

    def sample_batch(rng: np.random.Generator) -> Examples:
        rows = torch.tensor(rng.integers(len(train_data.images), size=(batch_size, 1)))
        if next(update_counter) < WARMUP_UPDATES:
            columns = list(range(QUESTIONS_PER_GROUP))
        else:
            columns = rng.permutation(QUESTIONS_PER_GROUP)[:3].tolist()
            columns.extend(range(QUESTIONS_PER_GROUP, 2 * QUESTIONS_PER_GROUP))
        images = train_data.images[rows[:, 0]]
        return Examples(images, train_data.questions[rows, columns], train_data.answers[rows, columns])

    def compute_loss(batch: Examples) -> Tensor:
        return functional.cross_entropy(model(batch.images, batch.questions), batch.answers.flatten())

    def validate() -> float:
        return -compute_percentage(check_answers(model, validation_data))

    metrics = budget.train(model, sample_batch, compute_loss, validate, 5e-3)
    torch.manual_seed(TEST_SEED + budget.seed)
    test_data = sample_examples(budget.scale_count(1000))
    with torch.no_grad():
        is_correct = check_answers(model, test_data)
    metrics["accuracy"] = compute_percentage(is_correct[:, QUESTIONS_PER_GROUP:])
    metrics["not_relational"] = compute_percentage(is_correct[:, :QUESTIONS_PER_GROUP])
    kind_indices = test_data.questions // OBJECT_COUNT
    for kind in RELATIONAL_KINDS:
        metrics[kind] = compute_percentage(is_correct[kind_indices == QUESTION_KINDS.index(kind)])
    return metrics
