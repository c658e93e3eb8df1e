import itertools
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import gnrl
from gnrl.data import Windows
from gnrl.models import ForceConfig, Model
from gnrl.models.force.identification.prior import IdentificationMode
from gnrl.nn import mlp
from gnrl.training import TrainConfig, fit
from gnrl.training.evaluation import select_evaluation_windows
from gnrl.training.validation import MAX_IDENTIFIED_EPISODES, ValidationSet
from gnrl_envs import Simulator, collect, make

POINTS = torch.linspace(-2, 2, 64)[:, None]


def fit_parabola(config, stop_at=None, validate=None, **options):
    torch.manual_seed(0)
    network = nn.Sequential(mlp([1, 16, 16]), nn.Dropout(0.01), nn.Linear(16, 1))
    calls = itertools.count()

    def sample(rng):
        if next(calls) == stop_at:
            raise KeyboardInterrupt
        return POINTS[rng.integers(64, size=32)]

    def loss(points):
        return (network(points) - points.square()).square().mean()

    def compute_validation_loss():
        return validate(network) if validate else loss(POINTS).item()

    return network, fit(network, sample, loss, compute_validation_loss, config, **options)


def flatten_weights(module):
    return torch.cat([values.flatten() for values in module.state_dict().values()])


@pytest.mark.parametrize("optimizer", ["muon", "adamw"])
def test_fit_converges_and_resumes_to_the_same_weights(optimizer, tmp_path):
    config = TrainConfig(updates=300, learning_rate=0.05, optimizer=optimizer, validations=5)
    uninterrupted, history = fit_parabola(config)
    assert [row["update"] for row in history] == [60, 120, 180, 240, 300]
    assert history[-1]["validation_loss"] < 0.02
    with pytest.raises(KeyboardInterrupt):
        fit_parabola(config, stop_at=130, checkpoint=tmp_path / "checkpoint")
    # A restart from update 0 would reach call 181 and be interrupted.
    resumed, _ = fit_parabola(config, stop_at=181, checkpoint=tmp_path / "checkpoint")
    assert torch.equal(flatten_weights(resumed), flatten_weights(uninterrupted))


def test_fit_restores_the_weights_with_the_lowest_validation_loss():
    snapshots = []
    validation_losses = iter([3.0, 1.0, float("nan"), 2.0])

    def validate(network):
        snapshots.append(flatten_weights(network))
        return next(validation_losses)

    network, _ = fit_parabola(TrainConfig(updates=20, validations=4), validate=validate)
    assert torch.equal(flatten_weights(network), snapshots[1])
    assert not torch.equal(snapshots[1], snapshots[3])


def test_fit_measures_max_seconds_on_the_given_clock():
    config = TrainConfig(updates=None, max_seconds=12, validations=3)
    _, history = fit_parabola(config, clock=itertools.count(100).__next__)
    assert [(row["update"], row["seconds"]) for row in history] == [(4, 4), (8, 8), (12, 12)]


def test_max_seconds_ends_training():
    _, history = fit_parabola(TrainConfig(updates=None, max_seconds=0.05))
    assert history[-1]["seconds"] >= 0.05 > max([0, *(row["seconds"] for row in history[:-1])])


@pytest.mark.parametrize("kind", ["gn", "paper"])
def test_seed_determines_the_weights_and_preserves_the_global_rng(kind, episodes):
    data = episodes("hopper-hop")
    rng_state = torch.get_rng_state()
    first, repeated, other = (
        flatten_weights(gnrl.train(data, kind, updates=4, validations=1, seed=seed)) for seed in (1, 1, 2)
    )
    assert torch.equal(first, repeated)
    assert not torch.equal(first, other)
    assert torch.equal(torch.get_rng_state(), rng_state)


def test_validation_episodes_do_not_affect_the_weights(episodes):
    data = episodes("pendulum-swingup")
    is_validation = np.isin(data.qpos[:, 0], gnrl.train(data, updates=1).unseen(data).qpos[:, 0])
    corrupted = replace(data, qvel=np.where(is_validation[:, None], 5 * data.qvel, data.qvel))
    models = [gnrl.train(dataset, updates=5, validations=1) for dataset in (data, corrupted)]
    assert torch.equal(flatten_weights(models[0]), flatten_weights(models[1]))
    assert models[0].history[0]["validation_loss"] < models[1].history[0]["validation_loss"]


@pytest.mark.parametrize(("dynamic", "episode_count"), [(False, 3), (True, 3), (False, 40)])
def test_validation_windows_do_not_depend_on_the_identification_mode(dynamic, episode_count):
    data = collect(make("pendulum-swingup", seed=0), 50 * episode_count, episode_length=50)
    model = gnrl.train(data, ForceConfig(dynamic=dynamic), updates=1)
    validation_set = ValidationSet(model, Windows(data, 1, model.memory_steps))
    nominal_batch = validation_set.make_batch()
    prior = model.identifier.get_prior(data.robot)
    prior.set_mode(IdentificationMode.VARIES, prior.get_mean_estimate())
    weights_before = flatten_weights(model)
    batch = validation_set.make_batch()
    assert torch.equal(batch.trajectory.states.qpos, nominal_batch.trajectory.states.qpos)
    assert nominal_batch.context is None
    assert len(batch.context.factors) == len(batch.trajectory.actions)
    assert len(batch.context.factors.unique(dim=0)) == min(episode_count, MAX_IDENTIFIED_EPISODES)
    assert torch.equal(flatten_weights(model), weights_before)


@pytest.mark.usefixtures("use_kernels")
def test_multi_step_loss_decreases(episodes):
    history = gnrl.train(episodes("swimmer-swimmer4"), horizon=3, updates=60, validations=4).history
    assert history[-1]["train_loss"] < 0.7 * history[0]["train_loss"]


def test_groups_of_one_robot_are_merged(episodes):
    groups = [episodes("reacher-easy", 300, seed=seed) for seed in (0, 1)]
    model = gnrl.train(groups, "mlp", updates=1)
    assert (len(model.robots), model.trained_steps) == (1, 600)


def test_duplicate_episodes_count_once_and_do_not_leak_into_validation(episodes):
    long = episodes("reacher-easy", 1500)
    short = episodes("reacher-easy", 900)
    model = gnrl.train([long, short], updates=1)
    assert (model.trained_steps, len(set(model.trained_episodes)), len(model.unseen(long))) == (1500, 9, 1)


@pytest.mark.usefixtures("use_kernels")
def test_fine_tuning_outperforms_the_parent_and_training_from_scratch(trained, episodes):
    def collect_in_dense_fluid(steps, seed):
        env = make("swimmer-swimmer4", seed=seed)
        env.physics.model.opt.density *= 2
        return collect(env, steps)

    parent = trained("swimmer-swimmer4")
    data = collect_in_dense_fluid(600, 5)
    test_data = collect_in_dense_fluid(1500, 6)
    parent_weights = flatten_weights(parent)
    tuned, from_scratch = (gnrl.train(data, start, updates=40, validations=2) for start in (parent, "gn"))
    errors = [gnrl.rollout_errors(model, test_data, 1).relative[0] for model in (tuned, parent, from_scratch)]
    assert errors[0] < 0.8 * min(errors[1:])
    assert torch.equal(flatten_weights(parent), parent_weights)
    assert (tuned.trained_steps, len(tuned.trained_episodes), len(tuned.robots)) == (2100, 12, 1)
    with pytest.raises(ValueError, match="steps of 30 ms"):
        gnrl.train(episodes("hopper-hop"), parent)


def test_share_outside_is_the_fraction_of_steps_beyond_the_training_bounds(trained, episodes, tmp_path):
    trained("hopper-hop").save(tmp_path)
    model = gnrl.load(tmp_path)
    data = episodes("hopper-hop")
    train_data = data.select(np.isin(data.digests, model.trained_episodes))
    assert model.share_outside(train_data) == 0
    assert (
        model.share_outside(
            replace(train_data, qpos=train_data.qpos + np.array([50, 0, 6 * np.pi, 0, 0, 0, 0]))
        )
        == 0
    )
    qvel = train_data.qvel.copy()
    qvel[:151, 3] = 1e3
    assert model.share_outside(replace(train_data, qvel=qvel)) == pytest.approx(1 / 9)


def test_fit_raises_when_no_gradient_is_finite():
    network = nn.Linear(1, 1)
    with pytest.raises(ValueError, match="No gradient was finite"):
        fit(
            network,
            lambda _: POINTS,
            lambda x: (0 * network(x)).sqrt().sum(),
            lambda: 0,
            TrainConfig(updates=5),
        )


def test_train_rejects_invalid_arguments(episodes, tmp_path):
    data = episodes("pendulum-swingup")
    gnrl.train(data, updates=1, checkpoint=tmp_path / "checkpoint")
    with pytest.raises(ValueError, match="other data or settings"):
        gnrl.train(episodes("pendulum-swingup", seed=1), updates=1, checkpoint=tmp_path / "checkpoint")
    heavier = replace(data, robot=data.robot.replace(mass=2 * data.robot.mass))
    with pytest.raises(ValueError, match="other data or settings"):
        gnrl.train(heavier, updates=1, checkpoint=tmp_path / "checkpoint")
    with pytest.raises(ValueError, match="fits one robot"):
        gnrl.train([data, episodes("hopper-hop")], "mlp")
    with pytest.raises(ValueError, match="no model 'gnn'"):
        gnrl.train(data, "gnn")
    with pytest.raises(ValueError, match="epochs"):
        gnrl.train(data, epochs=3)
    with pytest.raises(ValueError, match="at least two"):
        gnrl.train(data.select(np.arange(len(data)) == 0))


def test_rollout_error_is_one_for_a_constant_model_and_zero_for_mujoco(episodes):
    class ConstantModel(Model):
        def step(self, robot, state, action, context=None):
            return state

    data = episodes("reacher-easy", 32 * 150)
    errors = gnrl.rollout_errors(ConstantModel(data.step_seconds, 1), data)
    assert errors.at_horizons() == pytest.approx({"1": 1, "20": 1, "100": 1})
    assert gnrl.rollout_errors(Simulator(make("reacher-easy")), data).relative.max() < 1e-3
    angles = np.abs(data.qpos[data.state_starts + 51] - data.qpos[data.state_starts + 50])
    assert errors.degrees[0] == pytest.approx(np.degrees(angles.mean()), rel=1e-3)


def test_few_episodes_are_evaluated_from_several_start_steps(episodes):
    _, episode, start = select_evaluation_windows(episodes("reacher-easy", 300))
    assert len(set(zip(episode, start, strict=True))) == len(start) == 32
    assert (start.min(), start.max()) == (10, 50)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.usefixtures("use_kernels")
def test_training_on_200_000_cheetah_steps_takes_under_2_gb():
    script = (
        "import gnrl, gnrl_envs;"
        "data = gnrl_envs.collect(gnrl_envs.make('cheetah-run', seed=0), 200_000);"
        "gnrl.train(data, updates=20, validations=2);"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    kilobytes = int(subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout)
    assert kilobytes * 1024 < 2e9
