from dataclasses import replace

import torch

from gnrl import State
from gnrl.task_state import TaskState


def test_concatenating_slices_restores_nested_tensors():
    state = State(torch.rand(4, 3), torch.rand(4, 2), memory=torch.rand(4, 5))
    original = TaskState(state, {"target": torch.rand(4, 3)}, torch.rand(4), torch.rand(4, 1))
    restored = TaskState.concatenate([original[:1], original[1:]])
    assert torch.equal(restored.state.memory, state.memory)
    assert torch.equal(restored.params["target"], original.params["target"])
    assert torch.equal(restored.time, original.time)
    assert restored.state.act is None


def test_stack_drops_field_that_one_part_lacks():
    state = State(torch.rand(4, 3), torch.rand(4, 2), memory=torch.rand(4, 5))
    stacked = State.stack([state, replace(state, qpos=-state.qpos, memory=None)], 1)
    assert torch.equal(stacked[:, 1].qpos, -state.qpos)
    assert stacked.memory is None
