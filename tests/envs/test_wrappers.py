"""Graph features against MuJoCo, and the graph observation wrappers."""

import gymnasium
import mujoco
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env, data_equivalence
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from stable_baselines3 import PPO
from stable_baselines3.common.env_checker import check_env as check_env_for_sb3
from stable_baselines3.common.env_util import make_vec_env
from torch.testing import assert_close

from gnrl.graph import from_pyg, to_pyg
from gnrl.robot import State
from gnrl_envs import FlatGraphObservation, GraphObservation, make, robot_graph
from gnrl_envs.graph_features import EDGE_FEATURES, KINDS, NODE_FEATURES


def make_stepped_env(name):
    env = make(name, seed=0)
    env.reset()
    for _ in range(5):
        env.step(env.action_space.sample())
    mujoco.mj_forward(env.model, env.data)
    return env


def split_features(values, widths):
    return dict(zip(widths, values.split(list(widths.values()), -1), strict=True))


@pytest.mark.parametrize("name", ["fish-swim", "ball_in_cup-catch", "Hopper-v5"])
def test_features_match_mujoco(name):
    env = make_stepped_env(name)
    graph = robot_graph(env.robot, env.state())
    model = env.model
    data = env.data
    nodes = split_features(graph.nodes, NODE_FEATURES)
    edges = split_features(graph.edges, EDGE_FEATURES)
    for node, body in enumerate(np.flatnonzero(model.body_jntnum)):
        if (model.body_weldid == body).sum() == 1:
            twist = np.zeros(6)
            mujoco.mj_objectVelocity(model, data, mujoco.mjtObj.mjOBJ_BODY, body, twist, 0)
            actual = torch.cat(
                [nodes[key][node] for key in ("angular_velocity", "velocity", "position", "rotation")]
            )
            np.testing.assert_allclose(actual, np.r_[twist, data.xipos[body], data.ximat[body]], atol=1e-7)
    assert nodes["is_world"][:, 0].tolist() == [0] * len(env.robot.topology.bodies) + [1]
    is_forward = edges["direction"][:, 0] > 0
    np.testing.assert_allclose(
        edges["velocity"][is_forward, 0], np.r_[data.qvel, data.ten_velocity], atol=1e-7
    )
    np.testing.assert_allclose(edges["position"][is_forward, 0][model.nv :], data.ten_length, atol=1e-7)
    is_scalar_joint = model.jnt_type >= 2
    np.testing.assert_allclose(
        edges["axis"][model.jnt_dofadr[is_scalar_joint]], data.xaxis[is_scalar_joint], atol=1e-7
    )


@pytest.mark.parametrize(
    ("name", "kinds"),
    [("stacker-stack_4", {"hinge", "slide", "tendon", "equality"}), ("quadruped-fetch", set(KINDS))],
)
def test_all_trees_are_connected_and_every_coupling_is_an_edge(name, kinds):
    env = make_stepped_env(name)
    graph = robot_graph(env.robot, env.state())
    links = coo_array((np.ones(len(graph.senders)), (graph.senders.numpy(), graph.receivers.numpy())))
    assert connected_components(links, connection="strong")[0] == 1
    edges = split_features(graph.edges, EDGE_FEATURES)
    assert {KINDS[kind] for kind in edges["kind"].argmax(1)} == kinds
    assert edges["act"].any() == bool(env.model.na)


@pytest.mark.parametrize(("name", "is_periodic"), [("pendulum-swingup", True), ("fish-upright", False)])
def test_edge_features_are_periodic_only_for_free_hinges(name, is_periodic):
    env = make_stepped_env(name)
    state = env.state()
    turned = State(torch.cat([state.qpos[:-1], state.qpos[-1:] + 2 * np.pi]), state.qvel)
    assert (
        torch.allclose(robot_graph(env.robot, turned).edges, robot_graph(env.robot, state).edges)
        == is_periodic
    )


def test_a_batch_equals_its_samples():
    env = make_stepped_env("quadruped-walk")
    first = env.state()
    env.reset()
    batch = robot_graph(env.robot, State.stack([first, env.state()])[None])
    assert_close(batch.nodes[0, 0], robot_graph(env.robot, first).nodes)
    assert_close(batch.edges[0, 1], robot_graph(env.robot, env.state()).edges)


@pytest.mark.filterwarnings("ignore:.*(infinity|unconventional shape|unwrapped|standard Gymnasium)")
@pytest.mark.parametrize("name", ["point_mass-hard", "quadruped-escape", "Reacher-v5"])
def test_both_wrappers_pass_env_checkers(name):
    env = make(name)
    check_env(GraphObservation(env), skip_render_check=True)
    check_env(FlatGraphObservation(env), skip_render_check=True)
    check_env_for_sb3(FlatGraphObservation(env))


def test_wrappers_agree_and_round_trip_through_pytorch_geometric():
    env = make("reacher-easy")
    graphs = []
    for wrapper in (GraphObservation(env), FlatGraphObservation(env)):
        observation, _ = wrapper.reset(seed=0)
        graphs.append(wrapper.to_graph(observation))
        assert data_equivalence(wrapper.from_graph(from_pyg(to_pyg(graphs[-1]))), observation, exact=True)
    assert_close(vars(graphs[0]), vars(graphs[1]))
    assert_close(
        split_features(graphs[0].globals, wrapper.global_features)["target"],
        torch.tensor(env.get_task_params()["target"]).float(),
    )


def test_ppo_trains_on_flat_graph_observations():
    envs = make_vec_env("gnrl/InvertedPendulum-v5", 2, seed=0, env_kwargs={"observation": "flat_graph"})
    agent = PPO("MultiInputPolicy", envs, n_steps=32, batch_size=32, n_epochs=1, seed=0)
    before = agent.policy.parameters_to_vector()
    agent.learn(64)
    after = agent.policy.parameters_to_vector()
    assert agent.ep_info_buffer
    assert np.isfinite(after).all()
    assert not np.array_equal(before, after)


def test_wrapper_rejects_modified_observations():
    with pytest.raises(ValueError, match="outside this one"):
        GraphObservation(gymnasium.wrappers.FlattenObservation(make("pendulum-swingup")))
