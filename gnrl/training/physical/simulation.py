"""Batched rollouts of the physical laws alone, with parameters for each sample."""

import copy
from dataclasses import dataclass, replace

import torch
from jaxtyping import Float
from torch import Tensor

from gnrl.data import Trajectory
from gnrl.models import Context, ForceGN
from gnrl.models.execution import ExecutionMode, flatten_state
from gnrl.models.force.dynamics import StageBuilder
from gnrl.models.force.memory import Memory
from gnrl.models.force.parameters import ParameterValues, compute_robot_tensors, make_hardware_laws
from gnrl.models.force.substep import Substep
from gnrl.robot import Robot
from gnrl.robot.cache import KinematicTree
from gnrl.robot.coordinates import differentiate_positions

MAX_BATCH_SIZE = 4096
"""The rollouts in one scan, which bounds the memory."""
MAX_RESIDUAL_TIMES = 8
"""The number of evenly spaced steps of a rollout whose errors are fitted."""


@dataclass(frozen=True)
class Simulation:
    """The model's substep without its network. One kernel serves all parameter values."""

    robot: Robot
    module: Substep
    dt: float
    substep_count: int
    mode: ExecutionMode
    has_contacts: bool
    """Whether contacts are simulated. Rollouts then start from the measured state."""

    @classmethod
    def from_model(cls, model: ForceGN, robot: Robot, has_contacts: bool, compile: bool | None) -> Simulation:
        """Use the timing and the scales of `model`. Collisions are detected only if `has_contacts`."""
        index = model.get_robot_index(robot)
        memory = None
        if model.memory_steps:
            memory = Memory(model.memory_steps, width=0)
            memory.has_disturbance = True
        module = Substep(model.config, None, memory, None, model.get_calibration(robot))
        if not has_contacts:
            robot = robot.replace(
                topology=replace(robot.topology, geom_pairs=()), pair_margin=robot.pair_margin[:0]
            )
        return cls(
            robot,
            module,
            model.step_timings[index].dt,
            model.substeps[index],
            ExecutionMode(compile),
            has_contacts,
        )

    def to_float64(self) -> Simulation:
        """Return a copy that computes in float64."""
        return replace(self, module=copy.deepcopy(self.module).double())

    def compute_errors(
        self, values: ParameterValues, windows: Trajectory, history_steps: int
    ) -> Float[Tensor, "candidate window time dof"]:
        """Return the open-loop position errors of each candidate in `values` on each of `windows`.

        The first `history_steps` steps of a window only estimate the state.
        """
        like = self.module.calibration.speed
        windows = windows.map(lambda each: each.to(like))
        window_count = len(windows.actions)
        candidates = torch.arange(len(values["mass"])).split(max(MAX_BATCH_SIZE // window_count, 1))
        tensors = {name: each.to(like) for name, each in compute_robot_tensors(self.robot, values).items()}
        laws = make_hardware_laws(self.robot, values)
        step_count = windows.actions.shape[1] - history_steps
        time_count = min(MAX_RESIDUAL_TIMES, step_count)
        steps = torch.arange(1, time_count + 1) * step_count // time_count - 1
        truth = windows.states.qpos[:, history_steps + 1 + steps]
        tree = KinematicTree.get_or_build(self.robot, truth)
        errors = []
        for indices in candidates:
            samples = indices.repeat_interleave(window_count)
            window_indices = torch.arange(window_count).repeat(len(indices))
            robot = self.robot.replace(**{name: each[samples] for name, each in tensors.items()})
            builder = StageBuilder(
                self.module, self.robot, robot, len(samples), self.mode, self.dt, laws[samples]
            )
            dynamics = builder.make_step_dynamics(self.substep_count, Context(), None)
            history = windows.until(history_steps)[window_indices]
            actions = windows.actions[window_indices, history_steps:]
            state = history.states[:, -1]
            if self.module.memory is not None and history_steps:
                state = builder.estimate_state(None if self.has_contacts else dynamics, history)
            elif self.module.memory is not None:
                state = replace(state, memory=self.module.memory.make_initial(state.qvel, actions[:, 0]))
            predicted = dynamics.run(flatten_state(state), {"action": actions}, ["qpos"])["qpos"][:, steps]
            predicted = predicted.unflatten(0, (len(indices), window_count))
            errors.append(differentiate_positions(tree, truth.expand_as(predicted), predicted))
        return torch.cat(errors)
