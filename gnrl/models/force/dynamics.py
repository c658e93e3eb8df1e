"""The stages of one model step of `ForceGN`: the memory update, and then each substep."""

from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from functools import lru_cache, partial
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from gnrl.compiler import Stage, Values
from gnrl.data import Trajectory
from gnrl.models.base import Context
from gnrl.models.execution import (
    STATE_NAMES,
    Dynamics,
    ExecutionMode,
    KernelCache,
    flatten_state,
    unflatten_state,
)
from gnrl.models.force.hardware import HardwareLaws
from gnrl.models.force.hooks import SubstepHook, SubstepRecord
from gnrl.models.force.observer import MEASURED_PREFIX, correct_state, estimate_state
from gnrl.models.force.substep import Substep, SubstepClock
from gnrl.robot import Robot, State
from gnrl.robot.cache import RobotCache
from gnrl.robot.reference import ReferencePoseCache

CONTEXT_NAMES = tuple(item.name for item in fields(Context) if item.name != "robot")
MEMORY_WEIGHTS = ("memory.", "calibration.speed")
"""The prefixes of the names of the weights that the memory update reads."""
ROBOT_PREFIX = "robot."
"""Marks the constants of a scan that are tensors of the robot."""
HARDWARE_PREFIX = "hardware."
"""Marks those that are fields of `HardwareLaws`."""


class VariableTensors(RobotCache):
    """Finds the tensors of a robot that cannot be constants of the kernels of another."""

    def __init__(self, robot: Robot, like: Tensor) -> None:
        super().__init__(robot, like)
        self.names_by_base: WeakKeyDictionary[KernelCache, list[str]] = WeakKeyDictionary()

    def get_tensors(self, base: KernelCache) -> dict[str, Tensor]:
        """Return those that have a batch axis, need gradients or differ from those of the robot of `base`."""
        if base not in self.names_by_base:
            self.names_by_base[base] = [
                name
                for name, tensor in self.robot.tensors().items()
                # No force depends on the frames.
                if name != "frame_pose" and tensor.numel() and is_variable(tensor, getattr(base.robot, name))
            ]
        return {name: getattr(self.robot, name) for name in self.names_by_base[base]}


def is_variable(tensor: Tensor, base_tensor: Tensor) -> bool:
    return len(tensor) > 1 or tensor.requires_grad or not torch.equal(tensor, base_tensor)


class StageBuilder:
    """Makes the stages for one batch.

    Args:
        module: The substep and its weights.
        base: The robot that the kernels are specialized to.
        robot: The robot to predict. Its tensors that differ from those of `base` are per-sample inputs.
        batch_size: The number of samples.
        mode: The execution mode.
        dt: The duration of a model step, in seconds.
        hardware: The identified joint laws, for one sample or for each. They are per-sample inputs.
    """

    def __init__(
        self,
        module: Substep,
        base: Robot,
        robot: Robot,
        batch_size: int,
        mode: ExecutionMode,
        dt: float,
        hardware: HardwareLaws | None,
    ) -> None:
        self.module = module
        self.base = base
        self.robot = robot
        self.batch_size = batch_size
        self.mode = mode
        self.dt = dt
        self.like = module.calibration.speed
        self.is_compiled = mode.should_compile(self.like.device)
        self.weights = module.get_weights()
        self.cache = KernelCache.get_or_build(base, self.like)
        self.variables = {}
        if self.is_compiled:
            tensors = VariableTensors.get_or_build(robot, self.like).get_tensors(self.cache)
            for name, tensor in tensors.items():
                self.variables[ROBOT_PREFIX + name] = tensor.expand(batch_size, *tensor.shape[1:])
        self.hardware = {}
        if hardware is not None:
            for name, tensor in vars(hardware).items():
                self.hardware[HARDWARE_PREFIX + name] = tensor.to(self.like).expand(batch_size, -1)
        self.constants = self.variables | self.hardware
        self.step_clock = get_clocks(dt, 1, self.like.dtype, self.like.device)[0]
        self.clock_weights = {"clock": self.step_clock} if self.hardware else {}
        self.variant = (module.network is None, module.memory is not None and module.memory.has_disturbance)

    def make_memory_dynamics(self) -> Dynamics:
        """Return the memory update alone."""
        weights = {name: each for name, each in self.weights.items() if name.startswith(MEMORY_WEIGHTS)}
        kernels = self.cache.get_kernels(("memory", self.module.config.memory, self.variant))
        inputs = ["qvel", "action", "memory", *self.constants]
        stage = Stage(self.update_memory, inputs, weights | self.clock_weights, kernels)
        return Dynamics([stage], self.constants, self.is_compiled, chunk=self.mode.chunk)

    def make_step_dynamics(self, substep_count: int, context: Context, hook: SubstepHook | None) -> Dynamics:
        """Return a model step. `context.robot` is ignored."""
        config = self.module.config
        architecture = (config.width, config.rounds, config.iterations, config.contacts, config.memory)
        kernels = self.cache.get_kernels(
            ("substep", architecture, config.relations, self.variant, hook and hook.key)
        )
        needs_double = ReferencePoseCache.get_or_build(self.base, self.like).needs_double
        inputs = [*STATE_NAMES, "action", *CONTEXT_NAMES, *self.constants, *(hook.initial if hook else ())]
        constants = {
            name: each.expand(self.batch_size, *each.shape[1:]) for name, each in context.tensors().items()
        }
        stages = [] if self.module.memory is None else list(self.make_memory_dynamics().stages)
        for clock in get_clocks(self.dt, substep_count, self.like.dtype, self.like.device):
            function = partial(self.run_substep, clock, hook, needs_double)
            stages.append(Stage(function, inputs, self.weights | {"clock": clock}, kernels))
        return Dynamics(stages, constants | self.constants, self.is_compiled, needs_double, self.mode.chunk)

    def estimate_state(self, dynamics: Dynamics | None, history: Trajectory) -> State:
        """Return the state at the end of `history` [batch, time], with its memory.

        It is the observer's estimate with the model step `dynamics`, or if that is None the last measurement.
        """
        assert self.module.memory is not None
        memory = self.module.memory.make_initial(history.states.qvel[:, 0], history.actions[:, 0])
        if dynamics is None:
            sequences = {"qvel": history.states.qvel[:, :-1], "action": history.actions}
            memories = self.make_memory_dynamics().run({"memory": memory}, sequences, ["memory"])["memory"]
            return replace(history.states[:, -1], memory=memories[:, -1])
        inputs = [*STATE_NAMES, *(MEASURED_PREFIX + name for name in STATE_NAMES), *self.hardware]
        stage = Stage(self.correct_state, inputs, self.clock_weights, self.cache.get_kernels("observer"))
        return estimate_state(dynamics, stage, memory, history)

    def correct_state(self, values: Values) -> Values:
        hardware = self.get_hardware(values)
        assert hardware is not None
        return correct_state(self.base, hardware, self.step_clock[0], values)

    def get_hardware(self, values: Values) -> HardwareLaws | None:
        if not self.hardware:
            return None
        return HardwareLaws(**{name.removeprefix(HARDWARE_PREFIX): values[name] for name in self.hardware})

    def get_robot(self, values: Values) -> Robot:
        if not self.variables:
            return self.base if self.is_compiled else self.robot
        # A scan that falls back to eager execution passes these very tensors, so the robot's caches apply.
        if all(values[name] is tensor for name, tensor in self.variables.items()):
            return self.robot
        return self.base.replace(**{name.removeprefix(ROBOT_PREFIX): values[name] for name in self.variables})

    def update_memory(self, values: Values) -> Values:
        assert self.module.memory is not None
        arguments = (self.module.calibration.speed, values["qvel"], values["action"], values["memory"])
        hardware = self.get_hardware(values)
        dt = None if hardware is None else self.step_clock[0]
        return {"memory": self.module.memory(self.get_robot(values), *arguments, hardware, dt)}

    def run_substep(
        self, clock: SubstepClock, hook: SubstepHook | None, needs_double: bool, values: Values
    ) -> Values:
        forward: Callable[..., tuple[State, SubstepRecord]] = self.module
        dtype = values["qpos"].dtype
        robot = self.get_robot(values)
        if needs_double:
            forward = self.module.forward_in_float64
            clock = clock.double()
            values = {
                name: each.double() if each.is_floating_point() else each for name, each in values.items()
            }
        context = Context(None, **{name: values[name] for name in CONTEXT_NAMES if name in values})
        state, record = forward(
            robot, unflatten_state(values), values["action"], clock, context, self.get_hardware(values)
        )
        results = {name: each.to(dtype) for name, each in flatten_state(state).items()}
        return results if hook is None else {**results, **hook.function(record, values)}


@lru_cache
def get_clocks(dt: float, count: int, dtype: torch.dtype, device: torch.device) -> Sequence[SubstepClock]:
    """Return the clock of each of the `count` substeps of a model step of `dt` seconds."""
    with torch.inference_mode(False):
        rows = [[dt / count, index / count, (index + 1) / count] for index in range(count)]
        return torch.tensor(rows, dtype=dtype, device=device).unbind()
