"""The rollout of batches of plans from fixed states, open-loop or around a policy, as one scan."""

from collections.abc import Sequence
from functools import cached_property

from torch import Tensor

from gnrl.compiler import Stage, Values
from gnrl.compiler.scan import BoundScan
from gnrl.models.base import Context, Model
from gnrl.models.execution import Dynamics, flatten_state, unflatten_state
from gnrl.objectives.action_transform import ActionSequence, ActionTransform
from gnrl.objectives.stages import apply_policy, flatten_params, make_policy_stage
from gnrl.policy import Policy
from gnrl.task_state import TaskState


class PlanRollout:
    """Rolls `model` out from the [batch] states `start`, and shares the setup between calls.

    Args:
        model: The forward model.
        transform: Converts moves to actions.
        policy: If given, moves are offsets from its closed-loop moves.
        start: The initial states.
        context: Each sample's context, or None for the nominal robot.
    """

    def __init__(
        self,
        model: Model,
        transform: ActionTransform,
        policy: Policy | None,
        start: TaskState,
        context: Context | None,
    ) -> None:
        self.model = model
        self.transform = transform
        self.policy = policy
        self.start = start
        self.context = context
        self._scans: dict[Stage | None, BoundScan] = {}

    @cached_property
    def dynamics(self) -> Dynamics:
        """One model step for this batch."""
        return self.model.make_dynamics(self.transform.robot, self.context, len(self.start.time))

    def unroll(self, moves: ActionSequence) -> tuple[TaskState, ActionSequence]:
        """Return the [batch, time + 1] path, and the moves applied along it, which include the policy's."""
        if self.policy is not None:
            results = self.run(moves, None, {}, [*self.path_names, "move"])
            return self.make_path(results), results["move"]
        actions = self.transform(self.start.previous_action, moves)
        predicted = self.model.rollout(self.transform.robot, self.start.state, actions, self.context)
        return self.start.extend_path(predicted, actions, self.transform.dt), moves

    @property
    def path_names(self) -> list[str]:
        """The outputs that `make_path` needs."""
        return [*flatten_state(self.start.state), "action"]

    def make_path(self, results: Values) -> TaskState:
        """Return the [batch, time + 1] path, given the outputs of `run` for `path_names`."""
        return self.start.extend_path(unflatten_state(results), results["action"], self.transform.dt)

    def run(
        self, moves: ActionSequence, last_stage: Stage | None, carried: Values, outputs: Sequence[str]
    ) -> dict[str, Tensor]:
        """Return each step's `outputs`.

        Args:
            moves: [batch, time, action].
            last_stage: Runs after each model step.
            carried: The first values of those that `last_stage` carries. They are read once for each stage.
            outputs: Names that the stages write.

        Raises:
            UnsupportedOperationError: If there is a `last_stage` and some stage cannot be compiled.
        """
        if self.policy is None:
            sequences = {"action": self.transform(self.start.previous_action, moves).clamp(-1, 1)}
        else:
            sequences = {"offset": moves}
        # An empty memory is initialized from the first action, which differs between calls.
        is_stale = self.start.state.memory is None and self.model.memory_steps > 0
        if is_stale or last_stage not in self._scans:
            self._scans[last_stage] = self._bind(sequences, last_stage, carried)
        bound = self._scans[last_stage]
        return bound({name: values.to(bound.initial["qpos"]) for name, values in sequences.items()}, outputs)

    def _bind(self, sequences: Values, last_stage: Stage | None, carried: Values) -> BoundScan:
        start = self.start
        policy = self.policy
        transform = self.transform
        state = start.state
        if policy is None:
            state, actions = self.model.prepare_inputs(transform.robot, state, sequences["action"])
            state = self.model.initialize_memory(state, actions[:, 0])
        else:
            if state.memory is None and self.model.memory_steps:
                first_action = apply_policy(policy, transform, start, sequences["offset"][:, 0])["action"]
                state = self.model.initialize_memory(state, first_action)
            carried = {**carried, "action": start.previous_action, "time": start.time}
        return self.dynamics.bind(
            {**flatten_state(state), **carried},
            before=[] if policy is None else [make_policy_stage(policy, transform, start)],
            after=[] if last_stage is None else [last_stage],
            constants=flatten_params(start),
            fall_back=last_stage is None,
        )
