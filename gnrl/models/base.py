"""The interface that forward models, baselines and simulators share."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from gnrl.compiler import Stage, Values
from gnrl.data import Trajectory
from gnrl.models.execution import (
    STATE_NAMES,
    Dynamics,
    ExecutionMode,
    GradientMode,
    flatten_state,
    freeze_weights,
    unflatten_state,
)
from gnrl.robot import Robot, State
from gnrl.robot.robot import get_parameter_shapes
from gnrl.tensor_tree import TensorTree

if TYPE_CHECKING:
    from gnrl.models.force.identification.identifier import SystemIdentifier


class StepTiming(NamedTuple):
    """The duration of a model step."""

    step_seconds: float
    """The duration of one control step."""
    repeat: int
    """Control steps in one model step."""

    @property
    def dt(self) -> float:
        """Seconds in one model step."""
        return self.step_seconds * self.repeat

    def validate_dt(self, dt: float) -> None:
        """Raise ValueError unless the model step lasts `dt` seconds."""
        if not math.isclose(dt, self.dt, rel_tol=1e-6):
            raise ValueError(
                f"The model predicts steps of {1000 * self.dt:g} ms, but the data's are {1000 * dt:g} ms. "
                f"Use a repeat of {self.repeat} on its own robot, or train a model at this step."
            )


@dataclass(frozen=True)
class Context(TensorTree):
    """Per-sample parameters of the dynamics that the description lacks. Only `ForceGN` uses them."""

    robot: Robot | None = None
    """The description with per-sample parameters, which replaces the nominal one."""
    factors: Float[Tensor, "batch factor"] | None = None
    """Log ratios of the true constants to the described ones."""
    codes: Float[Tensor, "batch dof code"] | None = None
    """Learned embeddings that distinguish joints with the same description."""
    pairs: Int[Tensor, "batch slot 2"] | None = None
    """The indices of the two bodies of each inferred relation."""
    strengths: Float[Tensor, "batch slot type"] | None = None
    """The strength of each relation type for each of `pairs`."""

    def tensors(self) -> dict[str, Tensor]:
        """Return the fields that are tensors, by name."""
        return {name: values for name, values in vars(self).items() if isinstance(values, Tensor)}

    def map(self, function: Callable[[Tensor], Tensor]) -> Context:
        """Apply `function` to each tensor that has a batch axis, including those of `robot`."""
        robot = self.robot
        if robot is not None:
            shapes = get_parameter_shapes(robot.topology)
            batched = {
                name: function(tensor)
                for name, tensor in robot.tensors().items()
                if tensor.ndim > len(shapes[name]) and len(tensor) > 1
            }
            robot = robot.replace(**batched)
        return Context(robot, **{name: function(values) for name, values in self.tensors().items()})


class Model(nn.Module):
    """A forward dynamics model. Subclasses implement `step`.

    Args:
        step_seconds: The duration of one control step.
        repeat: The number of control steps in one model step.
    """

    differentiable: ClassVar[bool] = True
    """Whether gradients flow through `step`."""
    execution_mode = ExecutionMode()
    """The options that `tuned` set. They are read where a scan is set up."""
    timing_index: int | None = None
    """The entry of `step_timings` that `on` selected."""

    def __init__(self, step_seconds: float, repeat: int) -> None:
        super().__init__()
        self.step_timings: tuple[StepTiming, ...] = (StepTiming(step_seconds, repeat),)

    @property
    def step_timing(self) -> StepTiming:
        """The active timing. Raises ValueError if the robots' timings differ and `on` selected none."""
        if self.timing_index is None and len(set(self.step_timings)) > 1:
            raise ValueError("This model's robots have different steps. Choose one with model.on(robot).")
        return self.step_timings[self.timing_index or 0]

    @property
    def step_seconds(self) -> float:
        """The duration of one control step."""
        return self.step_timing.step_seconds

    @property
    def repeat(self) -> int:
        """The number of control steps in one model step."""
        return self.step_timing.repeat

    @property
    def dt(self) -> float:
        """Seconds in one model step."""
        return self.step_timing.dt

    @property
    def device(self) -> torch.device:
        """The device of the buffers, or the CPU if there are none."""
        return next((buffer.device for buffer in self.buffers()), torch.device("cpu"))

    @property
    def identifier(self) -> SystemIdentifier | None:
        """System identification with this model, or None if it infers no parameters and no relations."""
        return None

    @property
    def memory_steps(self) -> int:
        """The number of past steps that `warm_up_memory` uses."""
        return 0

    @property
    def window(self) -> int:
        """The number of past steps that `observe` uses."""
        return self.memory_steps

    def on(self, robot: Robot, dt: float | None = None) -> Self:
        """Return a view that shares the weights and has the step timing of `robot`.

        Args:
            robot: The robot to predict.
            dt: The preferred model step in seconds, used only if the model was not trained on `robot`.
        """
        return self

    def split_ensemble(self) -> list[Model]:
        """Return each ensemble member as a model, or `[self]` if this is not an ensemble."""
        return [self]

    def step(
        self,
        robot: Robot,
        state: State,
        action: Float[Tensor, "batch action"],
        context: Context | None = None,
    ) -> State:
        """Return the state after applying `action` for `dt` seconds.

        Args:
            robot: The description.
            state: [batch, n].
            action: In [-1, 1].
            context: Per-sample parameters, or None for the model's defaults.
        """
        raise NotImplementedError

    def make_dynamics(self, robot: Robot, context: Context | None, batch_size: int) -> Dynamics:
        """Return `step` as the stages of a scan over `batch_size` samples."""

        def run_step(values: Values) -> Values:
            return flatten_state(self.step(robot, unflatten_state(values), values["action"], context))

        return Dynamics([Stage(run_step, [*STATE_NAMES, "action"])])

    def initialize_memory(self, state: State, action: Float[Tensor, "batch action"]) -> State:
        """Return `state`, with the memory of an empty history if it has none. `action` is the first one."""
        return state

    @contextmanager
    def tuned(
        self, gradients: GradientMode = "inputs", *, chunk: int | None = None, compile: bool | None = True
    ) -> Iterator[None]:
        """Set the execution mode for the duration of a `with` block.

        Args:
            gradients: What receives gradients: weights and inputs ("all"), only inputs, or nothing.
            chunk: The samples that a thread takes at a time. None is one SIMD vector.
            compile: Whether a model that has native kernels runs them. None does so on a CPU.

        Raises:
            ValueError: If `gradients` is unknown or `chunk` is not positive.
        """
        mode = ExecutionMode(compile, chunk, gradients)
        previous_mode = self.execution_mode
        try:
            self.execution_mode = mode
            with (
                nullcontext() if gradients == "all" else freeze_weights(self),
                torch.set_grad_enabled(torch.is_grad_enabled() and gradients != "none"),
            ):
                yield
        finally:
            self.execution_mode = previous_mode

    def observe(self, robot: Robot, history: Trajectory) -> tuple[State, Context]:
        """Return the results of `warm_up_memory` and `identify` for a [batch, time] `history`."""
        return self.warm_up_memory(robot, history), self.identify(robot, history)

    def warm_up_memory(self, robot: Robot, history: Trajectory) -> State:
        """Return the last state of `history`, with the recurrent state that the earlier steps produce."""
        return replace(history.states[:, -1], memory=None)

    def identify(self, robot: Robot, history: Trajectory) -> Context:
        """Return the context that `history` implies."""
        return Context(history.get_sample_robot(robot))

    def should_identify(self, age: int) -> bool:
        """Return whether an agent should call `identify` at step `age` of an episode."""
        return age == 0

    def rollout(
        self,
        robot: Robot,
        state: State,
        actions: Float[Tensor, "batch time action"],
        context: Context | None = None,
    ) -> State:
        """Return the state after each action, as [batch, time, n].

        Args:
            robot: The description.
            state: The initial state, as [batch, n].
            actions: Clipped to [-1, 1].
            context: Per-sample parameters, or None for the model's defaults.

        Raises:
            ValueError: If a shape does not match `robot`.
        """
        state, actions = self.prepare_inputs(robot, state, actions)
        initial = flatten_state(self.initialize_memory(state, actions[:, 0]))
        dynamics = self.make_dynamics(robot, context, len(actions))
        return unflatten_state(dynamics.run(initial, {"action": actions}, STATE_NAMES))

    def validate_robot(self, robot: Robot) -> None:
        """Raise ValueError if the model does not support `robot`."""

    def validate_dt(self, dt: float) -> None:
        """Raise ValueError unless the model step lasts `dt` seconds."""
        self.step_timing.validate_dt(dt)

    def prepare_inputs(self, robot: Robot, state: State, actions: Tensor) -> tuple[State, Tensor]:
        """Convert a rollout's inputs to the model's dtype and device, and clip `actions` to [-1, 1].

        Raises:
            ValueError: If a shape does not match `robot`.
        """
        like = next(self.buffers(), None)
        dtype = None if like is None else like.dtype
        device = None if like is None else like.device
        state = state.map(lambda values: torch.as_tensor(values, dtype=dtype, device=device))
        actions = torch.as_tensor(actions, dtype=state.qpos.dtype, device=device)
        _validate_shapes(robot, state, actions)
        return state, actions.clamp(-1, 1)


def _validate_shapes(robot: Robot, state: State, actions: Tensor) -> None:
    topology = robot.topology
    batch = state.qpos.shape[:1]
    step_count = max((1, *actions.shape[1:2]))
    shapes = [tuple(values.shape) for values in (state.qpos, state.qvel, actions)]
    if shapes != [(*batch, topology.nq), (*batch, topology.nv), (*batch, step_count, topology.nu)]:
        raise ValueError(
            f"{robot.name} needs qpos [batch, {topology.nq}], qvel [batch, {topology.nv}] and actions "
            f"[batch, time, {topology.nu}] with at least one step, "
            f"but got {shapes[0]}, {shapes[1]} and {shapes[2]}."
        )
    act_shape = None if state.act is None else tuple(state.act.shape)
    expected_act_shape = (*batch, topology.na) if topology.na else None
    if act_shape != expected_act_shape:
        expected = f"act [batch, {topology.na}]" if topology.na else "no act"
        raise ValueError(f"{robot.name} has {topology.na} actuators with state, so it needs {expected}.")
