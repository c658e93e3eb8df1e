import math
import pickle
import re
from functools import cache
from pathlib import Path

import mujoco
import numpy as np
import pytest
import torch
from dm_control.utils import rewards

from gnrl.robot import Frames, State
from gnrl_envs import make
from gnrl_envs.backends.suite import suite
from gnrl_envs.tasks import PAPER_RECIPES, TASK_SPECS, paper_task
from gnrl_envs.tasks.shaping import tolerance

SAMPLE_COUNT = 120
DOG_TOUCH_FACTOR_INDEX = 5
SHAPED_TASKS = [name for name in TASK_SPECS if TASK_SPECS[name].smooth_reward]


def move_target_near(name, physics, offset):
    """Put the target at about `offset` from the part that must reach it, which random states rarely do."""
    model = physics.named.model
    data = physics.named.data
    domain = name.split("-")[0]
    if domain in ("reacher", "swimmer", "point_mass"):
        tip = {"reacher": "finger", "swimmer": "nose", "point_mass": "pointmass"}[domain]
        model.geom_pos["target"][:2] = data.geom_xpos[tip][:2] + offset[:2]
    elif domain == "ball_in_cup":
        data.qpos["ball_x"] = data.qpos["cup_x"] + offset[0]
        data.qpos["ball_z"] = data.qpos["cup_z"] + offset[2] + 0.35
    elif domain == "finger":
        data.qvel["hinge"] = -15 + 100 * offset[1] if abs(offset[1]) < 0.1 else data.qvel["hinge"]
        model.site_pos["target"] = data.site_xpos["tip"] + offset
    elif domain == "fish":
        model.geom_pos["target"] = data.geom_xpos["mouth"] + offset
    elif domain == "stacker":
        # Any box counts, and the hand must be away.
        box = f"box{int(offset[1] > 0)}"
        if offset[0] * offset[2] > 0:
            data.qpos[[f"{box}_x", f"{box}_z"]] = data.site_xpos["grasp"][::2] + np.array([0.0, 0.1])
            physics.forward()
        model.body_pos["target"] = data.site_xpos[box] + offset
    elif domain == "manipulator":
        item = name.split("_")[1]
        if offset[1] > 0:
            data.qpos[[f"{item}_x", f"{item}_z"]] = data.site_xpos["grasp"][::2]
            physics.forward()
        model.body_pos[f"target_{item}"] = data.xpos[item] + offset
        model.body_quat[f"target_{item}"] = data.xquat[item]
    elif name == "quadruped-escape":
        data.qpos["root"][:2] = 40 * np.tanh(offset[:2] / offset[2])
    elif name == "quadruped-fetch":
        data.qpos["ball_root"][:3] = data.site_xpos["workspace"] + 3 * offset
        model.site_pos["target"] = data.qpos["ball_root"][:3] + 3 * offset[::-1]
    elif name == "dog-fetch":
        data.qpos["ball_root"][:3] = data.site_xpos["upper_bite"] + 3 * offset
        model.geom_pos["target"] = data.qpos["ball_root"][:3] + 3 * offset[::-1]


def get_reward_without_touch(name, env):
    reward = env._source_task.get_reward(env.physics)
    # Reading `env.task` would describe the robot again after each edit of its model.
    if name.startswith("dog"):
        return reward / env._source_task.get_reward_factors(env.physics)[DOG_TOUCH_FACTOR_INDEX]
    return reward


@cache
def sample_states(name):
    """Return the task, and states with dm_control's rewards at growing distances from the upright pose."""
    env = make(name, seed=0)
    model = env.model
    data = env.data
    rng = np.random.default_rng(0)
    model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_CONTACT)
    # MuJoCo ignores the positions of parts that were compiled at their bodies' origins.
    model.geom_sameframe[:] = 0
    model.site_sameframe[:] = 0
    rows = []
    for index, std in enumerate(np.geomspace(0.005, 3, SAMPLE_COUNT)):
        action = rng.uniform(-1, 1, model.nu) * (0.1 if name.startswith("lqr") else 1)
        data.qpos[:] = model.qpos0
        mujoco.mj_integratePos(model, data.qpos, rng.normal(0, std, model.nv), 1)
        data.qvel[:] = rng.normal(0, 5 if index % 3 else 0.3, model.nv)
        data.ctrl[:] = env.controls(action)
        env.physics.forward()
        move_target_near(name, env.physics, rng.normal(0, std, 3))
        env.physics.forward()
        row = {
            "qpos": data.qpos,
            "qvel": data.qvel,
            "action": action,
            "reward": get_reward_without_touch(name, env),
        }
        rows.append({key: np.array(value) for key, value in (row | env.read_params()).items()})
    return env.task, {key: torch.from_numpy(np.stack([row[key] for row in rows])) for key in rows[0]}


def evaluate_reward(reward, samples):
    after = State(samples["qpos"], samples["qvel"])
    before = State(torch.zeros_like(after.qpos), torch.zeros_like(after.qvel))
    return reward(before, samples["action"], after, samples, torch.zeros_like(samples["reward"]))


def compute_gradients(reward, samples):
    inputs = {key: samples[key].float().requires_grad_() for key in ("qpos", "qvel")}
    gradients = torch.autograd.grad(
        evaluate_reward(reward, samples | inputs).sum(), [*inputs.values()], allow_unused=True
    )
    return torch.cat([gradient for gradient in gradients if gradient is not None], dim=-1)


def test_every_suite_task_has_a_spec():
    assert set(TASK_SPECS) == {f"{domain}-{task}" for domain, task in suite.ALL_TASKS}


@pytest.mark.parametrize("name", TASK_SPECS)
def test_reward_matches_dm_control(name):
    task, samples = sample_states(name)
    expected = samples["reward"]
    assert (expected > 0.5).sum() >= 5
    assert (expected < 0.3).sum() >= 5
    torch.testing.assert_close(evaluate_reward(task.reward, samples), expected, atol=1e-9, rtol=0)


@pytest.mark.parametrize("name", TASK_SPECS)
def test_rewards_are_picklable_and_preserve_leading_axes_and_dtype(name):
    task, samples = sample_states(name)
    batched = {key: values.float().unflatten(0, (4, -1)) for key, values in samples.items()}
    single = {key: values[0].float() for key, values in samples.items()}
    unpickled_task = pickle.loads(pickle.dumps(task))
    for reward, unpickled_reward in (
        (task.reward, unpickled_task.reward),
        (task.planning_reward, unpickled_task.planning_reward),
    ):
        expected = evaluate_reward(reward, samples).float()
        torch.testing.assert_close(evaluate_reward(unpickled_reward, batched), expected.view(4, -1))
        torch.testing.assert_close(evaluate_reward(unpickled_reward, single), expected[0])


@pytest.mark.parametrize("name", SHAPED_TASKS)
def test_smooth_reward_has_gradient_at_low_reward_and_peaks_with_true_reward(name):
    task, samples = sample_states(name)
    true_reward = samples["reward"]
    gradient_norms = compute_gradients(task.smooth_reward, samples).norm(dim=-1)
    assert gradient_norms.isfinite().all()
    assert gradient_norms[true_reward < 0.1].min() > 1e-3
    assert true_reward[evaluate_reward(task.smooth_reward, samples).argmax()] > 0.95 * true_reward.max()


@pytest.mark.parametrize("name", sorted(set(TASK_SPECS) - set(SHAPED_TASKS)))
def test_reward_without_smooth_variant_has_nonzero_gradient(name):
    task, samples = sample_states(name)
    assert compute_gradients(task.reward, samples).norm(dim=-1).min() > 1e-4


@pytest.mark.parametrize("name", TASK_SPECS)
def test_gradients_are_finite_at_rest_and_on_the_target(name):
    task, samples = sample_states(name)
    robot = task.reward.robot
    rest = {key: values[:1] for key, values in samples.items()} | {"qvel": 0 * samples["qvel"][:1]}
    if "target" in rest:
        # Put the target on each named frame in turn, which includes the one that the reward measures from.
        frames = Frames(robot, State(rest["qpos"].float(), rest["qvel"].float()))
        points = torch.cat([frames.position(*frame) for frame in robot.topology.frames])
        rest = {key: values.expand(len(points), *values.shape[1:]) for key, values in rest.items()}
        rest["target"] = points
    assert compute_gradients(task.planning_reward, rest).isfinite().all()


def test_omitted_dog_touch_factor_is_between_90_and_100_percent():
    env = make("dog-stand", seed=0)
    env.reset()
    ratios = []
    for _ in range(30):
        reward = env.step(np.zeros(env.action_space.shape))[1]
        state = State(torch.tensor(env.data.qpos), torch.tensor(env.data.qvel))
        ratios.append(reward / float(env.task.reward(state, None, state, {}, None)))
    assert 0.9 - 1e-9 <= min(ratios) < max(ratios) <= 1 + 1e-9


@pytest.mark.parametrize("name", ["lqr-lqr_2_1", "lqr-lqr_6_2"])
def test_lqr_termination_matches_dm_control(name):
    env = make(name, seed=0)
    rng = np.random.default_rng(0)
    terminations = []
    for size in np.geomspace(1e-8, 1e-5, 30):
        env.data.qpos[:], env.data.qvel[:] = rng.normal(0, size, (2, env.model.nq))
        terminations.append(
            bool(env.task.terminated(State(*map(torch.tensor, (env.data.qpos, env.data.qvel))), {}))
        )
        assert terminations[-1] == (env._source_task.get_termination(env.physics) is not None)
    assert set(terminations) == {True, False}


@pytest.mark.parametrize("domain", PAPER_RECIPES)
def test_paper_rewards_match_mujoco_quantities(domain):
    env = make(f"{domain}-run")
    samples = sample_states(f"{domain}-run")[1]
    expected = []
    twist = np.zeros(6)
    for qpos, qvel in zip(samples["qpos"], samples["qvel"], strict=True):
        env.data.qpos[:] = qpos.numpy()
        env.data.qvel[:] = qvel.numpy()
        mujoco.mj_forward(env.model, env.data)
        torso = env.data.body("torso")
        mujoco.mj_objectVelocity(env.model, env.data, mujoco.mjtObj.mjOBJ_XBODY, torso.id, twist, 0)
        limbs = [body for body in range(1, env.model.nbody) if "foot" not in env.model.body(body).name]
        row = {"speed": twist[3], "height": torso.xpos[2], "inversion": -env.data.xmat[limbs, 8].mean()}
        expected.append(row | {"vertical_speed": twist[5] ** 2, "spin": twist[1] ** 2})
    for name in PAPER_RECIPES[domain]:
        task = pickle.loads(pickle.dumps(paper_task(env.robot, name)))
        np.testing.assert_allclose(
            evaluate_reward(task.reward, samples), [row[name] for row in expected], atol=1e-9
        )
        assert task.repeat == env.task.repeat
    with pytest.raises(ValueError, match=f"no reward 'dance' for {domain}: cheetah has speed, height"):
        paper_task(env.robot, "dance")


@pytest.mark.parametrize("bounds", [(0.0, 0.0), (-1.0, 0.5), (1.0, math.inf), (-math.inf, 1.0)])
@pytest.mark.parametrize(
    ("tail", "sigmoid"), [("gaussian", "gaussian"), ("long", "long_tail"), ("reciprocal", "reciprocal")]
)
def test_tolerance_matches_dm_control_and_has_finite_gradients(bounds, tail, sigmoid):
    x = torch.linspace(-4, 4, 17, dtype=torch.float64, requires_grad=True)
    value = tolerance(x, *bounds, margin=2.0, tail=tail)
    np.testing.assert_allclose(value.detach(), rewards.tolerance(x.detach().numpy(), bounds, 2.0, sigmoid))
    assert torch.autograd.grad(value.sum(), x)[0].isfinite().all()


def test_documented_task_table_matches_the_specs():
    page = (Path(__file__).parents[2] / "docs" / "tasks.md").read_text(encoding="utf-8")
    documented_tasks = set()
    for row in re.findall(r"^\| (\w+) \| (.+?) \|(.*?)\| (.+?) \| (\d) \| ([\d.]+) \|$", page, re.MULTILINE):
        domain, tasks, params, smooth, repeat, lookahead = row
        for name in (f"{domain}-{task}" for task in tasks.split(", ")):
            task = sample_states(name)[0]
            assert (task.repeat, task.lookahead) == (int(repeat), float(lookahead))
            assert set(task.params) == set(re.findall(r"\w+", params))
            assert (task.smooth_reward is None) == (smooth == "(none)")
            documented_tasks.add(name)
    assert documented_tasks == set(TASK_SPECS)
