"""The Gymnasium backend: standard envs against their originals, and user-defined envs."""

import copy
import pickle

import gymnasium
import mujoco
import numpy as np
import pytest
import torch
from dm_control.rl.control import PhysicsError
from gymnasium.envs.mujoco.inverted_pendulum_v5 import InvertedPendulumEnv
from gymnasium.utils.env_checker import data_equivalence

from gnrl.objectives.rollout import RolloutObjective
from gnrl.robot import State
from gnrl.task_state import TaskState
from gnrl_agents import MPC, play
from gnrl_envs import Simulator, collect, make, wrap
from gnrl_envs.collection.random_actions import sample_spline_actions
from gnrl_envs.tasks.gymnasium_rewards import GYMNASIUM_TASK_SPECS

CUSTOM_OPTIONS = [
    ("Ant-v5", {"ctrl_cost_weight": 2.0, "healthy_z_range": (0.5, 0.8), "forward_reward_weight": 3.0}),
    ("Hopper-v5", {"terminate_when_unhealthy": False, "healthy_reward": 4.0, "frame_skip": 8}),
    ("Pusher-v5", {"reward_near_weight": 2.0}),
]


class WindyPendulumEnv(InvertedPendulumEnv):
    """A user's env: a goal for the cart, and a force that is in no model."""

    def reset_model(self):
        self.goal = self.np_random.uniform(-0.5, 0.5)
        return super().reset_model()

    def step(self, action):
        self.data.qfrc_applied[0] = 20
        observation, _, terminated, _, info = super().step(action)
        return observation, 100 - abs(self.data.qpos[0] - self.goal), terminated, False, info


def compute_goal_reward(frames, action, params, time):
    return -(frames.joint_position("slider") - params["goal"]).abs()


def has_fallen(frames, params):
    return frames.joint_position("hinge").abs() > 0.2


def read_goal(env):
    return {"goal": env.goal}


@pytest.mark.parametrize("name", GYMNASIUM_TASK_SPECS)
def test_episodes_match_gymnasium(name):
    env = make(name)
    reference = gymnasium.make(name)
    assert env.episode_steps == reference.spec.max_episode_steps
    for seed in (3, None):
        env.reset(seed=seed)
        reference.reset(seed=seed)
        for action in sample_spline_actions(np.random.default_rng(0), 50, env.model.nu):
            outcome = env.step(action)[1:4]
            assert outcome == reference.step(env.controls(action))[1:4]
            if any(outcome[1:]):
                break
        assert np.array_equal(env.data.qpos, reference.unwrapped.data.qpos)


def sample_transitions(env, refresh):
    """Return reward inputs, rewards without contact costs, and termination flags for 120 source steps."""
    rng = np.random.default_rng(2)
    source = env.source
    rows = []
    env.reset(seed=0)
    if refresh and env.task.name == "Ant-v5":
        # Random actions rarely move the ant out of its healthy height range.
        env.data.qvel[2] = 3
    if refresh:
        simulate = source.do_simulation

        def simulate_and_update_kinematics(*arguments):
            simulate(*arguments)
            mujoco.mj_kinematics(env.model, env.data)

        source.do_simulation = simulate_and_update_kinematics
    for action in sample_spline_actions(rng, 120, env.model.nu):
        before = env.state()
        _, reward, terminated, _, info = source.step(env.controls(action))
        reward -= info.get("reward_contact", 0) + info.get("reward_impact", 0)
        rows.append((before, torch.from_numpy(action).double(), env.state(), reward, terminated))
    before, actions, after, rewards, terminated = zip(*rows, strict=True)
    params = {key: torch.from_numpy(value).expand(120, -1) for key, value in env.get_task_params().items()}
    inputs = (
        State.stack(before),
        torch.stack(actions),
        State.stack(after),
        params,
    )
    return (*inputs, torch.zeros(120)), np.array(rewards), np.array(terminated)


@pytest.mark.parametrize(("name", "options"), [(name, {}) for name in GYMNASIUM_TASK_SPECS] + CUSTOM_OPTIONS)
def test_torch_rewards_match_gymnasium_with_updated_kinematics(name, options):
    env = make(name, **options)
    inputs, rewards, terminated = sample_transitions(env, refresh=True)
    assert rewards.std() > 0.05
    np.testing.assert_allclose(env.task.reward(*inputs), rewards, atol=1e-9)
    if env.task.terminated is None:
        assert not terminated.any()
    else:
        assert 0 < terminated.sum() < len(terminated)
        assert np.array_equal(env.task.terminated(inputs[2], inputs[3]), terminated)

    after = inputs[2].map(lambda values: values.float().requires_grad_())
    env.task.planning_reward(
        inputs[0].map(torch.Tensor.float), inputs[1].float(), after, *inputs[3:]
    ).sum().backward()
    assert after.qpos.grad.isfinite().all()
    assert after.qpos.grad[~terminated].any(1).all()


@pytest.mark.parametrize("name", GYMNASIUM_TASK_SPECS)
def test_reward_error_from_stale_kinematics_is_small(name):
    env = make(name)
    inputs, rewards, _ = sample_transitions(env, refresh=False)
    error = np.abs(env.task.reward(*inputs).numpy() - rewards)
    assert error.max() < 0.05


@pytest.mark.parametrize("name", ["Reacher-v5", "Pusher-v5"])
def test_goal_is_read_from_params_and_not_from_state(name):
    env = make(name, seed=0)
    (before, actions, after, params, time), *_ = sample_transitions(env, refresh=False)
    reward = env.task.reward(before, actions, after, params, time)
    after.qpos[:, -2:] += 0.1
    assert torch.equal(env.task.reward(before, actions, after, params, time), reward)
    assert (
        env.task.reward(before, actions, after, params | {"target": params["target"] + 1}, time) < reward
    ).all()


def test_objective_rewards_match_env_rewards_with_action_repeat():
    env = make("HalfCheetah-v5", seed=0, repeat=3)
    env.reset()
    actions = 2 * torch.rand(1, 1, 6, 6, dtype=torch.float64) - 1
    objective = RolloutObjective(
        Simulator(env),
        env.robot,
        env.task,
        TaskState(env.state()[None], {}, torch.zeros(1), actions[:, 0, 0]),
    )
    expected_rewards = [env.step(action)[1] for action in actions[0, 0].numpy()]
    np.testing.assert_allclose(
        objective.compute_rewards(env.task.reward, actions)[0, 0], expected_rewards, atol=1e-3
    )


def test_termination_and_truncation_are_distinct():
    env = make("InvertedPendulum-v5", seed=0, repeat=50)
    env.reset()
    observation, reward, terminated, truncated, _ = env.step([1.0])
    assert (terminated, truncated) == (True, False)
    assert reward + 1 == env.elapsed_steps == round(observation["time"][0] / env.step_seconds) < 50
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step([0.0])
    env = make("InvertedPendulum-v5", seed=0, repeat=2, max_episode_steps=3)
    env.reset()
    assert [env.step([0.0])[1:4] for _ in range(2)] == [(2, False, False), (1, False, True)]


def test_divergence_raises_and_leaves_no_log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    env = make("HalfCheetah-v5", seed=0)
    env.reset()
    env.data.qvel[0] = 1e12
    with pytest.raises(PhysicsError, match="HalfCheetah-v5 diverged"):
        env.step(np.zeros(6))
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(np.zeros(6))
    env.reset()
    env.step(np.zeros(6))
    assert not list(tmp_path.iterdir())


def test_copies_preserve_state_and_model_edits():
    source = gymnasium.make("Hopper-v5")
    source.unwrapped.model.opt.gravity[2] = -1
    env = wrap(source, seed=0)
    env.reset()
    env.step(np.ones(3))
    clones = pickle.loads(pickle.dumps(env)), copy.deepcopy(env)
    expected = env.step(np.ones(3))
    assert all(data_equivalence(clone.step(np.ones(3)), expected, exact=True) for clone in clones)
    assert env.robot.gravity[2] == -1


def test_user_env_keeps_its_physics_and_reward():
    env = wrap(
        WindyPendulumEnv(),
        compute_goal_reward,
        terminated=has_fallen,
        params=read_goal,
        episode_steps=30,
        seed=0,
    )
    observation, _ = env.reset()
    assert (env.task.name, observation["goal"]) == ("WindyPendulumEnv", pytest.approx([env.source.goal]))
    before = env.state()
    reward = env.step([0.0])[1]
    params = {"goal": torch.from_numpy(observation["goal"])}
    planner_reward = env.task.reward(before, torch.zeros(1), env.state(), params, torch.zeros(()))
    assert reward == pytest.approx(100 + planner_reward.item())

    data = collect(env, 20, seed=1, past_termination=True)
    env.reset(seed=1)
    assert np.array_equal(env.step(data.actions[0])[0]["qvel"], data.qvel[1].astype(np.float32))
    assert len(set(data.params["goal"][:, 0])) == 2


def test_user_env_needs_a_torch_reward_only_for_planning():
    env = wrap(WindyPendulumEnv(), seed=0)
    assert collect(env, 40).terminated[0]
    with pytest.raises(ValueError, match=r"wrap\(env, reward"):
        MPC(Simulator(env), env.robot, env.task, "mppi").predict(env.reset()[0])


def test_user_env_can_truncate_and_rescale_actions():
    class TruncatingEnv(InvertedPendulumEnv):
        def step(self, action):
            observation, reward, terminated, _, info = super().step(3 * action)
            return observation, reward, terminated, self.data.time > 0.1, info

    source = TruncatingEnv()
    with pytest.raises(ValueError, match="does not map its action range"):
        wrap(source)
    source.action_space = gymnasium.spaces.Box(-1, 1, (1,))
    env = wrap(source, repeat=10, seed=0)
    env.reset()
    assert env.step([0.01])[1:4] == (3, False, True)
    assert env.data.ctrl == pytest.approx(0.03)


@pytest.mark.parametrize(
    ("make_env", "message"),
    [
        (lambda: make("CartPole-v1"), "not a Gymnasium MujocoEnv"),
        (lambda: make("Hopper-v3"), "Use a MuJoCo v5 env"),
        (lambda: make("Hopper-v5", wind=1), "Check the options wind"),
        (
            lambda: wrap(gymnasium.wrappers.ClipReward(WindyPendulumEnv(), 0, 1)),
            "ClipReward would have no effect",
        ),
        (lambda: wrap(WindyPendulumEnv(), compute_goal_reward), "no parameter 'goal'"),
        (lambda: wrap(WindyPendulumEnv(), params=lambda env: {"time": 1}), "another name"),
        (
            lambda: wrap(WindyPendulumEnv(), terminated=lambda frames, params: False),
            "one flag for each state",
        ),
        (lambda: wrap(WindyPendulumEnv(), varies=("weight",)), "no tensor 'weight'"),
        (lambda: Simulator(wrap(WindyPendulumEnv(), varies=("mass",))), "supports only"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*out of date")
def test_unsupported_envs_and_arguments_raise(make_env, message):
    with pytest.raises(ValueError, match=message):
        make_env()


def test_play_ends_each_episode_independently():
    envs = [
        make("InvertedPendulum-v5", seed=seed, max_episode_steps=steps)
        for seed, steps in enumerate((4, 20, 12))
    ]
    # This spring, which the agent's model lacks, makes the pole fall under any action.
    envs[1].model.qpos_spring[1] = 1.5
    envs[1].model.jnt_stiffness[1] = 100
    result = play(MPC(Simulator(envs[0]), envs[0].robot, envs[0].task, "mppi", lookahead=0.2), envs)
    fall_step = result.lengths[1]
    assert result.terminated.tolist() == [False, True, False]
    assert result.lengths.tolist() == [4, fall_step, 12]
    assert result.returns.tolist() == [4, fall_step - 1, 12]
    assert result.steps == result.lengths.sum()
    assert result.states.qpos.shape == (3, 13, 2)
    assert np.array_equal(result.get_episode_states(1).qpos[-1], envs[1].data.qpos.astype(np.float32))
    assert len(result.get_episode_states(1).qpos) == fall_step + 1
    assert [result.get_predicted_and_actual_returns(episode)[0].tolist() for episode in range(3)] == [
        [],
        [0],
        [0, 5],
    ]
