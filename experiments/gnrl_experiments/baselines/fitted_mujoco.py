"""Classical system identification: MuJoCo with its masses, gears and damping fitted to data."""

import copy

import mujoco
import numpy as np
from scipy.optimize import least_squares

import gnrl
import gnrl_envs
from gnrl.data import Windows
from gnrl.models.learned import compute_velocity_scale
from gnrl_envs.variation.scaling import scale_dynamics

TRANSITION_COUNT = 1250
"""The transitions that are fitted."""
PRIOR_WEIGHT = 0.3
"""The weight of the residuals that keep the parameters near the file's values."""


def fit_simulator(task: str, data: gnrl.Episodes, max_evaluations: int = 25) -> gnrl_envs.Simulator:
    """Fit a scale factor for each parameter, by robust least squares on one-step velocity errors.

    Args:
        task: The name of the task whose file gives the nominal parameters.
        data: Episodes of the true robot.
        max_evaluations: The optimizer's limit on evaluations of the residuals, not counting the Jacobian's.
    """
    nominal_env = gnrl_envs.make(task, repeat=data.repeat)
    topology = data.robot.topology
    parameter_counts = [len(topology.bodies), topology.nu, topology.nv]
    transitions = Windows(data, 1).spread(TRANSITION_COUNT)
    velocity_scale = compute_velocity_scale(transitions)
    states = transitions.states[:, 0].map(lambda values: values.double())
    next_qvel = transitions.states[:, 1].qvel

    def make_simulator(log_factors: np.ndarray) -> gnrl_envs.Simulator:
        env = copy.deepcopy(nominal_env)
        mass, gear, damping = np.split(np.exp(log_factors), np.cumsum(parameter_counts)[:2])
        scale_dynamics(env.model, {"mass": mass, "gear": gear, "damping": damping, "friction": np.ones(1)})
        mujoco.mj_setConst(env.model, env.data)
        return gnrl_envs.Simulator(env)

    def compute_residuals(log_factors: np.ndarray) -> np.ndarray:
        predicted_qvel = make_simulator(log_factors).step(data.robot, states, transitions.actions[:, 0]).qvel
        errors = ((predicted_qvel - next_qvel) / velocity_scale).nan_to_num(10)
        return np.append(errors.numpy(), PRIOR_WEIGHT * log_factors)

    solution = least_squares(
        compute_residuals,
        np.zeros(sum(parameter_counts)),
        bounds=(-3, 3),
        loss="soft_l1",
        f_scale=0.1,
        max_nfev=max_evaluations,
    )
    return make_simulator(solution.x)
