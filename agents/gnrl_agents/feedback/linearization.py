"""The Jacobians of a model step in tangent coordinates, by finite differences.

A tangent vector is the displacement of `qpos`, then the change of `qvel`, and then that of any `act`.
"""

from dataclasses import replace

import torch
from jaxtyping import Float
from torch import Tensor

from gnrl import Context, Model, Robot, State
from gnrl.robot.cache import KinematicTree
from gnrl.robot.coordinates import differentiate_positions, integrate_positions

POSITION_STEP = 0.003
"""The perturbation of a position, in m or rad. The steps are large, to average over contact transitions."""
VELOCITY_STEP = 0.1
"""The perturbation of a velocity, in m/s or rad/s."""
ACTION_STEP = 0.01
"""The perturbation of an action or an activation."""


def linearize_steps(
    model: Model, robot: Robot, states: State, actions: Float[Tensor, "batch action"], context: Context | None
) -> tuple[Float[Tensor, "batch state state"], Float[Tensor, "batch state action"]]:
    """Return the Jacobians of the next state by the state and by the action, from one batched model step.

    The model needs no gradients, and runs the forward kernel that a rollout uses.

    Args:
        model: The forward model.
        robot: The nominal robot.
        states: The [batch] states at which to linearize, with any memory of `model`.
        actions: The action in each state, in [-1, 1].
        context: That of each state, or None for the nominal robot.
    """
    topology = robot.topology
    sizes = [topology.nv, topology.nv, topology.na, topology.nu]
    scales = actions.new_tensor([POSITION_STEP, VELOCITY_STEP, ACTION_STEP, ACTION_STEP])
    steps = scales.repeat_interleave(torch.tensor(sizes, device=scales.device)).repeat(len(actions), 1)
    # The model clips actions, so each is perturbed toward zero.
    steps[:, -topology.nu :] *= torch.where(actions > 0, -1, 1)
    offsets = torch.cat([torch.zeros_like(steps[:, None]), steps.diag_embed()], 1)
    sample_count = offsets.shape[1]
    qpos_offset, qvel_offset, act_offset, action_offset = offsets.flatten(0, 1).split(sizes, -1)

    tree = KinematicTree.get_or_build(robot, actions)
    start = states.repeat_interleave(sample_count)
    start = replace(
        start,
        qpos=integrate_positions(tree, start.qpos, qpos_offset),
        qvel=start.qvel + qvel_offset,
        act=None if start.act is None else start.act + act_offset,
    )
    perturbed_actions = actions.repeat_interleave(sample_count, 0) + action_offset
    context = None if context is None else context.repeat_interleave(sample_count)
    end = model.rollout(robot, start, perturbed_actions[:, None], context)
    end = end.map(lambda values: values[:, 0].unflatten(0, (-1, sample_count)))

    nominal = end[:, :1]
    perturbed = end[:, 1:]
    changes = [
        differentiate_positions(tree, nominal.qpos.expand_as(perturbed.qpos), perturbed.qpos),
        perturbed.qvel - nominal.qvel,
    ]
    if perturbed.act is not None and nominal.act is not None:
        changes.append(perturbed.act - nominal.act)
    jacobians = (torch.cat(changes, -1) / steps[..., None]).mT
    return jacobians[..., : -topology.nu], jacobians[..., -topology.nu :]
