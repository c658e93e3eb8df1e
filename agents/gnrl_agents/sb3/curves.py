"""Recording an agent's episode returns during training, and comparing learning curves."""

import math
from collections.abc import Callable

import numpy as np
from jaxtyping import Float
from scipy.stats import bootstrap
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from tqdm import tqdm

POINT_COUNT = 50
"""Number of points in a learning curve."""
SMOOTHING_FRACTION = 0.1
"""Width of the moving average, as a fraction of the step budget."""
BOOTSTRAP_RESAMPLE_COUNT = 400
"""Resamples of the seeds for a confidence interval."""
CONFIDENCE_LEVEL = 0.9
"""Coverage of that interval."""
Curves = Float[np.ndarray, "seed point"]
"""Returns at evenly spaced step counts that end at the budget. NaN before the first episode ends."""
EpisodeListener = Callable[[float, float], None]
"""Receives a step count, and the mean return of the training episodes that ended there."""


class EpisodeReturnCallback(BaseCallback):
    """Records the step count and the return of each finished episode, and stops training at the budget.

    See `train_agent` for the arguments.
    """

    def __init__(
        self,
        step_budget: int,
        step_scale: float,
        bar: tqdm,
        on_progress: Callable[[float], None] | None,
        on_episodes: EpisodeListener | None,
    ) -> None:
        super().__init__()
        self.step_budget = step_budget
        self.step_scale = step_scale
        self.bar = bar
        self.on_progress = on_progress
        self.on_episodes = on_episodes
        self.episodes: list[tuple[float, float]] = []

    def _on_step(self) -> bool:
        step_count = self.num_timesteps * self.step_scale
        infos = self.locals["infos"]
        returns = [infos[env_index]["episode"]["r"] for env_index in np.flatnonzero(self.locals["dones"])]
        self.episodes += [(step_count, episode_return) for episode_return in returns]
        if returns and self.on_episodes:
            self.on_episodes(step_count, float(np.mean(returns)))
        self.bar.update(round(step_count) - self.bar.n)
        if self.on_progress:
            self.on_progress(step_count / self.step_budget)
        # Otherwise PPO would exceed the budget to finish its rollout.
        return step_count + self.step_scale * self.model.n_envs <= self.step_budget


def train_agent(
    agent: BaseAlgorithm,
    step_budget: int,
    step_scale: float = 1,
    label: str | None = None,
    on_progress: Callable[[float], None] | None = None,
    on_episodes: EpisodeListener | None = None,
) -> Float[np.ndarray, "episode 2"]:
    """Train `agent` in place.

    Args:
        agent: An agent whose env has a monitor, as from `make_agent`.
        step_budget: Maximum number of env steps.
        step_scale: Env steps that one of the agent's timesteps counts as, such as the action repeat.
        label: The label of a progress bar, or None to show none.
        on_progress: Called after each step with the used fraction of the budget.
        on_episodes: Called with the step count and the mean return whenever training episodes end.

    Returns:
        For each training episode, the step count at its end and its return.
    """
    with tqdm(total=step_budget, desc=label, unit="step", disable=label is None) as bar:
        callback = EpisodeReturnCallback(step_budget, step_scale, bar, on_progress, on_episodes)
        agent.learn(math.ceil(step_budget / step_scale), callback, log_interval=None)  # type: ignore[arg-type]
    return np.array(callback.episodes).reshape(-1, 2)


def make_step_grid(step_budget: int) -> Float[np.ndarray, " point"]:
    """Return the step count at each point of a learning curve. The last is `step_budget`."""
    return np.arange(1, POINT_COUNT + 1) * step_budget / POINT_COUNT


def compute_learning_curve(
    episodes: Float[np.ndarray, "episode 2"], step_budget: int
) -> Float[np.ndarray, " point"]:
    """Return, for each point, the mean return of the `episodes` that ended since the previous point.

    A point without episodes repeats the previous value, or is NaN if no episode has ended yet.
    """
    end_steps, returns = episodes.T
    point_indices = np.searchsorted(make_step_grid(step_budget), end_steps).clip(max=POINT_COUNT - 1)
    episode_counts = np.bincount(point_indices, minlength=POINT_COUNT)
    return_sums = np.bincount(point_indices, returns, minlength=POINT_COUNT)
    mean_returns = np.where(episode_counts > 0, return_sums / episode_counts.clip(1), np.nan)
    last_filled_indices = np.maximum.accumulate(np.where(episode_counts > 0, np.arange(POINT_COUNT), 0))
    return mean_returns[last_filled_indices]


def smooth_curves(curves: Curves) -> Curves:
    """Return the trailing moving average over `SMOOTHING_FRACTION` of the points, ignoring NaN."""
    width = round(SMOOTHING_FRACTION * POINT_COUNT)
    padded = np.pad(curves, [(0, 0), (width - 1, 0)], constant_values=np.nan)
    windows = np.ma.masked_invalid(np.lib.stride_tricks.sliding_window_view(padded, width, 1))
    return windows.mean(-1).filled(np.nan)


def compute_step_ratio(baseline_curves: Curves, method_curves: Curves) -> float:
    """Return the budget divided by the steps that the method needs to reach the baseline's final return.

    Both sets of curves are smoothed and averaged over seeds. If the method never reaches that return, the
    roles are swapped and the ratio is inverted. If neither reaches the other's, the result is NaN.
    """
    baseline = smooth_curves(baseline_curves).mean(0)
    method = smooth_curves(method_curves).mean(0)
    if (indices := np.flatnonzero(method >= baseline[-1])).size:
        return POINT_COUNT / (indices[0] + 1)
    if (indices := np.flatnonzero(baseline >= method[-1])).size:
        return (indices[0] + 1) / POINT_COUNT
    return math.nan


def compute_step_ratio_interval(baseline_curves: Curves, method_curves: Curves) -> tuple[float, float]:
    """Return the percentile bootstrap interval of `compute_step_ratio`, resampling each side's seeds."""
    # SciPy needs two observations. Listing a single seed twice leaves its resampled mean unchanged.
    seed_indices = [
        np.arange(max(len(curves), 2)) % len(curves) for curves in (baseline_curves, method_curves)
    ]
    result = bootstrap(
        seed_indices,
        lambda baseline, method: compute_step_ratio(baseline_curves[baseline], method_curves[method]),
        n_resamples=BOOTSTRAP_RESAMPLE_COUNT,
        batch=1,
        confidence_level=CONFIDENCE_LEVEL,
        method="percentile",
        rng=np.random.default_rng(0),
    )
    return result.confidence_interval.low, result.confidence_interval.high
