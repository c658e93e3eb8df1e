from dataclasses import replace
from itertools import combinations
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from matplotlib.text import Text
from scipy.spatial.distance import pdist

import gnrl_envs
from gnrl import plot
from gnrl.plot.graph import wrap_label
from gnrl.plot.layout import compute_layout
from gnrl.training.evaluation import RolloutErrors

HISTORY = [{"update": 10 * k, "train_loss": 1 / k, "validation_loss": 2 / k} for k in (1, 2, 3)]


def get_texts(figure):
    return {text.get_text() for text in figure.findobj(Text)}


def make_errors(*relative, dt=0.02):
    return RolloutErrors(*[np.array(relative)] * 3, dt)


def test_graph_shows_every_body_and_edge_kind(get_episodes):
    robot = get_episodes("cheetah-run")[0].robot
    expected = {*robot.topology.bodies, "world", "actuated", "passive", "hinge", "slide", "possible contact"}
    assert expected <= get_texts(plot.robot_graph(robot))


def test_graph_of_free_body_has_only_passive_joints(free_body):
    labels = get_texts(plot.robot_graph(free_body[0]))
    assert {"lump", "ball", "passive"} <= labels
    assert "actuated" not in labels


@pytest.mark.parametrize("task", ["walker-walk", "swimmer-swimmer30"])
def test_layout_separates_nodes_and_fits_page(task):
    positions = np.array(list(compute_layout(gnrl_envs.make(task).unwrapped.robot.topology).values()))
    assert pdist(positions).min() > 0.8
    assert np.ptp(positions, axis=0).max() < 7


def test_large_graph_has_no_overlapping_labels_and_counts_contacts(get_initial_state):
    robot = get_initial_state("dog-fetch")[0]
    figure = plot.robot_graph(robot)
    figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in figure.axes[0].texts]
    assert len(boxes) == len(robot.topology.bodies) + 1
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))
    assert figure.get_size_inches().max() < 12
    assert any(text.startswith("can touch (1,") for text in get_texts(figure))
    assert not figure.axes[0].collections


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    ("task", "kinds"),
    [
        ("ball_in_cup-catch", {"tendon"}),
        ("point_mass-hard", {"tendon"}),
        ("stacker-stack_2", {"tendon", "equality"}),
    ],
)
def test_couplings_are_drawn_as_edges(get_initial_state, task, kinds):
    figure = plot.robot_graph(get_initial_state(task)[0])
    assert get_texts(figure) & {"tendon", "equality"} == kinds
    assert all(np.isfinite(line.get_xydata()).all() for line in figure.axes[0].lines)


@pytest.mark.parametrize("name", ["<script>", "=1+1", "$x^$"])
def test_body_names_are_rendered_literally(markup_episodes, tmp_path, name):
    topology = replace(markup_episodes.robot.topology, bodies=(name, "pole"), joints=(name, "hinge"))
    episodes = replace(markup_episodes, robot=markup_episodes.robot.replace(topology=topology))
    for figure in (
        plot.robot_graph(episodes.robot),
        plot.coverage(episodes),
        plot.comparison({name: {name: [1.0]}}, name),
    ):
        # With this setting, plain text is written as one string and a formula glyph by glyph.
        with matplotlib.rc_context({"svg.fonttype": "none"}):
            plot.save(figure, tmp_path / "figure.svg")
        svg = ElementTree.parse(tmp_path / "figure.svg")
        assert name in [text.text for text in svg.findall(".//{*}text")]
        assert not svg.findall(".//{*}script")


def test_long_labels_wrap_at_underscores():
    assert wrap_label("left_upper_forearm") == "left_upper_\nforearm"


def test_figures_disable_mathtext_without_modifying_rcparams(markup_episodes, tmp_path):
    before = matplotlib.rcParams.copy()
    for figure in (
        plot.robot_graph(markup_episodes.robot),
        plot.coverage(markup_episodes),
        plot.loss_curves({"$x^$": HISTORY}),
        plot.error_curves({"$x^$": make_errors(0.1, 0.2)}),
    ):
        plot.save(figure, tmp_path / "figure.svg")
        assert "$x^$" in get_texts(figure)
    assert matplotlib.rcParams.copy() == before


def test_coverage_marks_joint_limits(markup_episodes):
    slider, _, hinge, _ = plot.coverage(markup_episodes).axes
    assert [line.get_xdata()[0] for line in slider.lines] == pytest.approx([-1.8, 1.8])
    assert not hinge.lines


def test_coverage_title_reports_omitted_dofs(get_episodes):
    figure = plot.coverage(get_episodes("swimmer-swimmer15")[0])
    assert len(figure.axes) == 24
    assert "12 of 17" in figure.get_suptitle()


@pytest.mark.filterwarnings("error")
def test_curves_handle_non_finite_values(tmp_path):
    figure = plot.error_curves({"gnrl": make_errors(0.0, 0.1, 1e30, np.inf), "mlp": make_errors(np.nan)})
    plot.save(figure, tmp_path / "errors.png")
    low, high = figure.axes[0].get_ylim()
    assert low < 0.1 < 1 < high <= 100
    histories = {
        "untrained": [],
        "diverged": [{"update": 1, "train_loss": np.nan, "validation_loss": np.nan}],
        "negative": [{"update": 1, "train_loss": -1.0, "validation_loss": 1.0}],
    }
    plot.save(plot.loss_curves(histories), tmp_path / "losses.png")


def test_curves_reject_mismatched_inputs():
    with pytest.raises(ValueError, match="gnrl 20 ms, mlp 40 ms"):
        plot.error_curves({"gnrl": make_errors(0.1), "mlp": make_errors(0.1, dt=0.04)})
    with pytest.raises(ValueError, match="one value for each decision"):
        plot.return_curves([0, 1], [1, 2], [1])


def test_save_selects_format_by_suffix(tmp_path):
    figure = plot.return_curves([0, 1], [1, 2], [1, 1])
    plot.save(figure, tmp_path / "returns.PDF")
    assert (tmp_path / "returns.PDF").read_bytes().startswith(b"%PDF")
    with pytest.raises(ValueError, match=r"returns\.txt.*\.png"):
        plot.save(figure, tmp_path / "returns.txt")
    assert len(list(tmp_path.iterdir())) == 1
