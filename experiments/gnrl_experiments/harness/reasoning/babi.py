"""bAbI: one network for twenty kinds of question about short stories."""

from collections import defaultdict
from itertools import count
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn import functional

from gnrl.nn import RelationNetwork, mlp
from gnrl_experiments.datasets.babi import MAX_FACTS, Question, Sentence, read_babi
from gnrl_experiments.harness.reasoning.budget import TrainingBudget, compute_percentage

WIDTH = 64
"""The width of the embeddings and hidden layers."""
BATCH_SIZE = 64
"""The questions in one forward pass."""
PASS_PERCENTAGE = 95
"""The accuracy above which a task counts as passed."""
VALIDATION_FRACTION = 0.02
"""The fraction of each task's training questions that is held out."""
MATCH_FEATURE_SCALE = 3
"""The scale of the binary word-match and order features, relative to the embeddings."""
COMPARED_WORD_INDICES = (0, 1, 2, -4, -3, -2, -1)
"""The words of a sentence that are compared with those of the other sentences."""


class EncodedQuestions(NamedTuple):
    """Questions as integer ids.

    Attributes:
        sentences: The id of the question, and then those of the facts, latest first. 0 is padding.
        answers: The id of the answer.
        tasks: The number of the task.
    """

    sentences: Int[Tensor, "question sentence"]
    answers: Int[Tensor, " question"]
    tasks: Int[Tensor, " question"]

    def select(self, indices: Tensor) -> EncodedQuestions:
        """Return the questions at `indices`."""
        return EncodedQuestions(*(field[indices] for field in self))


def encode_questions(*splits: list[Question]) -> tuple[list[EncodedQuestions], Int[Tensor, "sentence word"]]:
    """Return each split as ids, and the padded word ids of each distinct sentence, indexed by its id."""
    sentence_ids: dict[Sentence, int] = defaultdict(count(1).__next__)
    answer_ids: dict[str, int] = defaultdict(count().__next__)
    word_ids: dict[str, int] = defaultdict(count(1).__next__)
    encoded_splits = []
    for questions in splits:
        sentences = np.zeros((len(questions), 1 + MAX_FACTS), int)
        for row, question in zip(sentences, questions, strict=True):
            ids = [sentence_ids[sentence] for sentence in (question.question_words, *question.facts)]
            row[: len(ids)] = ids
        answers = torch.tensor([answer_ids[question.answer] for question in questions])
        tasks = torch.tensor([question.task for question in questions])
        encoded_splits.append(EncodedQuestions(torch.from_numpy(sentences), answers, tasks))
    sentence_words = [
        torch.tensor([word_ids[word] for word in sentence], dtype=torch.long)
        for sentence in ((), *sentence_ids)
    ]
    return encoded_splits, nn.utils.rnn.pad_sequence(sentence_words, batch_first=True)


class QuestionAnswerer(nn.Module):
    """A Relation Network whose objects are the facts of a story.

    A sentence's embedding is the sum of its words' embeddings, each gated by its position. A fact also has
    its age and its word matches with the question. A pair of facts has their word matches and their order.

    Args:
        sentence_words: The [sentence, word] table from `encode_questions`.
        answer_count: The number of distinct answers.
        rounds: The rounds of message passing.
    """

    def __init__(self, sentence_words: Tensor, answer_count: int, rounds: int) -> None:
        super().__init__()
        self.sentence_words = sentence_words
        self.word_embedding = nn.Embedding(int(sentence_words.max()) + 1, WIDTH, padding_idx=0)
        self.position_gates = nn.Parameter(1 + 0.5 * torch.randn(1, sentence_words.shape[1], WIDTH))
        self.sentence_encoder = nn.Sequential(
            nn.LayerNorm(WIDTH), mlp([WIDTH, WIDTH, WIDTH]), nn.LayerNorm(WIDTH)
        )
        lengths = (sentence_words > 0).sum(1, keepdim=True).clamp(min=1)
        self.compared_words = sentence_words.gather(1, torch.tensor(COMPARED_WORD_INDICES) % lengths).short()
        match_count = len(COMPARED_WORD_INDICES) ** 2
        self.relation_network = RelationNetwork(
            WIDTH + 2 + match_count,
            answer_count,
            WIDTH,
            pairs=match_count + 3,
            width=WIDTH,
            depth=1,
            rounds=rounds,
            contrasts=0,
        )
        ages = torch.arange(1.0, MAX_FACTS + 1)
        self.age_features = torch.stack([ages - 5, 3 * ages.log() - 4], -1)
        lags = ages - ages[:, None]
        self.order_features = torch.stack([lags > 0, lags == 1, lags == -1], -1)

    def forward(self, sentences: Int[Tensor, "question sentence"]) -> Float[Tensor, "question answer"]:
        """Return the answers' logits for `EncodedQuestions.sentences`."""
        batch_size = len(sentences)
        unique_ids, inverse_indices = sentences.unique(return_inverse=True)
        gated_words = self.word_embedding(self.sentence_words[unique_ids]) * self.position_gates
        embeddings = functional.embedding(inverse_indices, self.sentence_encoder(gated_words.sum(1)))
        words = self.compared_words[sentences]
        matches = (words[:, :, None, :, None] == words[:, None, 1:, None]).flatten(3)
        age_features = self.age_features.expand(batch_size, -1, -1)
        facts = torch.cat([embeddings[:, 1:], age_features, MATCH_FEATURE_SCALE * matches[:, 0]], -1)
        pairs = torch.cat([matches[:, 1:], self.order_features.expand(batch_size, -1, -1, -1)], -1)
        is_present = sentences[:, 1:] > 0
        return self.relation_network(facts, embeddings[:, 0], is_present, MATCH_FEATURE_SCALE * pairs.byte())


def compute_task_accuracies(model: QuestionAnswerer, questions: EncodedQuestions) -> dict[str, float]:
    """Return the accuracy in percent on each task, as `task_<number>`."""
    answers = torch.cat([model(batch).argmax(-1) for batch in questions.sentences.split(BATCH_SIZE)])
    is_correct = answers == questions.answers
    return {
        f"task_{task}": compute_percentage(is_correct[questions.tasks == task])
        for task in questions.tasks.unique().tolist()
    }


def train_and_evaluate(method: str, budget: TrainingBudget) -> dict[str, float]:
    """Train on all tasks of the archive `budget.data_path`, with 3 rounds for `gnrl` and else 1.

    Returns:
        The training cost, the mean `accuracy`, `tasks_passed`, and each task's accuracy.
    """
    assert budget.data_path is not None
    (train_data, test_data), sentence_words = encode_questions(*read_babi(budget.data_path))
    tasks = train_data.tasks.unique()
    task_indices = [(train_data.tasks == task).nonzero()[:, 0] for task in tasks]
    train_counts = np.array(
        [len(indices) - int(VALIDATION_FRACTION * len(indices)) for indices in task_indices]
    )
    validation_indices = [
        indices[size - 1 :] for indices, size in zip(task_indices, train_counts, strict=True)
    ]
    validation_data = train_data.select(torch.cat(validation_indices))
    padded_indices = nn.utils.rnn.pad_sequence(task_indices, batch_first=True)
    mean_story_lengths = torch.stack(
        [(train_data.sentences[indices] > 0).sum(1).float().mean() for indices in task_indices]
    )
    model = QuestionAnswerer(sentence_words, int(train_data.answers.max()) + 1, 3 if method == "gnrl" else 1)
    # A moving average of each task's training error rate.
    error_rates = torch.ones(len(tasks))

    def sample_batch(rng: np.random.Generator) -> EncodedQuestions:
        """Sample a task more often if its error rate is high or its stories are short."""
        weights = (error_rates.clamp(max=0.2) + 0.015) / mean_story_lengths
        sampled_tasks = weights.multinomial(BATCH_SIZE, replacement=True)
        return train_data.select(padded_indices[sampled_tasks, rng.integers(train_counts[sampled_tasks])])

    def compute_loss(batch: EncodedQuestions) -> Tensor:
        logits = model(batch.sentences)
        task_mask = (batch.tasks == tasks[:, None]).float()
        error_counts = task_mask @ (logits.argmax(-1) != batch.answers).float()
        error_rates.add_(0.003 * (error_counts - task_mask.sum(1) * error_rates))
        return functional.cross_entropy(logits, batch.answers)

    def validate() -> float:
        return -sum(compute_task_accuracies(model, validation_data).values())

    metrics = budget.train(model, sample_batch, compute_loss, validate, 4e-3)
    test_indices = torch.randperm(len(test_data.tasks))[: budget.scale_count(len(test_data.tasks))]
    with torch.no_grad():
        accuracies = compute_task_accuracies(model, test_data.select(test_indices))
    metrics["accuracy"] = float(np.mean(list(accuracies.values())))
    metrics["tasks_passed"] = sum(accuracy > PASS_PERCENTAGE for accuracy in accuracies.values())
    return metrics | accuracies
