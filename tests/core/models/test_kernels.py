"""The model's kernels against eager execution, for each family of robot and each kind of input."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.testing import assert_close

import gnrl
import gnrl_envs
from gnrl.compiler import KernelMonitor
from gnrl.data import Windows
from gnrl.models import Context, ForceConfig
from gnrl.models.force.hooks import make_feature_hook
from gnrl.models.force.identification.prior import ContextEstimate

pytestmark = pytest.mark.usefixtures("forbid_fallback")

SMALL = ForceConfig(width=4, contacts=3, iterations=2, most_relations=2)
# A free body with a ball joint, a thruster, a servo with a filter, a tendon, and every family of contact.
MECHANISM = """
<mujoco><option timestep="0.005"/><worldbody>
  <geom type="plane" size="5 5 1"/><geom type="box" size=".1 .3 .05" pos=".3 0 .05"/>
  <body pos="0 0 .12"><freejoint/><geom type="capsule" size=".05 .1" euler="0 80 0"/><site name="jet"/>
    <body pos=".2 0 0"><joint name="hinge" axis="0 1 0" range="-40 40"/><geom type="cylinder" size=".04 .04"/>
      <body pos="0 .1 0"><joint type="ball" damping=".01"/>
        <geom size=".04" pos="0 .03 0"/><site name="tip"/></body>
    </body>
  </body></worldbody>
  <tendon><spatial stiffness="5"><site site="jet"/><site site="tip"/></spatial></tendon>
  <actuator>
    <position joint="hinge" kp="2" timeconst=".05" ctrlrange="-.5 .5" forcerange="-1 1"/>
    <motor site="jet" gear="0 0 5 0 0 0" ctrlrange="-1 1"/>
  </actuator>
</mujoco>
"""


def prepare(data):
    """Return a small model after two eager updates, and some windows of two steps."""
    model = gnrl.train(data, SMALL, updates=2, validations=1, batch_size=8, compile=False)
    return model, Windows(data, 2).sample(20, np.random.default_rng(0))


def assert_mostly_close(actual, expected):
    """Compare by the median sample, since rounding can change which of two equal contacts is selected."""
    for actual_tensor, expected_tensor in zip(actual, expected, strict=True):
        errors = (actual_tensor - expected_tensor).flatten(1).norm(dim=1)
        assert expected_tensor.any()
        assert errors.quantile(0.8) <= 2e-3 * expected_tensor.flatten(1).norm(dim=1).median()


def differentiate(model, robot, truth, context=None, *, compile, gradients="inputs", sources=()):
    actions = truth.actions.clone().requires_grad_()
    start = truth.states[:, 0].map(lambda values: values.clone().requires_grad_())
    with model.tuned(gradients, compile=compile):
        future = model.rollout(robot, start, actions, context)
        loss = future.qvel.sin().sum() + future.qpos.sum()
        return (
            future.qpos,
            future.qvel,
            *torch.autograd.grad(loss, [actions, start.qpos, start.qvel, *sources]),
        )


@pytest.mark.parametrize("task", ["hopper-hop", "fish-swim", "manipulator-bring_ball", "mechanism"])
def test_rollouts_and_input_gradients_match_eager(task, episodes, tmp_path):
    if task == "mechanism":
        (tmp_path / "robot.xml").write_text(MECHANISM)
        data = gnrl_envs.collect(gnrl_envs.make(tmp_path / "robot.xml", seed=0), 300)
    else:
        data = episodes(task, 300)
    model, truth = prepare(data)
    expected = differentiate(model, data.robot, truth, compile=False)
    assert_mostly_close(differentiate(model, data.robot, truth, compile=True), expected)


@pytest.fixture(scope="module")
def arm(episodes):
    data = episodes("acrobot-swingup", 300, repeat=6)
    return data.robot, *prepare(data)


def test_context_sample_robots_and_weight_gradients_match_eager(arm):
    robot, model, truth = arm
    prior = model.identifier.get_prior(robot)
    factors = (0.1 * torch.randn(20, len(prior.factors))).requires_grad_()
    mass = (robot.mass * (1 + torch.rand(20, 2))).float().requires_grad_()
    weights = list(model.network.parameters())[:4]

    def compute(compile):
        estimate = ContextEstimate(factors, torch.ones(20, *prior.strengths.shape))
        context = prior.make_context(estimate, robot.replace(mass=mass))
        sources = [factors, mass, *weights]
        return differentiate(model, robot, truth, context, compile=compile, gradients="all", sources=sources)

    assert_close(compute(True), compute(False), rtol=1e-3, atol=1e-3)


def test_edited_robots_share_a_kernel_and_get_their_own_predictions(arm):
    robot, model, truth = arm

    def predict(factor, compile):
        with model.tuned("none", compile=compile):
            return model.rollout(
                robot.replace(gear=robot.gear * factor), truth.states[:, 0], truth.actions
            ).qvel

    first = predict(2, True)
    with KernelMonitor() as monitor:
        second = predict(3, True)
    assert (monitor.call_count, monitor.build_seconds) == (1, 0)
    assert_close((first, second), (predict(2, False), predict(3, False)), rtol=1e-3, atol=1e-4)


def test_context_of_one_sample_is_broadcast(arm):
    robot, model, truth = arm
    context = Context(codes=torch.ones(1, 2, 8))

    def predict(compile):
        with model.tuned("none", compile=compile):
            return model.step(robot, truth.states[:, 0], truth.actions[:, 0], context).qvel

    assert_close(predict(True), predict(False), rtol=1e-3, atol=1e-4)


def test_hooks_and_memory_match_eager(arm):
    robot, model, truth = arm
    estimate = model.identifier.get_prior(robot).get_mean_estimate()

    def compute(compile):
        with model.tuned("none", compile=compile):
            state = model.warm_up_memory(robot, truth)
            action = truth.actions[:, 0]
            _, features = model.step_with_hook(
                robot, state, action, Context(), make_feature_hook(robot, action)
            )
            return features, vars(model.identifier.linearize(robot, truth, estimate))

    assert_close(compute(True), compute(False), rtol=1e-3, atol=1e-3)


def test_forward_mode_equals_reverse_mode(arm):
    robot, model, truth = arm
    direction = torch.randn_like(truth.actions)
    with model.tuned("none"), forward_ad.dual_level():
        future = model.rollout(
            robot, truth.states[:, 0], forward_ad.make_dual(0.9 * truth.actions, direction)
        )
        tangent = forward_ad.unpack_dual(future.qvel).tangent.sum((1, 2))
    actions = (0.9 * truth.actions).requires_grad_()
    with model.tuned(compile=False):
        model.rollout(robot, truth.states[:, 0], actions).qvel.sum().backward()
    assert_close(tangent, (actions.grad * direction).sum((1, 2)), rtol=1e-3, atol=1e-4)


def test_ill_conditioned_chain_runs_in_float64_lanes(episodes, monkeypatch):
    monkeypatch.setattr("gnrl.robot.reference.MAX_CONDITION_NUMBER", 1)
    data = episodes("swimmer-swimmer3", 300)
    data = replace(data, robot=data.robot.replace())
    model, truth = prepare(data)
    assert model.make_dynamics(data.robot, None, 1).double_precision
    expected = differentiate(model, data.robot, truth, compile=False)
    assert_close(differentiate(model, data.robot, truth, compile=True), expected, rtol=1e-4, atol=1e-4)


def test_training_is_compiled_by_default_and_follows_eager_training(episodes, monkeypatch):
    data = episodes("pendulum-swingup")
    settings = {"updates": 20, "batch_size": 8, "validations": 1}
    eager = gnrl.train(data, compile=False, **settings)
    monkeypatch.delenv("GNRL_COMPILE")
    with KernelMonitor() as monitor:
        compiled = gnrl.train(data, **settings)
    assert monitor.call_count > 20
    assert compiled.history[-1]["validation_loss"] == pytest.approx(
        eager.history[-1]["validation_loss"], rel=0.05
    )


def test_tuned_restores_the_model(arm):
    model = arm[1]
    mode = model.execution_mode
    with pytest.raises(KeyError), model.tuned("none"):
        assert not torch.is_grad_enabled()
        raise KeyError
    assert model.execution_mode == mode
    assert all(weight.requires_grad for weight in model.parameters())
    with pytest.raises(ValueError, match="greater than 0"), model.tuned(chunk=0):
        pass
