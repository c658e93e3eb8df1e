"""The objective of probing: the information that a motion gives about a robot's unknown parameters."""

from dataclasses import dataclass

import torch

from gnrl.data import Trajectory
from gnrl.models import Model
from gnrl.planning.objective import Candidates, Values
from gnrl.robot import Robot, State

RELATIVE_MODEL_ERROR = 0.05
"""The assumed error of the model, as a fraction of the change in a step."""


@dataclass(frozen=True)
class InformationGainObjective:
    """The expected information gain about the parameter factors, under the linearized model.

    Attributes:
        model: A model with an `identifier`.
        robot: The nominal robot.
        state: The [env] initial states.
    """

    model: Model
    robot: Robot
    state: State

    def __call__(self, candidates: Candidates) -> Values:
        """Return each candidate's information gain in nats. The result has no gradient."""
        identifier = self.model.identifier
        assert identifier is not None
        prior = identifier.get_prior(self.robot)
        factor_count = len(prior.spread)
        actions = candidates.flatten(0, 1)
        start = self.state.repeat_interleave(candidates.shape[1])
        states = State.concatenate([start[:, None], self.model.rollout(self.robot, start, actions)], 1)
        trajectory = Trajectory(states, actions)
        linearization = identifier.linearize(self.robot, trajectory, prior.get_mean_estimate())
        # The model error grows with the motion, above a floor set by the mean motion of all candidates.
        scale = linearization.scale
        weights = scale / (RELATIVE_MODEL_ERROR * (scale + scale.mean(0)))
        jacobian = linearization.jacobian[..., :factor_count] * weights[..., None]
        whitened = jacobian.flatten(1, 2) * prior.spread
        precision = whitened.mT @ whitened + torch.eye(factor_count, device=actions.device)
        return precision.double().logdet().to(actions).view(candidates.shape[:2]) / 2
