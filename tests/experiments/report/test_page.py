import base64
import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
import torch

import gnrl_envs
from gnrl import State, rollout_errors
from gnrl.models import RigidModel
from gnrl_experiments.report import ReportContent, write_report
from gnrl_experiments.report.page import format_number


@pytest.fixture(scope="module")
def content():
    """The content of a cartpole report, with names that contain HTML and invalid mathtext."""
    episodes = gnrl_envs.collect(gnrl_envs.make("cartpole-swingup", seed=0), 100, repeat=2, seed=0)
    names = ("<script>", "$x^$")
    robot = episodes.robot.replace(topology=replace(episodes.robot.topology, bodies=names, joints=names))
    episodes = replace(episodes, robot=robot, task="<script>$x^$")
    rows = slice(episodes.lengths[0] + 1)
    motion = State(torch.tensor(episodes.qpos[rows]), torch.tensor(episodes.qvel[rows]))
    return ReportContent(
        task=episodes.task,
        robot=episodes.robot,
        dt=episodes.dt,
        summary={
            "return_mean": 812.4,
            "returns": [800.0, 824.8],
            "env_steps": 20_000,
            "evaluation_steps": 2000,
            "decision_ms": 12.34,
            "seconds": 95.0,
            "planner": "<script>",
            "seed": 0,
        },
        config={"out": "</pre><script>"},
        histories={"gnrl": [{"update": 1, "train_loss": 1.0, "validation_loss": 2.0}]},
        errors={"<script>": rollout_errors(RigidModel(episodes.step_seconds, episodes.repeat), episodes)},
        true_motion=motion,
        predicted_motion=motion.map(lambda values: values * np.nan),
        episode=motion,
        params={},
        times=np.arange(3.0),
        predicted_returns=np.ones(3),
        actual_returns=np.zeros(3),
    )


@pytest.fixture(scope="module")
def page(content, tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    write_report(directory / "report.html", content)
    (file,) = directory.iterdir()
    return file.read_text(encoding="utf-8")


def test_page_is_self_contained(page):
    sources = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert len(sources) == 6
    assert sources[0].startswith("data:image/gif")
    assert all(source.startswith("data:image/") for source in sources)
    assert not re.search(r"https?:|url\(|@import|<link", page)


def test_names_are_escaped_in_html_and_svg(page):
    assert "<script" not in page
    assert "<h1>&lt;script&gt;$x^$</h1>" in page
    figures = [base64.b64decode(data) for data in re.findall(r'svg\+xml;base64,([^"]*)', page)]
    assert any(b"$x^$" in figure for figure in figures)
    for figure in figures:
        assert not ElementTree.fromstring(figure).findall(".//{*}script")


def test_page_counts_couplings_and_escapes_body_names(content, tmp_path):
    env = gnrl_envs.make("manipulator-insert_ball", seed=0)
    observation, _ = env.reset(seed=1)
    motion = State(*(torch.tensor(observation[key])[None] for key in ("qpos", "qvel")))
    params = env.get_task_params()
    robot = env.robot
    names = ("<script>", "=1+1", "$x^$", *robot.topology.bodies[3:])
    robot = robot.replace(topology=replace(robot.topology, bodies=names))
    motions = dict.fromkeys(("true_motion", "predicted_motion", "episode"), motion)
    manipulator_content = replace(
        content, robot=robot, task="=1+1", params=params, motion_params=params, **motions
    )
    write_report(tmp_path / "report.html", replace(manipulator_content, histories={}, errors={}))
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<h1>=1+1</h1>" in page
    assert "1 tendon," in page
    assert "1 equality constraint" in page
    graph = base64.b64decode(re.findall(r'svg\+xml;base64,([^"]*)', page)[1]).decode()
    assert all(name in graph for name in ("&lt;script&gt;", "=1+1", "$x^$"))
    assert "<script" not in page + graph


def test_page_shows_metrics_up_to_the_longest_evaluated_horizon(page, content):
    for expected in ("812", "20,000", "12.3 ms", format_number(content.errors["<script>"].millimetres[19])):
        assert f">{expected}<" in page
    assert page.count("<tbody>") == 2


def test_empty_sections_are_omitted(content, tmp_path):
    write_report(tmp_path / "report.html", replace(content, histories={}, errors={}))
    assert (tmp_path / "report.html").read_text(encoding="utf-8").count("<img") == 4


def test_format_number_rounds_to_three_digits_or_an_integer():
    values = [0, 0.03571, 1, 99.96, 31418.2, np.nan]
    assert [format_number(value) for value in values] == ["0", "0.0357", "1.00", "100", "31,418", "diverged"]
