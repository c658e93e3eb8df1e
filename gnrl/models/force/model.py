"""The default forward model: shared network weights, and a calibration and a context prior for each robot."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Self, cast

import torch
from torch import Tensor, nn

from gnrl.data import Trajectory
from gnrl.models.base import Context, StepTiming
from gnrl.models.execution import Dynamics, flatten_state, unflatten_state
from gnrl.models.force.calibration import Calibration
from gnrl.models.force.config import ForceConfig
from gnrl.models.force.corrections import compute_factor_offsets, restore_constants, restore_episode_constants
from gnrl.models.force.dynamics import StageBuilder
from gnrl.models.force.hardware import HardwareLaws
from gnrl.models.force.hooks import SubstepHook
from gnrl.models.force.identification.encoder import make_relation_encoder
from gnrl.models.force.identification.identifier import SystemIdentifier
from gnrl.models.force.identification.prior import ContextPrior, IdentificationMode
from gnrl.models.force.interactions import INTERACTION_WIDTH
from gnrl.models.force.memory import Memory
from gnrl.models.force.network import ImpulseNetwork
from gnrl.models.force.parameters import Identification
from gnrl.models.force.substep import Substep
from gnrl.models.learned import LearnedModel
from gnrl.nn.relations import TypedMessages
from gnrl.robot import Robot, State

DEFAULT_WIDTH = 16
"""Default size of the node and edge latents."""
STIFF_SUBSTEP_SECONDS = 0.01
"""Default maximum substep of a robot for which `is_stiff` is true."""
SMOOTH_SUBSTEP_SECONDS = 0.05
"""Default maximum substep of any other robot."""


class ForceGN(LearnedModel):
    """Graph network that predicts local impulse laws, which the mass matrix converts to joint motion.

    System identification is in `identifier`. Its weights and buffers are submodules of this class, because
    `encoder` and `beliefs` are `state_dict` keys.

    Args:
        config: Architecture. `self.config` is a copy with every default resolved to a number.
        robots: Robots that share the network weights.
        step_timings: Step timing of each robot.

    Raises:
        ValueError: If `config.substeps` is a tuple whose length differs from that of `robots`.
    """

    def __init__(
        self, config: ForceConfig, robots: Sequence[Robot], step_timings: Sequence[StepTiming]
    ) -> None:
        self.substeps = get_substep_counts(config, robots, step_timings)
        max_dof_count = max(robot.topology.nv for robot in robots)
        width = config.width or DEFAULT_WIDTH
        # The model file stores the resolved numbers, so that it does not depend on the default rules.
        config = replace(
            config,
            width=width,
            substeps=self.substeps if len(set(self.substeps)) > 1 else self.substeps[0],
            contacts=config.contacts or min(4 + 4 * math.ceil(max_dof_count / 12), 32),
        )
        super().__init__(config, robots, step_timings)
        self.network = ImpulseNetwork(width, config.rounds)
        self.memory = Memory(config.memory) if config.memory else None
        self.messages = None
        self.encoder = None
        if config.relations:
            self.messages = TypedMessages(2, INTERACTION_WIDTH, 1, config.relations + 1, init_scale=0.01)
            self.encoder = make_relation_encoder(config.relations)
        self.calibrations = nn.ModuleList(Calibration() for _ in robots)
        self.beliefs = nn.ModuleList(ContextPrior(robot, config) for robot in robots)
        # A tuple, not a ModuleList, so that the shared weights are not registered twice.
        self._substep_modules = tuple(
            Substep(config, self.network, self.memory, self.messages, cast(Calibration, calibration))
            for calibration in self.calibrations
        )
        self._identified: dict[int, tuple[Robot, HardwareLaws]] = {}

    def set_identification(self, index: int, identification: Identification) -> None:
        """Predict `robots[index]` with the parameters and the joint laws of `identification`."""
        self._identified[index] = identification.apply(self.robots[index])
        others = self.identifications
        self.identifications = (*others[:index], identification, *others[index + 1 :])
        if self.memory is not None:
            self.memory.has_disturbance = True

    @property
    def identifier(self) -> SystemIdentifier | None:
        """System identification for this model, or None if `relations` and `identify` are both disabled."""
        if self.config.relations or self.config.identify:
            return SystemIdentifier(self)
        return None

    @property
    def memory_steps(self) -> int:
        """Number of past steps that `warm_up_memory` can use."""
        return self.config.memory

    @property
    def window(self) -> int:
        """Number of past steps that `observe` can use."""
        priors = self.beliefs if self.timing_index is None else [self.beliefs[self.timing_index]]
        if any(prior.mode == IdentificationMode.VARIES for prior in priors):
            return max(self.config.memory, self.config.window)
        return self.config.memory

    def get_substep_module(self, robot: Robot) -> Substep:
        """Return the module that advances `robot` by one substep."""
        return self._substep_modules[self.get_robot_index(robot)]

    def get_substep_seconds(self, robot: Robot) -> float:
        """Return the duration of one substep of `robot`, in seconds."""
        index = self.get_robot_index(robot)
        return self.step_timings[index].dt / self.substeps[index]

    def get_calibration(self, robot: Robot) -> Calibration:
        """Return the scales and the integrator parameters of `robot`."""
        return self.get_substep_module(robot).calibration

    def get_reference_robot(self, robot: Robot) -> Robot:
        """Return the description whose constants the factors of a context multiply.

        It is `robot`, unless training found corrections for it. Then the constants that can be corrected are
        those of the training description, so that editing them does not apply a correction twice.
        With an entry in `identifications`, they are the identified ones.
        """
        if (identified := self._get_identified(robot)) is not None:
            return restore_constants(robot, identified[0], self.randomized_fields, is_identified=True)
        if self._get_active_prior(robot) is None:
            return robot
        return restore_constants(robot, self.robots[self.get_robot_index(robot)], self.randomized_fields)

    def calibrate(self, samples: Sequence[Trajectory]) -> None:
        """Fit the calibrations to `samples`: single steps of each of the first `len(samples)` robots."""
        # Robots with the same step and substep count share their scales, so that they can share a law.
        groups: dict[tuple[float, int], list[int]] = {}
        for index in range(len(samples)):
            key = (round(self.step_timings[index].dt, 9), self.substeps[index])
            groups.setdefault(key, []).append(index)
        for (_, substep_count), indices in groups.items():
            calibration = self._substep_modules[indices[0]].calibration
            calibration.fit(
                [self.robots[index] for index in indices],
                [samples[index] for index in indices],
                substep_count,
            )
            for index in indices[1:]:
                self.calibrations[index].load_state_dict(calibration.state_dict())

    def make_config_for(self, robots: Sequence[Robot], step_timings: Sequence[StepTiming]) -> ForceConfig:
        """Return the config of a model of `robots` that can inherit the weights of this one."""
        substep_counts = tuple(
            self.substeps[self.get_robot_index(robot, timing.dt)]
            for robot, timing in zip(robots, step_timings, strict=True)
        )
        return replace(self.config, substeps=substep_counts)

    def inherit_weights(self, parent: Self) -> None:
        """Copy the weights, calibrations and priors of `parent`, keeping the higher of the two speed caps."""
        shared_weights = {
            name: weight
            for name, weight in parent.state_dict().items()
            if not name.startswith(("calibrations", "beliefs"))
        }
        self.load_state_dict(shared_weights, strict=False)
        for index, (robot, timing) in enumerate(zip(self.robots, self.step_timings, strict=True)):
            source = parent.on(robot, timing.dt)
            source_calibration = source.get_calibration(robot)
            calibration = self._substep_modules[index].calibration
            top_speed = calibration.top_speed.maximum(source_calibration.top_speed.cpu())
            calibration.load_state_dict(source_calibration.state_dict() | {"top_speed": top_speed})
            prior = cast(ContextPrior, self.beliefs[index])
            source_index = source.get_robot_index(robot)
            identification = source.identifications[source_index]
            if identification is not None and source.robots[source_index].topology == robot.topology:
                self.set_identification(index, identification)
                prior.load_state_dict(source.beliefs[source_index].state_dict())
            elif source.identifier is not None:
                prior.load_state_dict(source.identifier.get_prior(robot).state_dict())
                prior.factors.add_(compute_factor_offsets(source.get_reference_robot(robot), robot))

    def warm_up_memory(self, robot: Robot, history: Trajectory) -> State:
        """Return the last state of `history` [batch, time], with the memory that its steps produce.

        With an identified observer, the state is its estimate instead of the last measurement.
        """
        last_state = history.states[:, -1]
        if self.memory is None or not history.actions.shape[1]:
            return replace(last_state, memory=None)
        if self._get_identified(robot) is not None:
            history = history.take_last(self.memory_steps)
            builder, dynamics = self._make_step(
                robot, Context(history.get_sample_robot(robot)), len(history.actions), None
            )
            identification = self.identifications[self.get_robot_index(robot)]
            has_observer = identification is not None and identification.has_observer
            return builder.estimate_state(dynamics if has_observer else None, history)
        # A rollout may start with no history, so training samples every history length.
        step_count = int(torch.randint(self.memory_steps + 1, ())) if self.training else self.memory_steps
        qvel = history.states.qvel[:, :-1]
        actions = history.actions
        memory = self.memory.make_initial(qvel[:, 0], actions[:, 0])
        if step_count:
            memory = self.unroll_memory(robot, qvel[:, -step_count:], actions[:, -step_count:], memory)[:, -1]
        return replace(last_state, memory=self.memory.replace_actions(memory, actions))

    def unroll_memory(self, robot: Robot, qvel: Tensor, actions: Tensor, memory: Tensor) -> Tensor:
        """Return the [batch, time] memory after each step, given its first `qvel` and its action."""
        dynamics = self._make_stage_builder(robot, robot, len(memory)).make_memory_dynamics()
        return dynamics.run({"memory": memory}, {"qvel": qvel, "action": actions}, ["memory"])["memory"]

    def update_memory(self, robot: Robot, qvel: Tensor, action: Tensor, memory: Tensor) -> Tensor:
        """Return the memory after a step that starts at `qvel` [batch, dof] with `action` [batch, action]."""
        return self.unroll_memory(robot, qvel[:, None], action[:, None], memory)[:, 0]

    def identify(self, robot: Robot, history: Trajectory) -> Context:
        """Return the context of each window of `history`. It is inferred only for a robot that varies."""
        if self.identifier is None:
            return super().identify(robot, history)
        return self.identifier.infer_episode_context(robot, history)

    def should_identify(self, age: int) -> bool:
        """Return whether an agent should call `identify` again, `age` steps into an episode."""
        if self.identifier is None:
            return super().should_identify(age)
        return self.identifier.is_inference_due(age)

    def initialize_memory(self, state: State, action: Tensor) -> State:
        """Return `state`, with the memory of an empty history if it has none. `action` is the first one."""
        if self.memory is None or state.memory is not None:
            return state
        return replace(state, memory=self.memory.make_initial(state.qvel, action))

    def step(self, robot: Robot, state: State, action: Tensor, context: Context | None = None) -> State:
        """Return the state after applying `action` [batch, action] for `dt` seconds."""
        return self.step_with_hook(robot, state, action, context, None)[0]

    def step_with_hook(
        self, robot: Robot, state: State, action: Tensor, context: Context | None, hook: SubstepHook | None
    ) -> tuple[State, dict[str, Tensor]]:
        """Return the result of `step`, and the outputs of `hook` after the last substep."""
        initial = flatten_state(self.initialize_memory(state, action))
        dynamics = self.make_dynamics(robot, context, len(action), hook)
        outputs = [*initial]
        if hook is not None:
            outputs += hook.outputs
            # In an ill-conditioned robot, rounding between substeps would be amplified.
            initial |= {
                name: each.double() if dynamics.double_precision else each
                for name, each in hook.initial.items()
            }
        results = dynamics.run(initial, {"action": action[:, None]}, outputs)
        results = {name: values[:, 0] for name, values in results.items()}
        return unflatten_state(results), results

    def make_dynamics(
        self, robot: Robot, context: Context | None, batch_size: int, hook: SubstepHook | None = None
    ) -> Dynamics:
        """Return one model step as the stages of a scan.

        Args:
            robot: Nominal description.
            context: Parameters and relations of each sample. By default, the mean of the robot's prior.
            batch_size: The number of samples.
            hook: Computes further values in each substep.
        """
        return self._make_step(robot, context or Context(), batch_size, hook)[1]

    def _make_step(
        self, robot: Robot, context: Context, batch_size: int, hook: SubstepHook | None
    ) -> tuple[StageBuilder, Dynamics]:
        index = self.get_robot_index(robot)
        sample_robot = self.get_reference_robot(robot)
        if context.robot is not None and not context.robot.shares_dynamics_with(robot):
            sample_robot = restore_episode_constants(context.robot, robot, sample_robot)
        prior = self._get_active_prior(robot)
        if context.factors is None and prior is not None:
            context = prior.make_context(prior.get_mean_estimate().expand(batch_size))
        builder = self._make_stage_builder(robot, sample_robot, batch_size)
        return builder, builder.make_step_dynamics(self.substeps[index], context, hook)

    def _make_stage_builder(self, robot: Robot, sample_robot: Robot, batch_size: int) -> StageBuilder:
        index = self.get_robot_index(robot)
        # Kernels of the training description serve every variant of it, so a loop over variants builds one.
        base = self.robots[index] if self.robots[index].topology == robot.topology else robot
        identified = self._get_identified(robot)
        return StageBuilder(
            self._substep_modules[index],
            base,
            sample_robot,
            batch_size,
            self.execution_mode,
            self.step_timings[index].dt,
            None if identified is None else identified[1],
        )

    def _get_identified(self, robot: Robot) -> tuple[Robot, HardwareLaws] | None:
        """Return the identified description and joint laws of `robot`, or None if it has none."""
        if not self._identified:
            return None
        index = self.get_robot_index(robot)
        return self._identified.get(index) if self.robots[index].topology == robot.topology else None

    def _get_active_prior(self, robot: Robot) -> ContextPrior | None:
        """Return the prior of `robot` if training found that it differs from its description."""
        index = self.get_robot_index(robot)
        prior = cast(ContextPrior, self.beliefs[index])
        if self.robots[index].topology != robot.topology or prior.mode == IdentificationMode.AS_DESCRIBED:
            return None
        return prior


def get_substep_counts(
    config: ForceConfig, robots: Sequence[Robot], step_timings: Sequence[StepTiming]
) -> tuple[int, ...]:
    """Return the number of substeps in one model step of each robot.

    Raises:
        ValueError: If `config.substeps` is a tuple whose length differs from that of `robots`.
    """
    if isinstance(config.substeps, tuple):
        if len(config.substeps) != len(robots):
            raise ValueError(
                f"`substeps` has {len(config.substeps)} numbers, but there are {len(robots)} robots."
            )
        return config.substeps
    counts = []
    for robot, timing in zip(robots, step_timings, strict=True):
        max_seconds = STIFF_SUBSTEP_SECONDS if is_stiff(robot) else SMOOTH_SUBSTEP_SECONDS
        counts.append(config.substeps or math.ceil(timing.dt / max_seconds - 1e-6))
    return tuple(counts)


def is_stiff(robot: Robot) -> bool:
    """Return whether `robot` has contacts, joint couplings or actuators with state feedback."""
    return bool(robot.topology.geom_pairs or robot.topology.couplings or robot.force_law[..., 2:].any())
