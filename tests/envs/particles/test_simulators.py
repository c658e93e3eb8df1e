from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.integrate import solve_ivp
from torch.testing import assert_close

from gnrl_envs.particles import Balls, Bodies, Chain, String, simulate, spring_sheet


@pytest.mark.parametrize(
    ("system", "options"), [("springs", {}), ("springs", {"directed": True, "types": 3}), ("charged", {})]
)
def test_particle_trajectories_match_ode_of_labeled_forces(system, options):
    states, relations = simulate(system, 9, 4, 6, **options)
    errors = []
    for frames, labels in zip(states, relations, strict=True):

        def compute_derivative(_, values, labels=labels):
            position, velocity = np.hsplit(values.reshape(4, 4), 2)
            offsets = position[:, None] - position
            stiffness = 0.1 * labels / (options.get("types", 2) - 1)
            if system == "charged":
                stiffness = (1 - 2 * labels) / (np.linalg.norm(offsets, axis=-1) + np.eye(4)) ** 3
            return np.hstack([velocity, (stiffness[..., None] * offsets).sum(0)]).flatten()

        solution = solve_ivp(compute_derivative, (0, 0.5), frames[0].flatten(), rtol=1e-7)
        errors.append(abs(solution.y[:, -1] - frames[5].flatten()).max())
    assert np.median(errors) < 2e-3
    assert (relations == relations.swapaxes(1, 2)).all() != options.get("directed", False)


def test_kuramoto_static_error_matches_published_values():
    states = simulate("kuramoto", 600, frames=69).states
    errors = ((states[:, 49:] - states[:, 48:49]) / (np.ptp(states, axis=(0, 1, 2)) / 2)) ** 2
    assert errors.mean((0, 2, 3))[[0, 9, 19]] == pytest.approx([5.75e-2, 3.79e-1, 3.39e-1], rel=0.15)


def test_spring_sheet_conserves_energy():
    states, links = spring_sheet(50, 30)
    lengths = np.linalg.norm(states[:, links[:, 0], :2] - states[:, links[:, 1], :2], axis=-1)
    energy = ((lengths - 1) ** 2).sum(1) + (states[..., 2:] ** 2).sum((1, 2))
    assert np.ptp(energy) < 0.01 * energy[0]


@pytest.mark.parametrize("system", [Bodies, String])
def test_forces_equal_negative_energy_gradient(system):
    scenes = system.draw(6, 5)
    position = (scenes.position * torch.rand(6, 1, 1) ** (6 if system is Bodies else 0.1)).requires_grad_()
    scenes = replace(scenes, position=position, velocity=0 * scenes.velocity)
    (gradient,) = torch.autograd.grad(scenes.compute_potential_energy().sum(), position)
    assert_close(
        scenes.compute_next_velocity(), -scenes.dt * scenes.inverse_mass * gradient, rtol=1e-3, atol=1e-4
    )


def test_balls_stay_in_box_and_never_gain_energy():
    def compute_kinetic_energy(scenes):
        return (scenes.velocity[:, :9].square() / scenes.inverse_mass[:, :9]).sum((1, 2))

    initial = Balls.draw(40, 9)
    scenes = initial
    for _ in range(300):
        previous_energy = compute_kinetic_energy(scenes)
        scenes = scenes.step()
        assert (compute_kinetic_energy(scenes) <= previous_energy * 1.0001).all()
    assert (scenes.position[:, :9].abs() < initial.position.amax(1, keepdim=True)).all()
    assert (compute_kinetic_energy(scenes) < compute_kinetic_energy(initial)).all()


@pytest.mark.parametrize(
    ("make_scenes", "pinned_count"), [(lambda: Chain.draw(4, 6), 2), (lambda: String.draw(4, 6, pinned=2), 3)]
)
def test_only_unpinned_objects_fall(make_scenes, pinned_count):
    scenes = make_scenes()
    drop = (scenes.position - scenes.step().step().position)[..., 1]
    assert ((drop == 0).sum(1) == pinned_count).all() and (drop.sum(1) > 0).all()
