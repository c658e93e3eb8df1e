"""Recorded episodes of one robot."""

import hashlib
import operator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from gnrl.robot import Robot
from gnrl.robot.robot import extract_robot_overrides, get_parameter_shapes


@dataclass(frozen=True, eq=False)
class Episodes:
    """Episodes concatenated along the first axis: n model steps have n action rows and n + 1 state rows.

    Attributes:
        robot: The nominal robot.
        task: The task's name.
        step_seconds: Seconds per control step.
        repeat: Control steps for which each action was held.
        qpos: [state, nq] joint positions, in MuJoCo's conventions.
        qvel: [state, nv] joint velocities.
        actions: [step, nu] actions in [-1, 1].
        lengths: [episode] model steps.
        act: [state, na] actuator activations, or None if the actuators have no dynamics.
        params: [episode, ...] task parameters by name.
        hidden: [episode, ...] ground truth by name, which only evaluation code may read.
        terminated: [episode] flags of termination, as opposed to truncation. None means all False.
        dropped: The number of episodes that were discarded because the simulation diverged.
        dropped_steps: The control steps that were simulated and discarded.
        logged: Whether the episodes were imported from logs.
        rewards: [step] rewards, or None if they were not recorded.

    Raises:
        ValueError: If a shape does not match, a value is not finite or an action is outside [-1, 1].
    """

    robot: Robot
    task: str
    step_seconds: float
    repeat: int
    qpos: np.ndarray
    qvel: np.ndarray
    actions: np.ndarray
    lengths: np.ndarray
    act: np.ndarray | None = None
    params: dict[str, np.ndarray] = field(default_factory=dict)
    hidden: dict[str, np.ndarray] = field(default_factory=dict)
    terminated: np.ndarray | None = None
    dropped: int = 0
    dropped_steps: int = 0
    logged: bool = False
    rewards: np.ndarray | None = None

    def __post_init__(self) -> None:
        for name in ("repeat", "dropped", "dropped_steps"):
            object.__setattr__(self, name, operator.index(getattr(self, name)))
        object.__setattr__(self, "step_seconds", float(self.step_seconds))
        if not (self.step_seconds > 0 and np.isfinite(self.step_seconds) and self.repeat >= 1):
            raise ValueError(
                f"A step of {self.step_seconds} s repeated {self.repeat} times is not a duration."
            )
        lengths = self.lengths
        if lengths.ndim != 1 or lengths.dtype.kind != "i" or not len(lengths) or lengths.min() < 1:
            raise ValueError("`lengths` must be integers that give each episode at least one step.")
        self._validate_step_arrays()
        self._validate_episode_arrays()

    def _validate_step_arrays(self) -> None:
        topology = self.robot.topology
        step_count = int(self.lengths.sum())
        state_count = step_count + len(self)
        self._validate_array("qpos", (state_count, topology.nq), self.state_starts)
        self._validate_array("qvel", (state_count, topology.nv), self.state_starts)
        if (self.act is None) != (topology.na == 0):
            raise ValueError(
                f"{self.robot.name} has {topology.na} actuators with state, so `act` must match."
            )
        if self.act is not None:
            self._validate_array("act", (state_count, topology.na), self.state_starts)
        self._validate_array("actions", (step_count, topology.nu), self.action_starts)
        rewards = self.rewards
        if rewards is not None and (rewards.shape != (step_count,) or not np.isfinite(rewards).all()):
            raise ValueError(f"`rewards` must be {step_count} finite numbers, one for each action.")
        if self.actions.size and max(self.actions.max(), -self.actions.min()) > 1:
            raise ValueError("Actions must lie in [-1, 1]. Divide controls by their range.")

    def _validate_episode_arrays(self) -> None:
        for name, values in (self.params | self.hidden | {"terminated": self.terminated}).items():
            if values is not None and values.shape[:1] != (len(self),):
                raise ValueError(
                    f"{name!r} needs a row for each of {len(self)} episodes, not {values.shape}."
                )
        shapes = get_parameter_shapes(self.robot.topology)
        for name, values in extract_robot_overrides(self.params).items():
            if values.shape[1:] != shapes[name] or np.isnan(values).any():
                raise ValueError(f"Each episode's {name} must be {list(shapes[name])} numbers.")

    def _validate_array(self, name: str, shape: tuple[int, int], episode_starts: np.ndarray) -> None:
        values = getattr(self, name)
        if values.shape != shape or values.dtype.kind != "f":
            raise ValueError(
                f"{name} must be floats of shape {shape} for {self.robot.name}, "
                f"not {values.dtype} {values.shape}."
            )
        is_finite = np.isfinite(values).all(1)
        if not is_finite.all():
            row = is_finite.argmin()
            episode = np.searchsorted(episode_starts, row, side="right") - 1
            raise ValueError(
                f"{name} is NaN or infinite in episode {episode}, step {row - episode_starts[episode]}. "
                "Remove that episode, or collect the data again."
            )

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def dt(self) -> float:
        """Seconds in one model step."""
        return self.step_seconds * self.repeat

    @property
    def steps(self) -> int:
        """The control steps that were simulated for this data, including dropped ones."""
        return int(self.lengths.sum()) * self.repeat + self.dropped_steps

    @cached_property
    def action_starts(self) -> np.ndarray:
        """The [episode] indices of each episode's first row in `actions`."""
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def state_starts(self) -> np.ndarray:
        """The [episode] indices of each episode's first row in `qpos`."""
        return self.action_starts + np.arange(len(self))

    @cached_property
    def digests(self) -> np.ndarray:
        """The [episode] 64-bit hashes of the states and actions, which identify duplicate episodes."""
        digests = []
        for state, action, length in zip(self.state_starts, self.action_starts, self.lengths, strict=True):
            states = slice(state, state + length + 1)
            parts = (self.qpos[states], self.qvel[states], self.actions[action : action + length])
            digests.append(hashlib.sha256(b"".join(part.tobytes() for part in parts)).digest()[:8])
        return np.frombuffer(bytearray().join(digests), "<i8")

    def summarize(self) -> dict[str, str | float]:
        """Return the task, the step timing and the counts of steps and episodes."""
        return {
            "task": self.task,
            "steps": self.steps,
            "repeat": self.repeat,
            "model_step_ms": 1000 * self.dt,
            "episodes": len(self),
            "dropped": self.dropped,
        }

    def select(self, mask: np.ndarray) -> Episodes:
        """Return the episodes where the [episode] `mask` is True, with the dropped counts reset to 0."""
        state_mask = np.repeat(mask, self.lengths + 1)
        action_mask = np.repeat(mask, self.lengths)
        return replace(
            self,
            qpos=self.qpos[state_mask],
            qvel=self.qvel[state_mask],
            act=None if self.act is None else self.act[state_mask],
            actions=self.actions[action_mask],
            rewards=None if self.rewards is None else self.rewards[action_mask],
            lengths=self.lengths[mask],
            params={name: values[mask] for name, values in self.params.items()},
            hidden={name: values[mask] for name, values in self.hidden.items()},
            terminated=None if self.terminated is None else self.terminated[mask],
            dropped=0,
            dropped_steps=0,
        )

    def split(self, validation_fraction: float, seed: int) -> tuple[Episodes, Episodes]:
        """Split into training and validation data by episode, because consecutive steps are correlated.

        Args:
            validation_fraction: The fraction of the episodes to hold out. Each part gets at least one.
            seed: The seed of the random choice.

        Raises:
            ValueError: If there are fewer than two episodes.
        """
        if len(self) < 2:
            raise ValueError(
                "Validation holds out whole episodes, so the data needs at least two. Collect more."
            )
        count = min(max(round(validation_fraction * len(self)), 1), len(self) - 1)
        order = np.random.default_rng(seed).permutation(len(self))
        # Prefer episodes of at least median length: a short one has few validation windows.
        order = order[np.argsort(self.lengths[order] < np.median(self.lengths), kind="stable")]
        is_validation = np.isin(np.arange(len(self)), order[:count])
        return self.select(~is_validation), self.select(is_validation)
