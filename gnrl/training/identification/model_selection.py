"""Selection of the identification mode and the spring rest length, by held-out rollout error."""

import numpy as np
import torch
from torch import Tensor

from gnrl.data import Trajectory
from gnrl.models.force.identification.prior import ContextEstimate, IdentificationMode
from gnrl.robot import RigidBodies
from gnrl.robot.coordinates import differentiate_positions
from gnrl.training.identification.pool import ContextPool

ROLLOUTS_PER_HISTORY = 4
"""Number of held-out rollouts that score an estimate on one history."""
ROLLOUT_STEPS = 10
"""Length of each held-out rollout."""
Z_SCORE = 2
"""Number of standard errors that makes a difference significant."""
MAX_CORRECTION_ERROR_RATIO = 0.75
"""Error ratio below which a correction of all episodes replaces the description."""
MAX_ERROR_RATIO = 0.9
"""Error ratio below which per-episode contexts, a refitted correction or a new rest length are adopted."""
INCONCLUSIVE_ERROR_RATIO = 0.97
"""Error ratio below which rejected per-episode contexts are tested again on more histories."""
REST_LENGTHS = (0.25, 0.5, 0.75, 1, 1.25, 1.5, 2)
"""Candidate rest lengths, as fractions of the typical distance between two bodies."""
ERROR_FLOOR = 0.004
"""Error, as a fraction of the distance moved, below which differences are negligible."""


def select_identification_mode(
    pool: ContextPool, min_mode: IdentificationMode, is_early: bool, rng: np.random.Generator
) -> bool:
    """Set the mode and the mean of `pool.prior` to the simplest hypothesis that the data supports.

    A move to a more complex mode must be statistically significant. Staying in a mode need not be.

    Args:
        pool: Histories with their inferred contexts.
        min_mode: Simplest mode that may be selected.
        is_early: Whether new relations are kept without a test, so that the network can learn their law.
        rng: Generator that draws the held-out rollouts.

    Returns:
        False if more histories might show that the robot varies between episodes, otherwise True.
    """
    prior = pool.prior
    previous_mode = prior.mode
    current = prior.get_mean_estimate()
    refitted = pool.identifier.infer(pool.robot, pool.trajectory, pooled=True).estimate
    # The last factor scales the learned forces. Training fits that scale, so it is no evidence of a mismatch.
    rescaled = prior.get_nominal_estimate()
    rescaled.factors[:, -1] = refitted.factors[:, -1]
    estimates = [prior.get_nominal_estimate(), rescaled, current, refitted, pool.inference_result.estimate]
    nominal_errors, rescaled_errors, current_errors, refitted_errors, per_episode_errors = compute_log_errors(
        pool, estimates, rng
    )
    described_errors = min(nominal_errors, rescaled_errors, key=np.mean)

    if previous_mode != IdentificationMode.CORRECTED:
        use_refit = True
    elif (refitted.strengths > 0).sum() < (current.strengths > 0).sum():
        # A refit with fewer relations wins a tie.
        use_refit = has_lower_error(
            refitted_errors, current_errors, 1 / MAX_ERROR_RATIO, require_significance=False
        )
    else:
        use_refit = has_lower_error(
            refitted_errors, current_errors, MAX_ERROR_RATIO, require_significance=True
        )
    correction = refitted if use_refit else current
    corrected_errors = refitted_errors if use_refit else current_errors

    constant_errors = min(corrected_errors, described_errors, key=np.mean)
    if has_lower_error(
        per_episode_errors,
        constant_errors,
        MAX_ERROR_RATIO,
        require_significance=previous_mode < IdentificationMode.VARIES,
    ):
        prior.set_mode(IdentificationMode.VARIES, current)
        return True

    keeps_relations = is_early and bool(correction.strengths.any())
    improves_description = has_lower_error(
        corrected_errors,
        described_errors,
        MAX_CORRECTION_ERROR_RATIO,
        require_significance=previous_mode < IdentificationMode.CORRECTED,
    )
    if min_mode == IdentificationMode.CORRECTED or keeps_relations or improves_description:
        prior.set_mode(IdentificationMode.CORRECTED, correction)
    else:
        prior.set_mode(IdentificationMode.AS_DESCRIBED, prior.get_nominal_estimate())
    return not has_lower_error(
        per_episode_errors, constant_errors, INCONCLUSIVE_ERROR_RATIO, require_significance=False
    )


def select_rest_length(pool: ContextPool, rng: np.random.Generator) -> None:
    """Grid-search the springs' rest length, and adopt the best one if it is significantly better.

    A spring of zero rest length only pulls, so without this search one that also pushes is never inferred.
    """
    seed = rng.integers(2**32)
    rest_length = pool.model.get_calibration(pool.robot).rest
    candidates = (float(rest_length), *REST_LENGTHS)
    estimates = []
    errors = []
    for candidate in candidates:
        rest_length.fill_(candidate)
        estimate = pool.identifier.infer(pool.robot, pool.trajectory, pooled=True).estimate
        estimates.append(estimate)
        errors.append(compute_log_errors(pool, [estimate], np.random.default_rng(seed))[0])
    best_index = int(np.argmin(np.mean(errors, 1)))
    has_spring = bool(estimates[best_index].strengths[..., ::2].any())
    if has_spring and has_lower_error(
        errors[best_index], errors[0], MAX_ERROR_RATIO, require_significance=True
    ):
        rest_length.fill_(candidates[best_index])
        pool.prior.set_mode(pool.prior.mode, estimates[best_index])
    else:
        rest_length.fill_(candidates[0])


def has_lower_error(
    log_errors: np.ndarray, baseline_log_errors: np.ndarray, max_ratio: float, *, require_significance: bool
) -> bool:
    """Return whether the geometric mean of the paired error ratios is below `max_ratio`."""
    difference = log_errors - baseline_log_errors
    threshold = np.log(max_ratio)
    if require_significance:
        threshold = min(threshold, -Z_SCORE * difference.std() / np.sqrt(len(difference)))
    return bool(difference.mean() < threshold)


def compute_log_errors(
    pool: ContextPool, estimates: list[ContextEstimate], rng: np.random.Generator
) -> np.ndarray:
    """Return the [estimate, history] log of the final rollout error over the mean distance moved.

    All estimates are scored on the same rollouts. The logarithm keeps a mistimed impact from dominating.
    """
    model = pool.model
    robot = pool.robot
    history_steps = pool.windows.history_steps
    rollouts = [pool.histories.sample_held_out(ROLLOUT_STEPS, rng) for _ in range(ROLLOUTS_PER_HISTORY)]
    truth = Trajectory.concatenate(rollouts * len(estimates)).to(model.device)
    stacked_estimates = ContextEstimate.concatenate(
        [estimate.expand(len(pool)) for estimate in estimates for _ in range(ROLLOUTS_PER_HISTORY)]
    )
    with torch.no_grad():
        start_state = model.warm_up_memory(robot, truth.until(history_steps))
        context = pool.prior.make_context(stacked_estimates, truth.get_sample_robot(robot))
        end_state = model.rollout(robot, start_state, truth.actions[:, history_steps:], context)[:, -1]
    true_bodies = RigidBodies(robot, truth.states.qpos[:, -1])
    distance_moved = compute_weighted_distance(true_bodies, start_state.qpos).mean().clamp(min=1e-12)
    errors = (compute_weighted_distance(true_bodies, end_state.qpos) / distance_moved).nan_to_num(1)
    log_errors = (errors + ERROR_FLOOR).log()
    return log_errors.view(len(estimates), ROLLOUTS_PER_HISTORY, -1).mean(1).numpy(force=True)


def compute_weighted_distance(bodies: RigidBodies, qpos: Tensor) -> Tensor:
    """Return the [batch] distance from `bodies` to `qpos`, weighted by mass so light limbs count less."""
    offsets = bodies.compute_twists(differentiate_positions(bodies.tree, bodies.qpos, qpos)).flatten(1)
    return (offsets.square() * bodies.row_inertia).sum(1).sqrt()
