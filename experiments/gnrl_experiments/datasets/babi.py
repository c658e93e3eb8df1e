"""A reader for the archive of the bAbI tasks (Weston et al., 2015)."""

import re
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from gnrl.files import wrap_read_errors

BABI_SOURCE = "The public archive is tasks_1-20_v1-2.tar.gz, of the bAbI project (Weston et al., 2015)."
"""The sentence that error messages end with."""
MEMBER_PATTERN = re.compile(
    r"(?:^|/)(?:en-10k|qa3_substitute)/qa(?P<task>\d\d?)_[^/]*?(?P<split>train|valid|test)\.txt$"
)
"""Matches the archive members that are read."""
MAX_FACTS = 20
"""The most recent statements that a question keeps."""
MAX_SENTENCE_WORDS = 32
"""The limit on the length of a sentence."""
MAX_BYTES = 2**30
"""The limit on the uncompressed size of the archive."""
MAX_MEMBERS = 10_000
"""The limit on the number of files in the archive."""
Sentence = tuple[str, ...]
"""Lowercase words."""


class Question(NamedTuple):
    """A question of task number `task`. `facts` are the story's last `MAX_FACTS` statements, latest first."""

    task: int
    facts: tuple[Sentence, ...]
    question_words: Sentence
    answer: str


def parse_questions(text: str, task: int, file_name: str) -> Iterator[Question]:
    """Yield the questions in `text`, the content of one task's file.

    Raises:
        ValueError: If a line is malformed. The message names the line and `file_name`.
    """
    facts: tuple[Sentence, ...] = ()
    for line_number, line in enumerate(text.lower().splitlines(), 1):
        if not line.strip():
            continue
        sentence_number, _, content = line.strip().partition(" ")
        sentence, *answer_fields = content.split("\t")
        words = tuple(re.findall(r"\w+", sentence))
        is_question = "?" in sentence
        has_answer = any(answer_fields[:1])
        if (
            not sentence_number.isdigit()
            or not 0 < len(words) <= MAX_SENTENCE_WORDS
            or is_question != has_answer
        ):
            raise ValueError(
                f"line {line_number} of {file_name} must be a number and a statement of at most "
                f"{MAX_SENTENCE_WORDS} words, or a number, a question, a tab and its answer"
            )
        if sentence_number == "1":
            facts = ()
        if is_question:
            yield Question(task, facts, words, answer_fields[0].strip())
        else:
            facts = (words, *facts[: MAX_FACTS - 1])


def read_babi(path: Path) -> tuple[list[Question], list[Question]]:
    """Return the training and the test questions of the English 10k set, without extracting the archive.

    Raises:
        ValueError: If the archive is unreadable, malformed or too large, or a task lacks one of its splits.
    """
    train_questions: list[Question] = []
    test_questions: list[Question] = []
    with wrap_read_errors(path, "bAbI", BABI_SOURCE), tarfile.open(path) as archive:
        for index, member in enumerate(archive):
            if index >= MAX_MEMBERS or member.offset_data + member.size > MAX_BYTES:
                raise ValueError(f"it holds more than {MAX_MEMBERS} files or {MAX_BYTES} bytes")
            if member.isfile() and (match := MEMBER_PATTERN.search(member.name)):
                file = archive.extractfile(member)
                assert file is not None
                questions = test_questions if match["split"] == "test" else train_questions
                text = file.read().decode("utf-8-sig")
                questions.extend(parse_questions(text, int(match["task"]), member.name))
        train_tasks = {question.task for question in train_questions}
        test_tasks = {question.task for question in test_questions}
        if not test_tasks or train_tasks != test_tasks:
            raise ValueError(
                "each task needs questions in en-10k/qaN_NAME_train.txt and en-10k/qaN_NAME_test.txt, "
                f"but tasks {sorted(train_tasks)} have the first and {sorted(test_tasks)} the second"
            )
    return train_questions, test_questions
