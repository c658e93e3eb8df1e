"""A learned reward and termination model, for a task that has no torch implementation of them."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from gnrl.nn import Normalizer
from gnrl.policy.inputs import PolicyInputs
from gnrl.policy.networks import make_dense_network
from gnrl.robot import State
from gnrl.task import Params, Task
from gnrl.task_state import TaskState


class RewardHead(nn.Module):
    """A reward regressor with the signature of a `Reward`, and a termination classifier.

    Args:
        inputs: The feature encoder, shared with the policy.
        width: Units per hidden layer.

    Attributes:
        pays: The reward network.
        ends: The termination network.
        changes: The normalizer of a step's velocity change.
        outputs: The normalizer of the reward.
        has_ends: Whether the training data contained a termination.
    """

    has_ends: Tensor

    def __init__(self, inputs: PolicyInputs, width: int) -> None:
        super().__init__()
        topology = inputs.robot.topology
        self.inputs = inputs
        self.changes = Normalizer(topology.nv)
        self.outputs = Normalizer(1)
        self.pays = make_dense_network(inputs.size + topology.nu + topology.nv, width, 1)
        self.ends = make_dense_network(inputs.size, width, 1)
        self.register_buffer("has_ends", torch.tensor(False))

    def forward(self, before: State, action: Tensor, after: State, params: Params, time: Tensor) -> Tensor:
        """Predict the [*batch] reward of one control step. The arguments are those of a `Reward`."""
        velocity_change = self.changes(after.qvel - before.qvel).tanh()
        state_features = self.inputs(TaskState(after, params, time, action))
        features = torch.cat([state_features, action, velocity_change], -1)
        return self.outputs.inverse(self.pays(features))[..., 0]

    def compute_termination_logits(self, state: State, params: Params) -> Tensor:
        """Return the [*batch] logits of `state` ending the episode."""
        time = state.qpos.new_zeros(state.qpos.shape[:-1])
        zero_action = time.new_zeros(*time.shape, self.inputs.robot.topology.nu)
        return self.ends(self.inputs(TaskState(state, params, time, zero_action)))[..., 0]

    def terminated(self, state: State, params: Params) -> Tensor:
        """Return the [*batch] predicted termination flags, as `Task.terminated` does."""
        return self.compute_termination_logits(state, params) > 0

    def replace_task_reward(self, task: Task) -> Task:
        """Return `task` with this reward, and with the learned termination if it has none of its own."""
        terminated = task.terminated
        if terminated is None and self.has_ends:
            terminated = self.terminated
        return replace(task, reward=self, smooth_reward=None, terminated=terminated)
