from gnrl.training import TrainConfig
from gnrl_experiments.harness.reasoning import sort_of_clevr
from gnrl_experiments.harness.reasoning.budget import TrainingBudget
from gnrl_experiments.studies import visual_physics
from gnrl_experiments.visual_network import OBSERVED_FRAME_COUNT, Dynamics


def test_locator_is_accurate_to_a_pixel_and_dynamics_beat_constant_velocity(monkeypatch):
    monkeypatch.setattr(visual_physics, "SCENE_COUNT", 100)
    monkeypatch.setattr(visual_physics, "LOCATOR_UPDATES", 200)
    _, positions, estimated_positions = visual_physics.train_locator("springs", 0, False)
    assert (positions - estimated_positions).norm(dim=-1).median() < 1 / 32

    model = Dynamics(3, relations=True)
    config = TrainConfig(300, batch_size=32, learning_rate=5e-3, validations=1)
    visual_physics.fit_dynamics(model, positions, positions, 4, config)
    observed = positions[:, :OBSERVED_FRAME_COUNT]
    expected = positions[:, OBSERVED_FRAME_COUNT + 3]
    extrapolated = observed[:, -1] + 4 * (observed[:, -1] - observed[:, -2])
    model_error = visual_physics.compute_distances(model(observed, 4)[:, -1], expected).mean()
    baseline_error = visual_physics.compute_distances(extrapolated, expected).mean()
    assert model_error < 0.6 * baseline_error


def test_model_learns_non_relational_sort_of_clevr_questions(monkeypatch):
    monkeypatch.setattr(TrainingBudget, "scale_count", lambda _, full_count: full_count // 10)
    metrics = sort_of_clevr.train_and_evaluate("one-round", TrainingBudget(600, 0, False, updates=250))
    assert metrics["not_relational"] > 80
