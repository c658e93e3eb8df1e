"""Unsupervised inference of hidden springs, dampers, a string and joints."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

import gnrl
import gnrl_envs
from gnrl.data import Windows
from gnrl.relations import NRI, NRIConfig, pivot_misfit
from gnrl.robot import RigidBodies
from gnrl.training import TrainConfig, fit
from gnrl_envs import Variation
from gnrl_envs.description import robot_from_mujoco
from gnrl_experiments.cli.options import ReproduceOptions
from gnrl_experiments.harness.trials import (
    NO_INFERENCE,
    TRAINING_SECONDS,
    collect_episodes,
    collect_test_episodes,
    get_seeds,
    limit_if_quick,
    score_model,
    train_model,
)
from gnrl_experiments.results import Run, Scores, make_shared_runs

METRIC = "f1"
"""The headline metric."""
SWIMMER_TASK = "swimmer-swimmer6"
"""The task of most cases."""
STRING_TASK = "ball_in_cup-catch"
"""The task whose string is inferred."""
HEADLINE_CASE = "hidden-springs"
"""The case that also has the ablation without inference."""
SPRING_CASES = {
    HEADLINE_CASE: (SWIMMER_TASK, Variation(springs=3)),
    "no-springs": (SWIMMER_TASK, None),
    "noisy-sensors": (SWIMMER_TASK, Variation(springs=3, position_noise=2e-4, velocity_noise=2e-3)),
    "contacts": ("cheetah-run", Variation(springs=3)),
    "two-types": (SWIMMER_TASK, Variation(springs=2, dampers=2)),
    "neighbours-too": (SWIMMER_TASK, Variation(springs=3, neighbours=True)),
}
"""The task and the hidden relations of each case that infers springs and dampers."""
JOINT_CASES = {"joints-swimmer6": SWIMMER_TASK, "joints-walker": "walker-walk"}
"""The task of each case that infers the kinematic tree."""
TRAINING_STEPS = 20_000
"""The size of the training set, in control steps."""
HEADLINE_SECONDS = 45
"""The CPU time budget of `HEADLINE_CASE`."""
NRI_SECONDS = 10
"""The CPU time budget of the NRI baseline."""
NRI_WINDOW_STEPS = 30
"""The steps in a training window of the NRI baseline."""
MAX_PIVOT_RESIDUAL = 0.01
"""Two bodies count as jointed if their `pivot_misfit` is below this."""

BodyFeatures = Float[Tensor, "episode time body feature"]


def runs(options: ReproduceOptions) -> Iterator[Run]:
    """Yield the runs of the spring, string and joint cases for each seed."""
    quick = options.quick
    for seed in get_seeds(options):
        for case in limit_if_quick(SPRING_CASES, quick):
            measure = partial(measure_springs, case, seed, quick)
            yield from make_shared_runs(case, ("gnrl", "encoder-alone"), seed, measure)
        yield Run(HEADLINE_CASE, "no-inference", seed, partial(measure_without_inference, seed, quick))
        yield Run("string", "gnrl", seed, partial(measure_string, False, seed, quick))
        if not quick:
            yield Run("string-in-graph", "gnrl", seed, partial(measure_string, True, seed, quick))
        for case in limit_if_quick(JOINT_CASES, quick):
            measure = partial(measure_joints, JOINT_CASES[case], seed, quick)
            yield from make_shared_runs(case, ("gnrl", "nri"), seed, measure)


def collect_datasets(
    task: str, variation: Variation | None, seed: int, quick: bool
) -> tuple[gnrl.Episodes, gnrl.Episodes]:
    """Return the training set and the test set."""
    train_data = collect_episodes(task, variation, 600 if quick else TRAINING_STEPS, seed)
    return train_data, collect_test_episodes(task, variation, seed, quick)


def score_relations(true_types: np.ndarray, inferred_types: np.ndarray) -> dict[str, float]:
    """Return the fraction of pairs with an inferred relation and, if any true one exists, the pooled F1.

    Both arrays are [window, pair], and type 0 is no relation. A true positive needs the correct type.
    """
    metrics = {"reported_share": float((inferred_types > 0).mean())}
    if true_types.any():
        true_positives = ((inferred_types == true_types) & (true_types > 0)).sum()
        metrics["f1"] = float(2 * true_positives / ((true_types > 0).sum() + (inferred_types > 0).sum()))
    return metrics


def get_true_types(data: gnrl.Episodes, relations: gnrl.Relations) -> np.ndarray:
    """Return the ground truth for `relations.types`: 1 for a spring, 2 for a damper, 0 for neither."""
    if not data.hidden:
        return np.zeros_like(relations.types)
    is_spring = data.hidden["springs"][relations.episode][:, *relations.pairs.T] > 0
    is_damper = data.hidden["dampers"][relations.episode][:, *relations.pairs.T] > 0
    return is_spring + 2 * is_damper


def measure_springs(case: str, seed: int, quick: bool) -> Scores:
    """Score the springs and dampers from full inference (`gnrl`) and from its encoder alone."""
    train_data, test_data = collect_datasets(*SPRING_CASES[case], seed, quick)
    seconds = HEADLINE_SECONDS if case == HEADLINE_CASE else TRAINING_SECONDS
    model = train_model(train_data, "gn", seed, quick, seconds)
    episode_relations = gnrl.find_relations(model, test_data)
    # These use only the 40 steps before step 80.
    window_relations = gnrl.find_relations(model, test_data, every=80)

    true_types = get_true_types(test_data, episode_relations)
    metrics = score_relations(true_types, episode_relations.types) | score_model(model, test_data)
    window_metrics = score_relations(get_true_types(test_data, window_relations), window_relations.types)
    metrics |= {f"{name}_40_steps": value for name, value in window_metrics.items()}
    has_no_relations = ~true_types.any(1)
    if has_no_relations.any():
        metrics["reported_share_when_none"] = float((episode_relations.types[has_no_relations] > 0).mean())
    return {"gnrl": metrics, "encoder-alone": score_relations(true_types, episode_relations.proposed)}


def measure_without_inference(seed: int, quick: bool) -> dict[str, float]:
    """Return the rollout errors on `HEADLINE_CASE` of a model that infers nothing."""
    train_data, test_data = collect_datasets(*SPRING_CASES[HEADLINE_CASE], seed, quick)
    return score_model(train_model(train_data, NO_INFERENCE, seed, quick, HEADLINE_SECONDS), test_data)


def measure_string(is_described: bool, seed: int, quick: bool) -> dict[str, float]:
    """Score the inference of the string between the cup and the ball.

    They are the only pair of bodies, so the negative control is `is_described`: the robot's description
    contains the string, and no relation should be inferred.
    """
    env = gnrl_envs.make(STRING_TASK)
    env.model.tendon_limited[:] = is_described
    robot = robot_from_mujoco(env.model, env.robot.name)
    train_data, test_data = collect_datasets(STRING_TASK, None, seed, quick)
    test_data = replace(test_data, robot=robot)
    model = train_model(replace(train_data, robot=robot), "gn", seed, quick)
    inferred_types = gnrl.find_relations(model, test_data).types.clip(max=1)
    true_types = np.full_like(inferred_types, not is_described)
    return score_relations(true_types, inferred_types) | score_model(model, test_data)


def compute_body_features(data: gnrl.Episodes) -> BodyFeatures:
    """Return each body's position relative to the mean of all (3), rotation matrix (9) and twist (6)."""
    states = Windows(data, int(data.lengths.max())).spread(len(data)).states
    bodies = RigidBodies(data.robot, states.qpos.flatten(0, 1))
    positions = bodies.centres[:, :, 0]
    features = [
        positions - positions.mean(1, keepdim=True),
        bodies.axes.mT.flatten(2),
        bodies.compute_twists(states.qvel.flatten(0, 1)),
    ]
    return torch.cat(features, 2).unflatten(0, states.qpos.shape[:2])


def measure_joints(task: str, seed: int, quick: bool) -> Scores:
    """Score the kinematic tree inferred from the bodies' motion, by a pivot fit (`gnrl`) and by NRI."""
    torch.manual_seed(seed)
    train_data, test_data = collect_datasets(task, None, seed, quick)
    train_features = compute_body_features(train_data)
    test_features = compute_body_features(test_data)
    pairs = torch.combinations(torch.arange(train_features.shape[2]))
    is_joint = torch.tensor(train_data.robot.topology.body_parent)[pairs[:, 1]] == pairs[:, 0]
    true_types = is_joint.expand(len(test_features), -1).numpy()
    residuals = pivot_misfit(test_features[..., :3], test_features[..., 3:12].unflatten(3, (3, 3)), pairs)
    nri_types = infer_joints_with_nri(train_features, test_features, pairs, seed, quick)
    return {
        "gnrl": score_relations(true_types, (residuals < MAX_PIVOT_RESIDUAL).numpy()),
        "nri": score_relations(true_types, nri_types.numpy()),
    }


def infer_joints_with_nri(
    train_features: BodyFeatures, test_features: BodyFeatures, pairs: Tensor, seed: int, quick: bool
) -> Int[Tensor, "episode pair"]:
    """Train NRI on the non-constant features, and return the type that it infers for each of `pairs`."""
    is_varying = train_features.flatten(0, 2).std(0) > 1e-4
    train_features = train_features[..., is_varying]
    test_features = test_features[..., is_varying]
    episode_count, frame_count, body_count, _ = train_features.shape
    validation_count = max(episode_count // 10, 1)
    first_windows = train_features[:, : NRI_WINDOW_STEPS + 1]
    model = NRI(first_windows, NRIConfig(silent=True, width=32))

    def sample_batch(rng: np.random.Generator) -> Tensor:
        start = int(rng.integers(frame_count - NRI_WINDOW_STEPS))
        episodes = rng.integers(validation_count, episode_count, size=16).tolist()
        return train_features[episodes, start : start + NRI_WINDOW_STEPS + 1]

    config = TrainConfig(
        updates=2 if quick else None, max_seconds=NRI_SECONDS, clock="cpu", validations=2, seed=seed
    )
    fit(model, sample_batch, model.loss, lambda: model.loss(first_windows[:validation_count]).item(), config)
    with torch.no_grad():
        logits = test_features.new_zeros(len(test_features), body_count, body_count, 2)
        logits[:, *model.pairs.T] = model(test_features)
        return (logits + logits.transpose(1, 2))[:, *pairs.T].argmax(-1)
