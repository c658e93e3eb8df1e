"""The hyperparameters of policy training, and their schedules."""

from collections.abc import Iterator
from typing import Annotated, NamedTuple

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from pydantic.dataclasses import dataclass

from gnrl.config import STRICT_CONFIG
from gnrl.robot import Robot

DEFAULT_MODEL_STEPS = 8
"""The default length of the imagined rollouts through which the actor's gradient flows."""
WEIGHT_DECAY = 0.01
"""Weight decay of the actor and the critic."""
LOSS_SCALE = 1e4
"""Keeps a gradient's norm above the clipping threshold, so that a batch with outliers has no more weight."""
WARMUP_UPDATES = 30
"""Length of the learning rate's linear warm-up. It is repeated in each call, which has new optimizers."""
FINAL_LEARNING_RATE_FRACTION = 0.02
"""The learning rate decays linearly to this fraction over the second half of the schedule."""
INITIAL_HORIZON_FRACTION = 0.3
"""The value horizon grows geometrically from this fraction of the policy's. Short ones are learned faster."""
NOISE_DECAY_FRACTION = 0.6
"""The exploration noise decreases linearly by this fraction over the schedule."""
BONUS_END_PROGRESS = 0.8
"""The reward bonus decreases linearly to zero at this point of the schedule."""


class SizeDefaults(NamedTuple):
    """The hyperparameters that depend on the number of actuators."""

    width: int
    """Hidden units per layer of the actor and the critic."""
    learning_rate: float
    noise: float
    gradient_lambda: float
    """The λ of the return that the actor maximizes. A lower one relies less on long, chaotic gradients."""
    value_lambda: float
    """The λ of the critic's targets."""


LARGE_ACTUATOR_COUNT = 16
"""Humanoids and hands have more actuators than this, and quadrupeds and arms fewer."""
SMALL_ROBOT_DEFAULTS = SizeDefaults(128, 3e-3, 0.5, 0.7, 0.85)
"""The values for a robot with fewer than `LARGE_ACTUATOR_COUNT` actuators."""
LARGE_ROBOT_DEFAULTS = SizeDefaults(256, 1e-3, 0.2, 0.85, 0.9)
"""The values for the others. Noise and update errors add up over actuators, and the critic learns slower."""


def get_size_defaults(robot: Robot) -> SizeDefaults:
    """Return the default hyperparameters for the size of `robot`."""
    return LARGE_ROBOT_DEFAULTS if robot.topology.nu >= LARGE_ACTUATOR_COUNT else SMALL_ROBOT_DEFAULTS


class UpdateSettings(NamedTuple):
    """The scheduled values of one update."""

    learning_rate: float
    noise_std: float
    """The mean standard deviation of the noise on imagined moves."""
    bonus_weight: float
    """The weight of the reward bonus, in units of the reward scale."""


@dataclass(frozen=True, config=STRICT_CONFIG)
class PolicyTraining:
    """Configuration of `train_policy`."""

    imagined: bool = True
    """Whether the critic is trained on model rollouts. If false, it is trained on recorded steps."""
    model_steps: Annotated[int, Field(ge=0, le=100)] | None = None
    """Model steps between the actor and the critic in the actor's loss. None is 8 if `imagined`, else 0."""
    fresh_steps: PositiveInt = 128
    """Imagined transitions generated per update."""
    batch_size: PositiveInt = 256
    """Transitions per update of the critic."""
    learning_rate: PositiveFloat | None = None
    """Peak learning rate of the actor and the critic. None is 0.003, or 0.001 from 16 actuators."""
    noise: NonNegativeFloat | None = None
    """Initial mean standard deviation of the noise on imagined moves. None is 0.5, or 0.2 from 16 actuators.
    It decays to 40% of this."""
    searched_fraction: Annotated[float, Field(ge=0, le=1)] = 0.4
    """Fraction of the rollouts that start from searched states, if all recorded rewards are low."""
    bonus: NonNegativeFloat = 4.0
    """Initial weight of the bonus for states near high rewards, if all recorded rewards are low."""

    def get_model_steps(self) -> int:
        """Return `model_steps`, with None resolved."""
        if self.model_steps is None:
            return DEFAULT_MODEL_STEPS if self.imagined else 0
        return self.model_steps

    @property
    def is_on_policy(self) -> bool:
        """Whether training uses only fresh rollouts and their gradients, so that a state critic suffices."""
        return self.imagined and self.get_model_steps() > 0

    def iterate_schedule(
        self, robot: Robot, updates: int, progress_range: tuple[float, float]
    ) -> Iterator[UpdateSettings]:
        """Yield the settings of `updates` updates that cover `progress_range`, a part of [0, 1]."""
        defaults = get_size_defaults(robot)
        learning_rate = self.learning_rate or defaults.learning_rate
        noise = defaults.noise if self.noise is None else self.noise
        start, end = progress_range
        for index in range(updates):
            progress = start + (end - start) * index / updates
            warmup_factor = min(1, (index + 1) / WARMUP_UPDATES)
            decay_factor = min(1, 2 * (1 - progress) + FINAL_LEARNING_RATE_FRACTION)
            yield UpdateSettings(
                learning_rate * warmup_factor * decay_factor,
                noise * (1 - NOISE_DECAY_FRACTION * progress),
                self.bonus * max(0, 1 - progress / BONUS_END_PROGRESS),
            )


def compute_scheduled_discount(final_discount: float, progress: float) -> float:
    """Return the discount factor at `progress` in [0, 1] of the schedule."""
    horizon_steps = INITIAL_HORIZON_FRACTION ** (1 - progress) / (1 - final_discount)
    return 1 - 1 / max(horizon_steps, 1)
