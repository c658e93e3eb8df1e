import io
import tarfile

import numpy as np
import pytest

from gnrl_experiments.cli.main import main
from gnrl_experiments.datasets.babi import Question, read_babi
from gnrl_experiments.harness.reasoning import babi
from gnrl_experiments.harness.reasoning.budget import TrainingBudget

STORY = (
    "1 Ann saw a cat.\n2 Bo left.\n3 Who left? \tBo\t2\n4 Ann left.\n5 Who left? \tAnn\t4\n"
    "1 Cy sat.\n2 Who sat?\tCy\t1\n"
)


def write_archive(directory, train_text, test_text=STORY):
    path = directory / "babi" / "tasks.tar.gz"
    path.parent.mkdir(exist_ok=True)
    with tarfile.open(path, "w:gz") as archive:
        for split, text in {"train": train_text, "test": test_text}.items():
            member = tarfile.TarInfo(f"tasks_1-20_v1-2/en-10k/qa1_name_{split}.txt")
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    return path


def generate_story(rng):
    people = rng.permutation(["Ann", "Bo", "Cy"])
    locations = rng.permutation(["hall", "yard", "shed"])
    facts = "".join(f"{index + 1} {people[index]} went to the {locations[index]}.\n" for index in range(3))
    subject = rng.integers(3)
    return facts + f"4 Where is {people[subject]}?\t{locations[subject]}\t{subject + 1}\n"


@pytest.mark.parametrize("text", [STORY, "\ufeff" + STORY.upper().replace("\n", "\r\n\r\n")])
def test_read_babi_returns_facts_of_same_story_latest_first(tmp_path, text):
    first_fact = ("ann", "saw", "a", "cat")
    second_fact = ("bo", "left")
    train_questions, _ = read_babi(write_archive(tmp_path, text))
    assert train_questions == [
        Question(1, (second_fact, first_fact), ("who", "left"), "bo"),
        Question(1, (("ann", "left"), second_fact, first_fact), ("who", "left"), "ann"),
        Question(1, (("cy", "sat"),), ("who", "sat"), "cy"),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "needs the file babi/*.tar.gz"),
        ("", "tasks [] have the first"),
        ("Ann left.\n", "line 1 of"),
        (STORY.replace("\t", " "), "line 3 of"),
        (b"no archive", "Cannot read"),
    ],
)
def test_invalid_archive_error_names_cause_and_source(tmp_path, capsys, content, message):
    if isinstance(content, bytes):
        write_archive(tmp_path, "").write_bytes(content)
    elif content is not None:
        write_archive(tmp_path, content)
    command = f"reproduce relation-networks --quick --cases babi --data {tmp_path} --out {tmp_path}/out"
    assert main(command.split()) == 2
    stderr = capsys.readouterr().err
    assert message in stderr
    assert "tasks_1-20_v1-2.tar.gz" in stderr


def test_model_learns_single_supporting_fact_task(tmp_path):
    rng = np.random.default_rng(0)
    train_text = "".join(generate_story(rng) for _ in range(500))
    test_text = "".join(generate_story(rng) for _ in range(100))
    budget = TrainingBudget(60, 0, False, write_archive(tmp_path, train_text, test_text), updates=150)
    assert babi.train_and_evaluate("one-round", budget)["accuracy"] > 95
