import pytest
import torch
from torch.testing import assert_close

from gnrl.planning import ICEM, MPPI, AdamPlanner, Deadline, GradientPlanner, HybridPlanner
from gnrl.planning.adam import normalize_gradients
from gnrl.planning.sampling import sample_colored_noise

PLANNERS = [GradientPlanner(rounds=3), HybridPlanner(refinements=3), MPPI(), ICEM(), AdamPlanner()]
# One constant target action per environment. The last is out of bounds.
TARGETS = torch.tensor([0.6, -0.3, 3.0])[:, None, None, None]


def compute_quadratic_value(actions):
    return -(actions - TARGETS).square().mean((2, 3))


def run_planner(planner, objective, search_count=6):
    guess = torch.zeros(3, 8, 2)
    generator = torch.Generator().manual_seed(0)
    for _ in range(search_count):
        plan = planner(objective, guess, generator)
        guess = plan.actions
    return plan


@pytest.mark.parametrize("planner", PLANNERS)
def test_planner_finds_each_envs_optimum_within_bounds(planner):
    plan = run_planner(planner, compute_quadratic_value)
    assert (plan.actions - TARGETS[:, 0].clamp(max=1)).abs().mean() < 0.1
    assert plan.actions.abs().max() <= 1
    assert_close(plan.value, compute_quadratic_value(plan.actions[:, None])[:, 0])


@pytest.mark.parametrize("planner", [*PLANNERS, HybridPlanner(refinements=0)])
def test_pass_count_equals_number_of_objective_calls(planner):
    calls = []

    def objective(actions):
        calls.append(actions)
        return compute_quadratic_value(actions)

    run_planner(planner, objective, search_count=1)
    assert len(calls) == planner.pass_count


def test_gradients_reach_high_frequency_optimum_that_sampling_misses():
    target = 0.5 * torch.tensor([1.0, -1.0] * 4)[:, None]

    def objective(actions):
        return -(actions - target).square().mean((2, 3))

    gradient, hybrid, mppi = (run_planner(planner, objective) for planner in PLANNERS[:3])
    assert min(gradient.value.min(), hybrid.value.min()) > -1e-3
    assert mppi.value.max() < -0.05


def test_normalized_gradients_ignore_the_scale_of_each_step_and_balance_the_actuators():
    gradients = torch.randn(2, 16, 8, 3, generator=torch.Generator().manual_seed(0))
    gradients[:, :, -1] = 0
    gradients[..., 0] *= 100
    normalized = normalize_gradients(gradients)
    assert_close(normalize_gradients(gradients * torch.logspace(30, -20, 8)[:, None]), normalized)
    assert torch.equal(normalized.sign(), gradients.sign())
    assert normalized[..., 0].abs().mean() < 4 * normalized[..., 1].abs().mean()


def test_adam_planner_beats_sampling_at_equal_cost_with_many_actuators():
    target = torch.rand(8, 12, generator=torch.Generator().manual_seed(1)) - 0.5

    def objective(actions):
        return -(actions - target).square().sum((2, 3))

    adam, mppi, icem = (
        planner(objective, torch.zeros(3, 8, 12), torch.Generator().manual_seed(0)).value
        for planner in (AdamPlanner(), MPPI(samples=32), ICEM(samples=32))
    )
    assert (adam > mppi.maximum(icem) / 2).all()


@pytest.mark.parametrize("planner", PLANNERS)
@pytest.mark.parametrize("invalid_value", [torch.nan, torch.inf])
def test_non_finite_candidates_are_counted_and_never_selected(planner, invalid_value):
    def objective(actions):
        return torch.where(actions[:, :, 0, 0] > 0.2, invalid_value, compute_quadratic_value(actions))

    plan = run_planner(planner, objective)
    assert (plan.actions[:, 0, 0] <= 0.2).all()
    assert plan.value.isfinite().all()
    assert plan.rejected_count[0] > 0


@pytest.mark.parametrize("planner", PLANNERS)
def test_planner_keeps_guess_when_no_candidate_is_finite(planner):
    plan = run_planner(planner, lambda actions: compute_quadratic_value(actions) * torch.nan, search_count=1)
    assert (plan.actions == 0).all()
    assert (plan.value == -torch.inf).all()
    assert plan.status == ["invalid"] * 3


@pytest.mark.parametrize("exponent", [0, 2])
def test_colored_noise_has_unit_variance_and_power_law_spectrum(exponent):
    generator = torch.Generator().manual_seed(0)
    noise = sample_colored_noise(torch.zeros(1, 32, 1), 4000, exponent, generator)[0, :, :, 0]
    power = torch.fft.rfft(noise).abs().square().mean(0)
    assert (noise.var(), power[2] / power[8]) == pytest.approx((1, 4**exponent), rel=0.1)


def test_gradient_planner_raises_when_reward_has_no_gradient():
    with pytest.raises(ValueError, match="smooth_reward"):
        run_planner(GradientPlanner(), lambda actions: (compute_quadratic_value(actions) > -0.1).float())


def test_search_starts_no_pass_that_would_end_after_deadline():
    clock_seconds = 0.0
    deadline = Deadline(1, lambda: clock_seconds)

    def objective(actions):
        nonlocal clock_seconds
        clock_seconds += 3 if actions.requires_grad else 1
        return -(actions - 0.3).square().sum((2, 3))

    plans = []
    durations = []
    for seconds in (100, 8.3, 0.5):
        start = clock_seconds
        deadline.seconds = seconds
        deadline.start()
        planner = HybridPlanner(refinements=3)
        plans.append(planner(objective, torch.zeros(1, 4, 2), torch.Generator(), deadline))
        durations.append(clock_seconds - start)
    assert durations == [11, 7, 1]
    assert [plan.status for plan in plans] == [["complete"], ["cut short"], ["cut short"]]
    assert plans[0].value > plans[1].value > plans[2].value > -torch.inf


def test_adam_evaluates_its_last_step_when_no_gradient_pass_fits():
    clock_seconds = 0.0
    deadline = Deadline(5, lambda: clock_seconds)
    best_values = []

    def objective(actions):
        nonlocal clock_seconds
        clock_seconds += 3 if actions.requires_grad else 1
        values = -(actions - 0.3).square().sum((2, 3))
        best_values.append(values.max().item())
        return values

    deadline.start()
    plan = AdamPlanner(iterations=3)(objective, torch.zeros(1, 4, 2), torch.Generator(), deadline)
    assert plan.status == ["cut short"]
    assert clock_seconds == 4
    assert plan.value.item() > best_values[0]
