"""A robot's state in joint space."""

from dataclasses import dataclass

from jaxtyping import Float
from torch import Tensor

from gnrl.tensor_tree import TensorTree


@dataclass(frozen=True)
class State(TensorTree):
    """A batch of joint-space states, in MuJoCo's conventions.

    Attributes:
        qpos: Joint positions in m or rad, with wxyz quaternions for ball and free joints.
        qvel: Joint velocities in m/s or rad/s.
        act: Actuator activations, or None if the actuators have no dynamics.
        memory: The recurrent state of the model that predicted this state. Only that model can read it.
    """

    qpos: Float[Tensor, "*batch nq"]
    qvel: Float[Tensor, "*batch nv"]
    act: Float[Tensor, "*batch na"] | None = None
    memory: Tensor | None = None
